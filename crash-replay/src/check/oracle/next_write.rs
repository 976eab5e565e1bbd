//! What `--then` does to the read, as far as it does the same on the starting and on the finished files.
//!
//! The files at an acknowledgement are a crash state like any other, so what `--then` gives on them is not trusted
//! for that reason alone: a lock may block it there, or a torn tail swallow its record. It must keep these habits.

use foldhash::HashSet;

use super::reader::Observation;
use super::reading::{Reading, quote};

#[derive(Default)]
pub(super) struct NextWriteHabits {
    /// If it always changes the read: what the read then showed. It cannot change one that shows that already.
    results: Option<Vec<Reading>>,
    /// Whether it never takes a line away.
    keeps_lines: bool,
    /// If it always makes the read longer: the lines that it was seen to keep. It does not put a line in their place.
    outlasting: HashSet<Vec<u8>>,
    /// The lines that it always adds.
    added: Vec<Vec<u8>>,
}

impl NextWriteHabits {
    pub fn of(clean: [&Observation; 2]) -> Self {
        let with_second =
            |seen: &'_ Observation| Some((seen.first.clone(), seen.second()?.clone()));
        let pairs: Vec<(Reading, Reading)> = clean.into_iter().filter_map(with_second).collect();
        let added_by = |(first, second): &(Reading, Reading)| -> HashSet<Vec<u8>> {
            let earlier: HashSet<&[u8]> = first.lines().collect();
            let new = second.lines().filter(|line| !earlier.contains(line));
            new.map(<[u8]>::to_vec).collect()
        };
        // One example cannot tell a fixed line from one that depends on the data, such as a numbered one.
        let mut added: Vec<_> = match &pairs[..] {
            [old, new] if old.0 != new.0 => added_by(old)
                .intersection(&added_by(new))
                .cloned()
                .collect(),
            _ => Vec::new(),
        };
        added.sort_unstable();
        let always = |holds: fn(&Reading, &Reading) -> bool| {
            !pairs.is_empty() && pairs.iter().all(|(first, second)| holds(first, second))
        };
        let changes_read = always(|first, second| first != second);
        let grows = always(|first, second| second.lines().count() > first.lines().count());
        let mut outlasting = HashSet::default();
        for (first, second) in pairs.iter().filter(|_| grows) {
            let lost: HashSet<&[u8]> = first.lines_missing_from(second).collect();
            outlasting.extend(
                first
                    .lines()
                    .filter(|it| !lost.contains(it))
                    .map(<[u8]>::to_vec),
            );
        }
        Self {
            outlasting,
            results: changes_read.then(|| pairs.iter().map(|it| it.1.clone()).collect()),
            keeps_lines: always(|first, second| first.lines_beyond(second).is_none()),
            added,
        }
    }

    /// How `--then` departs from its habits on this state, in words that follow "after --then".
    pub fn objection(&self, seen: &Observation) -> Option<String> {
        if let Some(failure) = seen.then_failure() {
            return Some(format!(": {failure}"));
        }
        let second = seen.second()?;
        let is_swallowed =
            |results: &Vec<Reading>| *second == seen.first && !results.contains(second);
        if let Some(lost) = seen.first.lines_beyond(second).filter(|_| self.keeps_lines) {
            Some(format!(" it loses {lost}"))
        } else if let Some(line) = self.first_displaced(&seen.first, second) {
            Some(format!(" it loses {}", quote(line)))
        } else if let Some(line) = self.first_missing(second) {
            Some(format!(" it lacks {}", quote(line)))
        } else if self.results.as_ref().is_some_and(is_swallowed) {
            Some(" it shows nothing new".into())
        } else {
            None
        }
    }

    /// A line that `--then` is known to keep, and that it has put another in place of.
    fn first_displaced<'r>(&self, first: &'r Reading, second: &'r Reading) -> Option<&'r [u8]> {
        let has_grown = second.lines().count() > first.lines().count();
        let mut lost = first.lines_missing_from(second);
        lost.find(|line| !has_grown && self.outlasting.contains(*line))
    }

    /// The first of the lines that `--then` always adds which this reading lacks.
    pub fn first_missing(&self, reading: &Reading) -> Option<&[u8]> {
        let lacks = |added: &&Vec<u8>| reading.lines().all(|line| line != &added[..]);
        self.added.iter().find(lacks).map(Vec::as_slice)
    }
}
