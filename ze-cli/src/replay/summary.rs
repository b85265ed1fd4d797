//! Describes a capture.

use std::fmt::{self, Display};

use serde::Serialize;
use ze_safe::__private::Bytes;
use ze_safe::__private::capture::{Action, Capture, Platform};

use crate::output::{list, table};

#[derive(Serialize)]
pub struct Summary<'a> {
    #[serde(flatten)]
    platform: &'a Platform,
    error: &'a str,
    backtrace: &'a [String],
    /// The build flags of each module.
    flags: Vec<&'a str>,
    kernels: Vec<&'a str>,
    buffers: usize,
    commands: usize,
    /// How many bytes of the buffers' contents the file has, apart from fills with zeros.
    contents: u64,
    pub omissions: &'a [String],
}

impl<'a> Summary<'a> {
    pub fn of(capture: &'a Capture) -> Self {
        let commands = capture.commands.iter().map(|it| &it.action);
        let actions = commands
            .chain(&capture.setup)
            .chain(capture.lists.values().flatten());
        let contents = actions.map(|action| match action {
            Action::Write { to, data: Some(_) } => to.len,
            Action::Fill {
                pattern: Some(it), ..
            } if *it != [0; 4] => 4,
            _ => 0,
        });
        Self {
            platform: &capture.platform,
            error: &capture.failure.message,
            backtrace: &capture.failure.backtrace,
            flags: capture.modules.values().map(|it| &*it.flags).collect(),
            kernels: capture.kernels.values().map(|it| &*it.name).collect(),
            buffers: capture.buffers.len(),
            commands: capture.commands.len(),
            contents: contents.sum(),
            omissions: &capture.omissions,
        }
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Platform {
            device,
            driver,
            linux,
            variables,
            ..
        } = self.platform;
        let linux = linux.iter().map(|it| format!("Linux {it}"));
        let counts = [
            (self.flags.len(), "module"),
            (self.buffers, "buffer"),
            (self.commands, "command"),
        ];
        let counts = counts.map(|(n, what)| format!("{n} {what}{}", if n == 1 { "" } else { "s" }));
        let contents = match self.contents {
            0 => "none".to_owned(),
            bytes => Bytes(bytes).to_string(),
        };
        let mut rows = vec![
            (
                "on",
                list(
                    [device.clone(), format!("driver {driver}")]
                        .into_iter()
                        .chain(linux),
                ),
            ),
            (
                "variables",
                list(
                    variables
                        .iter()
                        .map(|(name, value)| format!("{name}={value}")),
                ),
            ),
            ("work", list(counts)),
            ("flags", list(self.flags.iter().filter(|it| !it.is_empty()))),
            ("kernels", list(&self.kernels)),
            ("contents", contents),
            ("failure", self.error.into()),
        ];
        rows.extend(self.omissions.iter().map(|it| ("note", it.clone())));
        rows.iter_mut().for_each(|it| it.1 = printable(&it.1));
        table(f, &rows)
    }
}

/// Escapes the characters that could control a terminal, other than line breaks.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character.is_control() && character != '\n' {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
