//! What tells one finding from another, so that a search can go on past those that it knows.
//!
//! A signature holds nothing of a case's data, so the same bug has the same one under any seed. Whatever is not
//! recognised counts as new: a false alarm, never a pass.

use std::collections::BTreeSet;
use std::fmt;

use crash_replay::FaultKind;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::report::Property;
use crate::violation::{Stop, Violation};

/// So many words of an error tell it from another.
const WORDS_MAX: usize = 24;
const WRONG_DATA: &str = "wrong data";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Signature {
    property: Property,
    /// The store's error or panic without its data, or else what kind of thing was wrong.
    symptom: String,
    /// What went wrong on the way: each kind of failure, and each call that the last power cut undid.
    needs: BTreeSet<String>,
    /// The kinds of operation on the way, if the store said nothing. Without them, one known loss of data that needs
    /// no failure would stand for every loss.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    operations: BTreeSet<String>,
}

/// What a run leaves out of its searches.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// The findings to go on past. Those of the baseline come first.
    pub known: Vec<Signature>,
    pub skipped_faults: Vec<FaultKind>,
}

impl Signature {
    pub(crate) fn of(violation: &Violation) -> Signature {
        let symptom = match (&violation.symptom, violation.property) {
            (Some(said), _) => steady(said),
            (None, Property::Sound) => steady(&violation.message),
            (None, _) => WRONG_DATA.into(),
        };
        let operations = violation
            .operations
            .iter()
            .filter(|_| symptom == WRONG_DATA);
        Signature {
            property: violation.property,
            operations: operations.cloned().collect(),
            symptom,
            needs: violation.needs.clone(),
        }
    }

    /// For a violation that is not shrunk yet, where most operations play no part.
    pub(crate) fn after_any_operations(mut self) -> Signature {
        self.operations.clear();
        self
    }

    pub(crate) fn is_same_symptom(&self, other: &Signature) -> bool {
        (self.property, &self.symptom) == (other.property, &other.symptom)
    }

    /// A bug that needs little shows in every path that has that much, whatever else went wrong there.
    pub(crate) fn covers(&self, other: &Signature) -> bool {
        self.is_same_symptom(other)
            && self.needs.is_subset(&other.needs)
            && self.operations.is_subset(&other.operations)
    }

    /// Whether a power cut alone made the read differ from the model. The checks of a sync have no fault.
    pub(crate) fn is_loss_at_a_power_cut(&self) -> bool {
        let has = |start: &str| self.needs.iter().any(|it| it.starts_with(start));
        self.property == Property::Kept && has("the loss of an acknowledged") && !has("a failed")
    }

    /// A signature can cover only those that need at least as many things.
    pub(crate) fn needs_count(&self) -> usize {
        self.needs.len() + self.operations.len()
    }
}

impl Scope {
    /// The position of the known finding that `stop` is, if it is one.
    pub(crate) fn recognise(&self, stop: &Stop) -> Option<usize> {
        let Stop::Violation(violation) = stop else {
            return None;
        };
        let found = Signature::of(violation);
        self.known.iter().position(|known| known.covers(&found))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.property, self.symptom)?;
        if !self.operations.is_empty() {
            write!(
                f,
                " in a run with {}",
                self.operations.iter().format(" and ")
            )?;
        }
        match self.needs.is_empty() {
            true => f.write_str(", with no failure"),
            false => write!(f, ", after {}", self.needs.iter().format("; ")),
        }
    }
}

/// The first line of an error, without its quotations, numbers and paths. Of a source file, the name stays.
fn steady(error: &str) -> String {
    let line = error.lines().next().unwrap_or_default();
    let unquoted = line.split('"').step_by(2).join(" ");
    let words = unquoted.split(|it: char| !(it.is_alphanumeric() || "/._-".contains(it)));
    let steady_word = |word: &str| match word.rsplit_once('/') {
        Some((_, file)) => file.ends_with(".rs").then(|| file.to_owned()),
        None => (word.contains(char::is_alphabetic) && !word.contains(char::is_numeric))
            .then(|| word.to_owned()),
    };
    words.filter_map(steady_word).take(WORDS_MAX).join(" ")
}

#[cfg(test)]
mod tests {
    use super::{Property, Signature, Stop, steady};

    #[test]
    fn known_wrong_data_stands_only_for_runs_with_its_operations() {
        let loss_after = |kinds: &[&str]| {
            let kinds = kinds.iter().map(|it| it.to_string()).collect();
            match Property::Kept.broken("a key is gone").among(|| kinds) {
                Stop::Violation(violation) => Signature::of(&violation),
                _ => unreachable!(),
            }
        };
        let known = loss_after(&["Commit", "RollBack"]);
        assert!(known.covers(&loss_after(&["Commit", "Compact", "RollBack"])));
        assert!(!known.covers(&loss_after(&["Commit"])));
    }

    #[test]
    fn an_error_keeps_its_words_and_loses_its_data() {
        let panic =
            "panic at /home/kv-1.2/src/page.rs:71:9: index 4 of \"abc\" in /tmp/x/db\nleft: 3";
        assert_eq!(steady(panic), "panic at page.rs index of in");
        assert_ne!(steady("bad checksum 0x1f"), steady("bad magic 0x1f"));
    }
}
