//! `cargo xtask layers`: checks that the modules of each crate depend on each other in one direction.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::{Result, ensure};

use crate::imports::Imports;
use crate::workspace_root;

enum Rule {
    /// The crate's top-level modules, highest first. Each may use only those after it, and none may
    /// import an item through the crate's root.
    Layers(&'static [&'static str]),
    /// Modules that share a parent must not use each other in a cycle. A module may use its parent,
    /// since the two are one unit, as when a type's methods are spread over several files.
    NoCycles,
}

const CRATES: &[(&str, Rule)] = &[
    ("cubecl/cubecl-ze", Rule::NoCycles),
    ("ze-cli", Rule::NoCycles),
    ("ze-compile", Rule::NoCycles),
    ("ze-cpu", Rule::NoCycles),
    ("ze-isolate", Rule::NoCycles),
    ("ze-macros", Rule::NoCycles),
    ("ze-spirv", Rule::NoCycles),
    (
        "ze-safe",
        Rule::Layers(&[
            "__private",
            "api",
            "toolchain",
            "core",
            "backend",
            "protocol",
            "report",
            "types",
        ]),
    ),
];

pub fn run() -> Result<()> {
    let mut problems = Vec::new();
    for (name, rule) in CRATES {
        let imports = Imports::read(&workspace_root().join(name).join("src"))?;
        problems.extend(rule.violations(&imports));
    }
    ensure!(
        problems.is_empty(),
        "some imports point the wrong way:\n{}\n  help: move what both modules need into a lower one",
        problems.join("\n")
    );
    Ok(())
}

impl Rule {
    fn violations(&self, imports: &Imports) -> Vec<String> {
        match self {
            Self::Layers(layers) => upward_imports(layers, imports),
            Self::NoCycles => cycles(imports),
        }
    }
}

fn upward_imports(layers: &[&str], imports: &Imports) -> Vec<String> {
    let depth = |module: &[String]| {
        layers
            .iter()
            .position(|it| module.first().is_some_and(|top| top == it))
    };
    let mut problems = Vec::new();
    for (module, list) in &imports.0 {
        let Some(top) = module.first() else { continue };
        if module.len() == 1 && depth(module).is_none() {
            problems.push(format!("`{top}` is missing from the table of layers"));
        }
        for import in list {
            let (target, through_root) = imports.resolve(module, &import.path);
            let what = format!("{}: `{}`", import.place, import.path.join("::"));
            if depth(&target).is_some_and(|it| Some(it) < depth(module)) {
                problems.push(format!("{what} is in a higher layer than `{top}`"));
            } else if through_root {
                problems.push(format!("{what} is imported through the crate's root"));
            }
        }
    }
    problems
}

fn cycles(imports: &Imports) -> Vec<String> {
    // Maps a module to each sibling that it or one of its children uses, with the location of one
    // such use.
    let mut uses = BTreeMap::<String, BTreeMap<String, &str>>::new();
    for (module, list) in &imports.0 {
        for import in list {
            let (target, _) = imports.resolve(module, &import.path);
            if let Some(fork) = module.iter().zip(&target).position(|(a, b)| a != b) {
                let siblings = uses.entry(module[..=fork].join("::")).or_default();
                siblings
                    .entry(target[..=fork].join("::"))
                    .or_insert(&import.place);
            }
        }
    }
    // A breadth-first search finds the shortest cycle through a module. It visits only modules that
    // sort after that one, so that each cycle is reported once.
    let cycle_from = |start: &String| {
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([(start, String::from("a cycle:"))]);
        while let Some((module, steps)) = queue.pop_front() {
            for (next, place) in uses.get(module).into_iter().flatten() {
                let steps = format!("{steps}\n  {place}: `{module}` uses `{next}`");
                if next == start {
                    return Some(steps);
                } else if next > start && seen.insert(next) {
                    queue.push_back((next, steps));
                }
            }
        }
        None
    };
    uses.keys().filter_map(cycle_from).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// What the rule finds in a crate whose modules are `high`, `high::inner` and `low`.
    fn problems(rule: Rule, inner: &str, low: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("high")).unwrap();
        for (file, code) in [
            (
                "lib.rs",
                "mod high; mod low; pub use high::High; pub use low::Low as Renamed;",
            ),
            ("high/mod.rs", "mod inner; pub struct High;"),
            ("high/inner.rs", inner),
            ("low.rs", low),
        ] {
            fs::write(folder.path().join(file), code).unwrap();
        }
        let found = rule.violations(&Imports::read(folder.path()).unwrap());
        found
            .join("\n")
            .replace(&format!("{}/", folder.path().display()), "")
    }

    const LAYERS: Rule = Rule::Layers(&["high", "low"]);
    const DOWN: &str = "use super::High; use crate::low::Low;";

    #[test]
    fn import_that_points_up_is_found_however_it_is_written() {
        for low in [
            "use crate::high::High;",
            "use crate::{low::Low, high::{self}};",
            "use super::high::*;",
            "use crate::High;",
            "fn f() { dbg!(crate::high::High); }",
            "mod nested { type T = Vec<super::super::high::High>; }",
            "#[cfg(test)] mod tests; use crate::high;",
        ] {
            let found = problems(LAYERS, DOWN, low);
            assert!(found.starts_with("low.rs:1: "), "{low}: {found}");
            assert!(
                found.ends_with("is in a higher layer than `low`"),
                "{low}: {found}"
            );
            let cycle =
                "a cycle:\n  high/inner.rs:1: `high` uses `low`\n  low.rs:1: `low` uses `high`";
            assert_eq!(problems(Rule::NoCycles, DOWN, low), cycle, "{low}");
        }
    }

    #[test]
    fn tests_docs_and_other_crates_are_not_imports() {
        let low = "/// [`crate::High`]\npub(crate) struct Low(other::high::High);\n\
                   #[cfg(test)] mod tests { use crate::High; }";
        assert_eq!(problems(LAYERS, DOWN, low), "");
        assert_eq!(problems(Rule::NoCycles, DOWN, low), "");
    }

    #[test]
    fn layers_refuse_an_import_through_the_root_and_an_unlisted_module() {
        assert_eq!(
            problems(LAYERS, "\nuse crate::Renamed;", ""),
            "high/inner.rs:2: `crate::Renamed` is imported through the crate's root"
        );
        assert_eq!(
            problems(Rule::Layers(&["high"]), "", ""),
            "`low` is missing from the table of layers"
        );
    }
}
