//! Compares today's public API with the released one.
//!
//! Both are listings with one item on each line, as `cargo xtask api` writes them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex::{Captures, Regex};

/// Matches the path of one of our types or traits. The capture groups are the crate, the modules
/// and the name.
const PATH: &str = r"\b(ze_[a-z]+|cubecl_ze)((?:::[a-z_0-9]+)*?)::([A-Z]\w*|\w+_t\b)";

/// Matches a field or a variant. The capture group is the path of the type or variant that contains
/// it.
static MEMBER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:#\S+ )*pub ((?:ze_|cubecl_ze)[\w:]+)::\w+(?:$|[ (]|: )").unwrap()
});

/// Fails if a released item is gone or different, or if a type that programs may match or build
/// exhaustively has gained a member.
pub fn check(released: &str, current: &str) -> Result<()> {
    // A private supertrait, which seals a trait, is listed with no path. Its name is not public.
    let private_supertrait = Regex::new(r"(?m)^(pub trait \S+): [A-Z]\w*").unwrap();
    let [released, current] =
        [released, current].map(|it| private_supertrait.replace_all(it, "$1: _"));
    let (old, new): (HashSet<_>, HashSet<_>) =
        (released.lines().collect(), current.lines().collect());
    let gone = released.lines().filter(|line| !new.contains(line));
    let gone = gone.map(|line| format!("\n  removed or changed: {line}"));

    let exhaustive = released
        .lines()
        .filter(|it| !it.contains("#[non_exhaustive]"));
    let exhaustive: HashSet<_> = exhaustive.filter_map(declared_path).collect();
    let extends = |line: &&str| {
        MEMBER
            .captures(line)
            .is_some_and(|it| exhaustive.contains(&it[1]))
    };
    let added = current
        .lines()
        .filter(|line| !old.contains(line))
        .filter(extends);
    let added = added.map(|line| format!("\n  added to an exhaustive type: {line}"));

    let problems: String = gone.chain(added).collect();
    ensure!(
        problems.is_empty(),
        "the released API has changed:{problems}\n  help: keep these items as they were released, \
         and add new ones beside them"
    );
    Ok(())
}

/// Rewrites the listings of all libraries so that no private module appears in them.
///
/// rustdoc names an item of another crate by the module that defines it. That path becomes the public
/// one. An item with no public path, such as the supertrait that seals a trait, goes under `_`.
pub fn use_public_paths<'a>(listings: impl IntoIterator<Item = &'a mut String>) {
    let listings: Vec<_> = listings.into_iter().collect();
    let path = Regex::new(PATH).unwrap();
    // Maps a crate and a name to each public module that has an item of that name.
    let mut public = HashMap::<_, Vec<String>>::new();
    for declared in listings
        .iter()
        .flat_map(|it| it.lines())
        .filter_map(declared_path)
    {
        if let Some(it) = path.captures(declared) {
            let modules = public.entry((it[1].to_owned(), it[3].to_owned()));
            modules.or_default().push(it[2].to_owned());
        }
    }
    let rewrite = |it: &Captures<'_>| {
        let candidates = public.get(&(it[1].to_owned(), it[3].to_owned()));
        // Two items may share a name, as `Device` and `memory::Device` do.
        let closeness = |modules: &&String| (it[2].ends_with(*modules), modules.len());
        let modules = candidates.and_then(|all| all.iter().max_by_key(closeness));
        format!("{}{}::{}", &it[1], modules.map_or("::_", |it| it), &it[3])
    };
    for listing in listings {
        *listing = path.replace_all(listing, rewrite).into_owned();
    }
}

/// The path of the item that a line declares. An `impl` line declares none.
fn declared_path(line: &str) -> Option<&str> {
    let (_, declaration) = line.split_once("pub ")?;
    let starts = ["ze_", "cubecl_ze"].map(|it| declaration.find(it));
    let from_path = &declaration[starts.into_iter().flatten().min()?..];
    let in_path = |it: char| it.is_alphanumeric() || "_:".contains(it);
    let path = from_path.split(|it| !in_path(it)).next()?;
    Some(path.trim_end_matches(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = include_str!("../../api/released.list");
    const SPAWN: &str = "pub fn ze_isolate::spawn() -> ze_safe::Result<ze_safe::Runtime>\n";

    fn problems(current: &str) -> String {
        check(RELEASED, current).unwrap_err().to_string()
    }

    #[test]
    fn removed_or_changed_item_is_named() {
        for replacement in ["", "pub fn ze_isolate::spawn(u32) -> ze_safe::Runtime\n"] {
            let message = problems(&RELEASED.replace(SPAWN, replacement));
            assert!(message.contains(&format!("removed or changed: {SPAWN}")));
            assert_eq!(message.lines().count(), 3, "{message}");
        }
    }

    #[test]
    fn private_supertrait_may_be_renamed_but_not_removed() {
        let released = "pub trait ze_safe::Open: Old + core::marker::Send\n";
        check(released, &released.replace("Old", "New")).unwrap();
        check(released, &released.replace("Old + ", "")).unwrap_err();
    }

    #[test]
    fn new_member_is_refused_only_in_an_exhaustive_type() {
        let added = "pub fn ze_safe::Stream::new_method(&self)\npub ze_safe::Error::NewVariant\n";
        check(RELEASED, &format!("{RELEASED}{added}")).unwrap();

        for name in ["ze_safe::Side", "cubecl_ze::Side"] {
            let released = format!("pub enum {name}\npub {name}::Left\n");
            let current = format!("{released}pub {name}::Right(u8)\n");
            let message = check(&released, &current).unwrap_err().to_string();
            assert!(message.contains(&format!("added to an exhaustive type: pub {name}::Right")));
        }
    }

    #[test]
    fn moving_a_private_module_changes_no_line() {
        let library = "pub struct ze_safe::Device\npub struct ze_safe::memory::Device\n";
        let line = |[device, memory, sealed]: [&str; 3]| {
            format!(
                "pub fn ze_isolate::f(ze_safe{device}::Device, ze_safe{memory}::Device) where T: \
                 ze_safe{sealed}::Sealed"
            )
        };
        for modules in [
            ["::device", "::buffer::memory", "::typed::sealed"],
            ["::api::device", "::api::memory", "::api::sealed"],
        ] {
            let mut listings = [library.to_owned(), line(modules)];
            use_public_paths(&mut listings);
            assert_eq!(listings, [library, &line(["", "::memory", "::_"])]);
        }
    }
}
