//! What a read must show when each acknowledgement names its item, as in `--ack '^saved (?<item>\S+)'`.
//!
//! Commits may then come in batches and in any order, so a reading is judged record by record:
//!
//! - It shows each acknowledged item, in the form that the run gave it then or later.
//! - It keeps each record that both the start and the end of the run show.
//! - It has no record that the run never showed, and none more often than the run did.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::reading::{Reading, quote};
use crate::Digest;
use crate::check::promise::{Commit, END};
use crate::text::printable;

/// What the clean run showed. It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::check) struct Records {
    /// Whether the read prints everything on one line. Its words then count as the records.
    is_one_list: bool,
    /// The most times that any reading showed each record.
    known: BTreeMap<Digest, usize>,
    /// The items that every reading showed. They are being updated, and may never be absent.
    steady: Vec<String>,
    /// For each item, the lines that held it: at the start, at each of its acknowledgements, and at the end. One that
    /// is empty proves nothing.
    versions: BTreeMap<String, Vec<Version>>,
    /// The reading at the latest acknowledgement of each item.
    #[serde(skip)]
    last_readings: HashMap<String, Digest>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Version {
    lines: BTreeSet<Digest>,
    /// Whether the item had these lines before, so that the acknowledgement may have come ahead of its write.
    is_unchanged: bool,
}

/// How far a reading honours the acknowledgements.
pub(super) struct Honoured {
    /// The number of acknowledgements before the first that it breaks, or [`END`] if it has all that the run wrote.
    pub commit: Commit,
    pub words: String,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Whether `item` is in `text` with no letter, digit or underscore on either side.
pub(in crate::check) fn holds_word(text: &[u8], item: &str) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| !is_word_byte(*it));
    memchr::memmem::find_iter(text, item)
        .any(|at| is_edge(text[..at].last()) && is_edge(text.get(at + item.len())))
}

fn digest(record: &[u8]) -> Digest {
    Digest::of(record, 0)
}

fn version_in(reading: &Reading, item: &str) -> Version {
    let holding = reading.lines().filter(|line| holds_word(line, item));
    Version {
        lines: holding.map(digest).collect(),
        is_unchanged: false,
    }
}

impl Records {
    /// Begins with the readings at the start and at the end of a run that acknowledges these items.
    pub(super) fn new(old: &Reading, new: &Reading, items: &[String]) -> Self {
        let items: BTreeSet<&String> = items.iter().collect();
        let holds_all = |line: &[u8]| items.iter().all(|item| holds_word(line, item));
        let is_steady = |item: &&&String| [old, new].iter().all(|it| holds_word(it.stdout(), item));
        let at_start = |item: &&String| ((*item).clone(), vec![version_in(old, item)]);
        let mut records = Self {
            is_one_list: items.len() > 1 && new.lines().any(holds_all),
            steady: items
                .iter()
                .filter(is_steady)
                .map(|it| (*it).clone())
                .collect(),
            versions: items.iter().map(at_start).collect(),
            ..Self::default()
        };
        records.know(old);
        records.know(new);
        records
    }

    /// Learns from the reading at the next acknowledgement. It is absent if the read failed there.
    pub(super) fn learn(&mut self, item: &str, reading: Option<&Reading>) {
        let mut version = Version::default();
        if let Some(reading) = reading {
            self.know(reading);
            self.steady.retain(|it| holds_word(reading.stdout(), it));
            version = version_in(reading, item);
            let earlier = self.last_readings.insert(item.into(), reading.digest());
            let last = self.versions[item].last().expect("it has a start");
            // Two updates in one batch are acknowledged on the same files, and the second is as good as the first.
            version.is_unchanged = match earlier == Some(reading.digest()) {
                true => last.is_unchanged,
                false => last.lines == version.lines,
            };
        }
        let versions = self.versions.get_mut(item).expect("it was listed");
        versions.push(version);
    }

    /// Ends the learning.
    pub(super) fn finish(&mut self, new: &Reading) {
        for (item, versions) in &mut self.versions {
            versions.push(version_in(new, item));
        }
    }

    fn counts<'r>(&self, reading: &'r Reading) -> BTreeMap<&'r [u8], usize> {
        let mut counts = BTreeMap::new();
        let mut count = |record| *counts.entry(record).or_default() += 1;
        if self.is_one_list {
            let words = reading.stdout().split(|byte| !is_word_byte(*byte));
            words.filter(|word| !word.is_empty()).for_each(&mut count);
        } else {
            reading.lines().for_each(&mut count);
        }
        counts
    }

    fn know(&mut self, reading: &Reading) {
        for (record, count) in self.counts(reading) {
            let most = self.known.entry(digest(record)).or_default();
            *most = count.max(*most);
        }
    }

    /// A record of `seen` that the run never showed, or not so often, in words.
    pub(super) fn stranger(&self, seen: &Reading) -> Option<String> {
        let mut counts = self.counts(seen).into_iter();
        counts.find_map(|(record, count)| match self.known.get(&digest(record)) {
            None => Some(format!(
                "prints {}, which the run never showed",
                quote(record)
            )),
            Some(most) if count > *most => Some(format!("prints {} {count} times", quote(record))),
            Some(_) => None,
        })
    }

    /// Something that `seen` lacks although the run had no business with it, in words.
    pub(super) fn casualty(&self, seen: &Reading, [old, new]: [&Reading; 2]) -> Option<String> {
        let [present, at_start, at_end] = [seen, old, new].map(|it| self.counts(it));
        let is_lost = |(record, count): &(&[u8], usize)| {
            let lasting = at_end.get(record).map_or(0, |later| *later.min(count));
            present.get(record).copied().unwrap_or(0) < lasting
        };
        let lost_record = at_start.into_iter().find(is_lost).map(|it| it.0);
        let lost_item = || {
            let mut steady = self.steady.iter();
            let lost = steady.find(|item| !holds_word(seen.stdout(), item))?;
            Some(lost.as_bytes())
        };
        let lost = lost_record.or_else(lost_item)?;
        Some(format!(
            "lacks {}, which the starting files had",
            quote(lost)
        ))
    }

    /// How far `seen` honours the acknowledgements of these items. `new` is the reading at the end of the run.
    pub(super) fn honoured(&self, seen: &Reading, items: &[String], new: &Reading) -> Honoured {
        let lines: BTreeSet<Digest> = seen.lines().map(digest).collect();
        // For each item, how many of its acknowledgements are still to be honoured by what the reading shows.
        let mut credit: HashMap<&str, usize> = HashMap::default();
        for (position, item) in items.iter().enumerate() {
            let left = credit
                .entry(item)
                .or_insert_with(|| self.acknowledgements_shown(item, seen, &lines));
            if *left == 0 {
                let item_words = printable(item);
                let words = match holds_word(seen.stdout(), item) {
                    true => format!("read shows `{item_words}`, but not as it was acknowledged"),
                    false => format!("read lacks `{item_words}`, which was acknowledged"),
                };
                let commit = position;
                return Honoured { commit, words };
            }
            *left -= 1;
        }
        let present = self.counts(seen);
        let mut at_end = self.counts(new).into_keys();
        match at_end.find(|record| !present.contains_key(record)) {
            Some(record) => Honoured {
                commit: items.len(),
                words: format!("read lacks {}", quote(record)),
            },
            None => Honoured {
                commit: END,
                words: "read shows the new data".into(),
            },
        }
    }

    /// How many acknowledgements of `item` a reading with these lines makes good.
    fn acknowledgements_shown(
        &self,
        item: &str,
        seen: &Reading,
        lines: &BTreeSet<Digest>,
    ) -> usize {
        let versions = self.versions.get(item).filter(|_| !self.is_one_list);
        let Some((at_end, earlier)) = versions.and_then(|it| it.split_last()) else {
            return if holds_word(seen.stdout(), item) {
                usize::MAX
            } else {
                0
            };
        };
        let is_shown =
            |version: &Version| !version.lines.is_empty() && version.lines.is_subset(lines);
        if is_shown(at_end) {
            return usize::MAX;
        }
        let proves = |version: &Version| !version.is_unchanged && is_shown(version);
        earlier.iter().rposition(proves).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_counts_only_as_a_whole_word() {
        assert!(holds_word(b"11.\n1.\n", "1."));
        assert!(holds_word(br#"["a","b"]"#, "b"));
        assert!(!holds_word(b"11.\n", "1."));
        assert!(!holds_word("key1_x key1é".as_bytes(), "key1"));
    }
}
