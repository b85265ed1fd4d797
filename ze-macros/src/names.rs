//! Makes Rust identifiers from the names in a module, which can be any text.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use proc_macro2::{Ident, Span};

/// The words that can't be identifiers, even with `r#`.
const UNUSABLE: [&str; 5] = ["_", "crate", "self", "Self", "super"];

/// Returns a distinct identifier for each name, avoiding those in `taken`.
///
/// A name that is already a valid identifier is kept, wherever it is in the list, so that adding
/// `a$b` to a module never changes what `a_b` launches.
pub fn distinct(names: &[impl AsRef<str>], taken: &[impl AsRef<str>]) -> Vec<String> {
    let taken = taken.iter().map(AsRef::as_ref).chain(UNUSABLE);
    let mut taken: HashSet<String> = taken.map(str::to_owned).collect();
    let names = || names.iter().map(AsRef::as_ref);
    let kept: Vec<bool> = names()
        .map(|name| name == sanitize(name) && taken.insert(name.into()))
        .collect();

    let mut last_numbers = HashMap::new();
    let choose = |(name, kept): (&str, bool)| {
        let stem = sanitize(name);
        let number = last_numbers.entry(stem.clone()).or_insert(1);
        let mut choice = stem.clone();
        while !kept && !taken.insert(choice.clone()) {
            *number += 1;
            choice = format!("{stem}_{number}");
        }
        choice
    };
    names().zip(kept).map(choose).collect()
}

/// The identifier for a result of [`distinct`]. It is raw, so no edition's keywords matter.
pub fn identifier(name: &str) -> Ident {
    Ident::new_raw(name, Span::call_site())
}

/// The default name of the struct, such as `FastMathKernels` for `shaders/fast-math.spv`.
pub fn of_file(path: &str) -> String {
    let stem = Path::new(path)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let words = stem
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let name: String = words
        .map(|word| word[..1].to_uppercase() + &word[1..])
        .collect();
    sanitize(&format!("{}Kernels", name.trim_end_matches("Kernels")))
}

fn sanitize(name: &str) -> String {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match name.bytes().next() {
        None | Some(b'0'..=b'9') => format!("_{name}"),
        Some(_) => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_usable_name_is_kept_wherever_it_stands() {
        assert_eq!(
            distinct(&["a.b", "a$b", "a_b", "a_b_2", "load", "a_b"], &["load"]),
            ["a_b_3", "a_b_4", "a_b", "a_b_2", "load_2", "a_b_5"]
        );
    }

    #[test]
    fn any_text_becomes_an_identifier() {
        let names = distinct(&["", "_", "3d", "größe", "Self", "fn", "a\n*/"], &["on"]);
        assert_eq!(
            names,
            ["__2", "__3", "_3d", "gr__e", "Self_2", "fn", "a___"]
        );
        for name in names {
            assert_eq!(identifier(&name), format!("r#{name}"));
        }
    }

    #[test]
    fn a_struct_is_named_after_its_file() {
        let names = [
            "a/fast-math.spv",
            "kernels.spv",
            "my_kernels.spv",
            "3d.spv",
            "ü",
        ]
        .map(of_file);
        assert_eq!(
            names,
            [
                "FastMathKernels",
                "Kernels",
                "MyKernels",
                "_3dKernels",
                "Kernels"
            ]
        );
    }
}
