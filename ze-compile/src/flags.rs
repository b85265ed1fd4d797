//! Turns the user's flags into arguments for the compiler.

use std::path;

use crate::error::{Failure, Result};

/// Splits flags into words, and adds our default flags. No shell ever sees them.
pub(crate) fn parse(text: &str) -> Result<Vec<String>> {
    let words = shlex::split(text)
        .filter(|_| !text.contains('\0'))
        .ok_or_else(|| {
            Failure::invalid(
                format!("the compiler's flags {text:?} have an unclosed quote, or a NUL"),
                "quote them as in a shell",
            )
        })?;
    // `-cl-kernel-arg-info` records the parameters' names, which error messages use.
    let mut flags = vec!["-cl-kernel-arg-info".to_owned(), "-I.".to_owned()];
    if !words.iter().any(|word| word.starts_with("-cl-std=")) {
        flags.push("-cl-std=CL2.0".to_owned());
    }
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        let Some(flag @ ("-I" | "-D")) = word.get(..2) else {
            flags.push(word);
            continue;
        };
        let joined = Some(word[2..].to_owned()).filter(|value| !value.is_empty());
        let value = joined.or_else(|| words.next()).ok_or_else(|| {
            Failure::invalid(
                format!("the compiler's flag `{flag}` has no value"),
                "write `-DNAME=VALUE` or `-I FOLDER`",
            )
        })?;
        flags.push(flag.to_owned());
        flags.push(match flag {
            // The path must be absolute, because the compiler runs in another folder.
            "-I" => {
                let folder =
                    path::absolute(&value).map_err(|it| Failure::file(value.as_ref(), it))?;
                folder.display().to_string()
            }
            _ => value,
        });
    }
    Ok(flags)
}
