//! The changes that cargo-mutants proposes.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{cargo, root, stdout_of};

pub const LAYOUTS: [&str; 4] = ["queue", "ledger", "rows", "events"];
const FILES: [&str; 1] = ["src/store/**"];
const INLINE_TESTS: &str = "#[cfg(test)]\nmod tests {";

#[derive(Clone, Deserialize)]
pub struct Mutant {
    /// `src/a.rs:3:9: replace < with > in f`
    pub name: String,
    pub file: String,
    replacement: String,
    span: Span,
}

#[derive(Clone, Copy, Deserialize)]
struct Span {
    start: Position,
    end: Position,
}

/// Both count from 1, and columns count characters.
#[derive(Clone, Copy, Deserialize)]
struct Position {
    line: usize,
    column: usize,
}

/// What became of a mutant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It does not compile.
    Unviable,
    Caught {
        by: String,
    },
    TimedOut {
        by: String,
    },
    Survived,
}

/// All that cargo-mutants proposes.
pub fn list() -> anyhow::Result<Vec<Mutant>> {
    let mut command = cargo(root());
    command.args(["mutants", "--list", "--json", "--package", "crashgate"]);
    command.args(FILES.map(|files| format!("--file={files}")));
    Ok(serde_json::from_str(
        &stdout_of(&mut command).context("is cargo-mutants 27 installed?")?,
    )?)
}

/// Changes with any file that holds one of these mutants, but not with the tests at its end.
pub fn digest(mutants: &[Mutant]) -> anyhow::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for file in mutants
        .iter()
        .map(|mutant| &mutant.file)
        .collect::<BTreeSet<_>>()
    {
        let source = std::fs::read_to_string(root().join(file))?;
        source
            .split(INLINE_TESTS)
            .next()
            .map(str::trim_end)
            .hash(&mut hasher);
    }
    Ok(hasher.finish())
}

impl Mutant {
    /// The layout whose code it changes. `None` for code that they share.
    pub fn layout(&self) -> Option<&'static str> {
        LAYOUTS
            .into_iter()
            .find(|layout| self.file.starts_with(&format!("src/store/{layout}/")))
    }

    /// Its name without the place, which moves with every edit.
    pub fn change(&self) -> &str {
        self.name
            .split_once(": ")
            .map_or(&self.name, |(_, change)| change)
    }

    pub fn applied_to(&self, source: &str) -> String {
        let offset = |Position { line, column }| {
            let start: usize = source
                .split_inclusive('\n')
                .take(line - 1)
                .map(str::len)
                .sum();
            start
                + source[start..]
                    .chars()
                    .take(column - 1)
                    .map(char::len_utf8)
                    .sum::<usize>()
        };
        format!(
            "{}{} {}",
            &source[..offset(self.span.start)],
            self.replacement,
            &source[offset(self.span.end)..]
        )
    }
}

#[cfg(test)]
pub fn example(name: &str) -> Mutant {
    let span = Span {
        start: Position { line: 2, column: 5 },
        end: Position { line: 2, column: 7 },
    };
    Mutant {
        name: format!("src/a.rs:2:5: {name}"),
        file: "src/a.rs".into(),
        replacement: "!=".into(),
        span,
    }
}

#[test]
fn columns_count_characters() {
    assert_eq!(example("").applied_to("é\n'é' == b\n"), "é\n'é' !=  b\n");
}
