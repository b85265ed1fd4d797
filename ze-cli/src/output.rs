//! Prints reports, either as text (in colour on a terminal) or as one JSON value.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

use crate::failure::Failure;

pub const SUCCESS: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();
pub const HEADING: Style = Style::new().bold();

pub enum Output {
    Text,
    Json(Box<dyn Write>),
}

impl Output {
    pub fn new(json: bool) -> Self {
        if !json {
            return Self::Text;
        }
        // Redirect what a kernel or a driver prints to standard error, so that standard output
        // holds only the JSON.
        match io::stdout().as_fd().try_clone_to_owned() {
            Ok(report) if rustix::stdio::dup2_stdout(io::stderr()).is_ok() => {
                Self::Json(Box::new(File::from(report)))
            }
            _ => Self::Json(Box::new(io::stdout())),
        }
    }

    /// Prints a report in the chosen form.
    pub fn report(&mut self, report: &(impl Display + Serialize)) -> Result<(), Failure> {
        self.text(report)?;
        self.json(report)
    }

    /// Prints this, unless JSON was chosen.
    pub fn text(&mut self, text: impl Display) -> Result<(), Failure> {
        let Self::Text = self else { return Ok(()) };
        anstream::stdout()
            .write_all(text.to_string().as_bytes())
            .map_err(Failure::Output)
    }

    /// Prints this, if JSON was chosen.
    pub fn json(&mut self, value: &impl Serialize) -> Result<(), Failure> {
        let Self::Json(file) = self else {
            return Ok(());
        };
        let mut file = BufWriter::new(file);
        let written = serde_json::to_writer_pretty(&mut file, value).map_err(io::Error::from);
        written
            .and_then(|()| writeln!(file))
            .and_then(|()| file.flush())
            .map_err(Failure::Output)
    }
}

pub fn warn(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{WARNING}warning:{WARNING:#} {message}");
}

/// Joins the items with commas.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

/// Writes an indented line for each label and value, except where the value is empty.
pub fn table(f: &mut fmt::Formatter<'_>, rows: &[(&str, String)]) -> fmt::Result {
    let mut filled = rows.iter().filter(|(_, value)| !value.is_empty());
    filled.try_for_each(|(label, value)| {
        let value = value.replace('\n', &format!("\n{:17}", ""));
        writeln!(f, "  {label:<14} {value}")
    })
}
