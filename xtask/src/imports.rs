//! Finds which modules of a crate use items from which other modules.
//!
//! It works on tokens, so it also sees the paths in macro calls. Code under `#[cfg(test)]` is left out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

/// The names that lead from the crate's root to a module or an item.
pub type ModulePath = Vec<String>;

/// A path in a `use` declaration or in code.
pub struct Import {
    /// The path as it is written.
    pub path: Vec<String>,
    /// The name that a `use` declaration gives it.
    pub name: Option<String>,
    /// The file and the line.
    pub place: String,
}

/// The imports of each module of a crate.
pub struct Imports(pub BTreeMap<ModulePath, Vec<Import>>);

impl Imports {
    pub fn read(source_folder: &Path) -> Result<Self> {
        let mut imports = Self(BTreeMap::new());
        imports.read_file(source_folder, &[])?;
        Ok(imports)
    }

    /// Resolves a path to a module of this crate, if it refers to one. Also returns whether the
    /// path goes through an item of the crate's root. An enclosing module's re-exports are followed
    /// to the module that they come from.
    pub fn resolve(&self, from: &[String], path: &[String]) -> (ModulePath, bool) {
        let mut module = from.to_vec();
        for (position, name) in path.iter().enumerate() {
            let child = [&module[..], &path[position..=position]].concat();
            match name.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ => {
                    let is_outer = module.len() < from.len() && from.starts_with(&module);
                    let mut imports = self.0[&module].iter().filter(|_| is_outer);
                    let is_root = is_outer && module.is_empty();
                    return match imports.find(|it| it.name.as_ref() == Some(name)) {
                        Some(import) => (self.resolve(&module, &import.path).0, is_root),
                        None => (module, is_root),
                    };
                }
            }
        }
        (module, false)
    }

    fn read_file(&mut self, source_folder: &Path, module: &[String]) -> Result<()> {
        let stem = source_folder.join(PathBuf::from_iter(module));
        let files = match module {
            [] => [stem.join("lib.rs"), stem.join("main.rs")],
            _ => [stem.with_extension("rs"), stem.join("mod.rs")],
        };
        let file = files.iter().find(|it| it.is_file());
        let file = file.with_context(|| format!("cannot find {}", files[0].display()))?;
        let tokens = fs::read_to_string(file)?.parse();
        let tokens = tokens.map_err(|error| anyhow!("{}: {error}", file.display()))?;
        self.scan(source_folder, file, module, tokens)
    }

    fn scan(
        &mut self,
        folder: &Path,
        file: &Path,
        module: &[String],
        code: TokenStream,
    ) -> Result<()> {
        self.0.entry(module.to_vec()).or_default();
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        let mut in_use = false;
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Group(attribute), _) if is_cfg_test(attribute) => {
                    let end = after
                        .iter()
                        .position(|it| is(it, ";") || is(it, ",") || block(it).is_some());
                    &after[end.map_or(after.len(), |it| it + 1)..]
                }
                (TokenTree::Group(group), _) => {
                    self.scan(folder, file, module, group.stream())?;
                    after
                }
                (_, [TokenTree::Ident(name), body, after @ ..]) if is(first, "mod") => {
                    let child = [module, &[name.to_string()]].concat();
                    match block(body) {
                        Some(body) => self.scan(folder, file, &child, body)?,
                        None => self.read_file(folder, &child)?,
                    }
                    after
                }
                // `$crate::…` is resolved where the macro is used.
                (_, [_, after @ ..]) if is(first, "$") && is(&rest[1], "crate") => after,
                (TokenTree::Ident(_), _) if !is(first, "use") => {
                    let mut paths = Vec::new();
                    let after = read_paths(rest, Vec::new(), &mut paths);
                    let line = first.span().start().line;
                    for (path, name) in paths.into_iter().filter(|it| it.0.len() > 1) {
                        let (name, place) =
                            (in_use.then_some(name), format!("{}:{line}", file.display()));
                        self.0.entry(module.to_vec()).or_default().push(Import {
                            path,
                            name,
                            place,
                        });
                    }
                    after
                }
                _ => after,
            };
            in_use = is(first, "use");
        }
        Ok(())
    }
}

/// Reads `a::b`, `a::b as c` or `a::{b, c::d}`. Adds each path with the name that it would have after
/// `use`, and returns the tokens that follow.
fn read_paths<'a>(
    tokens: &'a [TokenTree],
    mut path: Vec<String>,
    paths: &mut Vec<(Vec<String>, String)>,
) -> &'a [TokenTree] {
    let [first, rest @ ..] = tokens else {
        return tokens;
    };
    if let Some(list) = block(first) {
        for item in Vec::from_iter(list).split(|it| is(it, ",")) {
            read_paths(item, path.clone(), paths);
        }
        return rest;
    }
    path.push(first.to_string());
    match rest {
        [a, b, rest @ ..] if is(a, ":") && is(b, ":") => return read_paths(rest, path, paths),
        [keyword, name, ..] if is(keyword, "as") => paths.push((path, name.to_string())),
        _ => paths.push((path, first.to_string())),
    }
    rest
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// What is between the braces, if the token is a pair of braces.
fn block(token: &TokenTree) -> Option<TokenStream> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.stream()),
        _ => None,
    }
}

fn is_cfg_test(group: &Group) -> bool {
    let text = || group.to_string().replace(' ', "");
    group.delimiter() == Delimiter::Bracket
        && (text() == "[cfg(test)]" || text().starts_with("[cfg(all(test,"))
}
