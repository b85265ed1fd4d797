//! Piglit's test descriptions: a `[config]` section, then `[test]` sections of `key: value` lines.
//!
//! A description is a whole `.program_test` file, or sits between `/*!` and `!*/` in the OpenCL C
//! itself.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::number::{Scalar, Tolerance};

pub struct Script {
    pub source: PathBuf,
    pub config: Section,
    /// Each has the configuration's settings as its defaults.
    pub tests: Vec<Section>,
}

#[derive(Clone, Default)]
pub struct Section {
    settings: HashMap<String, String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
        let comment = text
            .split_once("/*!")
            .and_then(|(_, rest)| rest.split_once("!*/"));
        let mut sections: Vec<Section> = Vec::new();
        let mut line = String::new();
        for part in comment.map_or(&*text, |(script, _)| script).lines() {
            let part = part.split('#').next().unwrap_or_default().trim();
            line += part.trim_end_matches('\\');
            if part.ends_with('\\') {
                line.push(' ');
                continue;
            }
            match std::mem::take(&mut line).as_str() {
                "" => {}
                "[config]" => sections.push(Section::default()),
                "[test]" => sections.push(sections.first().context("no [config]")?.clone()),
                line => sections.last_mut().context("no [config]")?.set(line)?,
            }
        }
        ensure!(!sections.is_empty(), "no [config]");
        let config = sections.remove(0);
        let source = config
            .get("program_source_file")
            .map(|name| path.with_file_name(name));
        Ok(Self {
            source: source.unwrap_or_else(|| path.to_owned()),
            config,
            tests: sections,
        })
    }
}

impl Section {
    fn set(&mut self, line: &str) -> Result<()> {
        let (key, value) = line
            .split_once(':')
            .with_context(|| format!("`{line}` has no key"))?;
        let value = value.trim().to_owned();
        match key.trim() {
            "arg_in" => self.inputs.push(value),
            "arg_out" => self.outputs.push(value),
            key => drop(self.settings.insert(key.to_owned(), value)),
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.get(key).map(String::as_str)
    }

    /// A setting with a number for each of the test's dimensions, padded with `unused`.
    pub fn triple(&self, key: &str, unused: usize) -> Result<Option<[usize; 3]>> {
        let Some(text) = self.get(key) else {
            return Ok(None);
        };
        let dimensions = self.get("dimensions").map_or(Ok(1), str::parse)?;
        let mut triple = [unused; 3];
        for (number, word) in triple
            .iter_mut()
            .zip(text.split_whitespace())
            .take(dimensions)
        {
            *number = word.parse()?;
        }
        Ok(Some(triple))
    }
}

/// `INDEX [buffer] TYPE[LENGTH] (NULL | [repeat] VALUE…) [tolerance N [ulp]]`
pub struct Argument {
    pub index: usize,
    pub scalar: Scalar,
    pub components: usize,
    /// The number of elements, if it is a buffer.
    pub length: Option<usize>,
    /// The bits of each component of each element; none for local memory.
    pub values: Vec<u64>,
    pub tolerance: Tolerance,
}

impl Argument {
    pub fn parse(text: &str) -> Result<Self> {
        let (text, tolerance) = text.split_once("tolerance").unwrap_or((text, "0"));
        let tolerance = match tolerance.trim().strip_suffix("ulp") {
            Some(ulps) => Tolerance::Ulps(ulps.trim().parse()?),
            None => Tolerance::Absolute(tolerance.trim().parse()?),
        };
        let words: Vec<_> = text.split_whitespace().collect();
        let (index, ty, length, literals) = match &words[..] {
            [index, "buffer", ty, literals @ ..] => {
                let (ty, length) = ty
                    .trim_end_matches(']')
                    .split_once('[')
                    .context("no length")?;
                (index, ty, Some(length.parse()?), literals)
            }
            [index, ty, literals @ ..] => (index, *ty, None, literals),
            _ => bail!("`{text}` is not an argument"),
        };
        let (name, components) = ty.split_at(ty.find(char::is_numeric).unwrap_or(ty.len()));
        let (scalar, components) = (Scalar::parse(name)?, components.parse().unwrap_or(1));
        let count = components * length.unwrap_or(1);
        let literals: Vec<_> = match literals {
            ["NULL"] => Vec::new(),
            ["repeat", pattern @ ..] => pattern.iter().cycle().take(count).collect(),
            _ if literals.len() < count => bail!("`{text}` has too few values"),
            _ => literals[..count].iter().collect(),
        };
        Ok(Self {
            index: index.parse()?,
            scalar,
            components,
            length,
            values: literals
                .into_iter()
                .map(|text| scalar.literal(text))
                .collect::<Result<_>>()?,
            tolerance,
        })
    }

    /// Its size in bytes, where a vector of three is padded to four.
    pub fn size(&self) -> usize {
        self.length.unwrap_or(1) * self.components.next_power_of_two() * self.scalar.size()
    }

    /// Where in memory the value at this position of `values` is.
    pub fn bytes_of(&self, position: usize) -> std::ops::Range<usize> {
        let (element, component) = (position / self.components, position % self.components);
        let start =
            (element * self.components.next_power_of_two() + component) * self.scalar.size();
        start..start + self.scalar.size()
    }
}
