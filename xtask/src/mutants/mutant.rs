//! The changes that cargo-mutants proposes.

use std::collections::BTreeSet;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::area::{AREAS, Area, Group};
use crate::{cargo, root, stdout_of};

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

/// All that cargo-mutants proposes in any area.
pub fn list() -> anyhow::Result<Vec<Mutant>> {
    let mut command = cargo(root());
    command.args(["mutants", "--list", "--json"]);
    let packages: BTreeSet<_> = AREAS.iter().map(|area| area.package).collect();
    command.args(packages.iter().map(|name| format!("--package={name}")));
    let listing = stdout_of(&mut command).context("is cargo-mutants 27 installed?")?;
    let mut mutants: Vec<Mutant> = serde_json::from_str(&listing)?;
    mutants.retain(|mutant| Area::of(&mutant.file).is_some());
    Ok(mutants)
}

impl Mutant {
    pub fn area(&self) -> &'static Area {
        Area::of(&self.file).expect("only such mutants are listed")
    }

    pub fn groups(&self) -> Vec<Group> {
        self.area().groups(&self.file)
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
pub fn example(file: &str, name: &str) -> Mutant {
    let span = Span {
        start: Position { line: 2, column: 5 },
        end: Position { line: 2, column: 7 },
    };
    Mutant {
        name: format!("{file}:2:5: {name}"),
        file: file.into(),
        replacement: "!=".into(),
        span,
    }
}

#[test]
fn columns_count_characters() {
    assert_eq!(
        example("", "").applied_to("é\n'é' == b\n"),
        "é\n'é' !=  b\n"
    );
}
