//! Describes a capture.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::Serialize;
use ze_safe::__private::Bytes;
use ze_safe::__private::capture::{Action, Capture};

use crate::output::{list, table};

/// The `captured` object of `ze replay --json`, whose fields `docs/capture.md` lists.
#[derive(Serialize)]
pub struct Summary<'a> {
    device: &'a str,
    /// The PCI vendor id and device id.
    vendor_id: u32,
    device_id: u32,
    /// The releases of the driver and of Linux.
    driver: &'a str,
    linux: Option<&'a str>,
    /// The environment variables that affect the driver, by name.
    variables: BTreeMap<&'a str, &'a str>,
    error: &'a str,
    backtrace: &'a [String],
    /// The build flags of each module.
    flags: Vec<&'a str>,
    kernels: Vec<&'a str>,
    buffer_count: usize,
    command_count: usize,
    /// How many bytes of the buffers' contents the file has, apart from fills with zeros.
    content_bytes: u64,
    /// A sentence for each way in which a replay differs from what the program did.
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
        let platform = &capture.platform;
        let variables = platform.variables.iter();
        Self {
            device: &platform.device,
            vendor_id: platform.vendor_id,
            device_id: platform.device_id,
            driver: &platform.driver,
            linux: platform.linux.as_deref(),
            variables: variables.map(|it| (&*it.0, &*it.1)).collect(),
            error: &capture.failure.message,
            backtrace: &capture.failure.backtrace,
            flags: capture.modules.values().map(|it| &*it.flags).collect(),
            kernels: capture.kernels.values().map(|it| &*it.name).collect(),
            buffer_count: capture.buffers.len(),
            command_count: capture.commands.len(),
            content_bytes: contents.sum(),
            omissions: &capture.omissions,
        }
    }
}

impl Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            device,
            driver,
            linux,
            variables,
            ..
        } = self;
        let linux = linux.iter().map(|it| format!("Linux {it}"));
        let counts = [
            (self.flags.len(), "module"),
            (self.buffer_count, "buffer"),
            (self.command_count, "command"),
        ];
        let counts = counts.map(|(n, what)| format!("{n} {what}{}", if n == 1 { "" } else { "s" }));
        let contents = match self.content_bytes {
            0 => "none".to_owned(),
            bytes => Bytes(bytes).to_string(),
        };
        let mut rows = vec![
            (
                "on",
                list(
                    [device.to_string(), format!("driver {driver}")]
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
