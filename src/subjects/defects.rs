//! The real defects that the checkers have caught, as `defects.toml` lists them.

use crashgate_gate::report::Defect;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listed {
    #[serde(default)]
    defect: Vec<Defect>,
}

pub(super) fn all() -> Vec<Defect> {
    toml::from_str::<Listed>(include_str!("defects.toml"))
        .expect("a test has read this list")
        .defect
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    fn has_test(file: &str, test: &str) -> bool {
        let source = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file));
        source
            .unwrap_or_default()
            .split_once(&format!("fn {test}("))
            .is_some_and(|(before, _)| {
                let attributes = before.trim_end().lines().rev().map(str::trim);
                attributes
                    .take_while(|line| line.starts_with("#["))
                    .any(|line| line == "#[test]")
            })
    }

    #[test]
    fn each_defect_names_a_test_that_exists() {
        assert!(has_test(file!(), "each_defect_names_a_test_that_exists"));
        assert!(!has_test(file!(), "has_test"));
        for defect in super::all() {
            assert!(
                has_test(&defect.file, &defect.test),
                "{} has no test {}",
                defect.file,
                defect.test
            );
        }
    }
}
