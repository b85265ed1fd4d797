//! Checks that every test which `docs/safety.md` names exists.

use std::fs;
use std::path::Path;

use walkdir::WalkDir;

#[test]
fn every_test_that_the_safety_page_names_exists() {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")), String::new());
    for folder in ["tests", "ze-safe/src", "ze-spirv/tests", "ze-sys/tests"] {
        for entry in WalkDir::new(root.join(folder)) {
            let path = entry.unwrap().into_path();
            if path.extension().is_some_and(|extension| extension == "rs") {
                sources.push_str(&fs::read_to_string(path).unwrap());
            }
        }
    }
    let rules = include_str!("../../docs/safety.md")
        .lines()
        .filter(|line| line.matches(" | ").count() == 2);
    let names: Vec<_> = rules
        .flat_map(|rule| {
            rule.rsplit(" | ")
                .next()
                .unwrap()
                .split('`')
                .skip(1)
                .step_by(2)
        })
        .collect();
    assert!(names.len() > 40);
    for name in names {
        assert!(
            sources.contains(&format!("fn {name}(")) || root.join(name).is_dir(),
            "no test `{name}`"
        );
    }
}
