//! What a read must show when each acknowledgement names its item, as in `--ack '^saved (?<item>\S+)'`.
//!
//! Commits may then come in batches and in any order, so a reading is judged record by record:
//!
//! - It shows each acknowledged item, in the form that the run gave it then or later, and in no earlier form beside it.
//! - It keeps each record that both the start and the end of the run show, unless an item's update took that away.
//! - It has no record that the run never showed, and none more often than the run did.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::one_line::Surroundings;
use super::reading::{Reading, quote};
use crate::Digest;
use crate::check::promise::{Commit, END, NextWrite, Promise, START};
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
    /// What takes the place of the versions if there is one list.
    surroundings: Surroundings,
    #[serde(skip)]
    learning: Learning,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Version {
    /// See [`numbered`].
    lines: BTreeSet<Digest>,
    /// Whether the item had these lines before, so that the acknowledgement may have come ahead of its write.
    is_unchanged: bool,
    /// The first commit at which the item had come to these lines.
    since: Commit,
}

/// What is needed only while the clean run is read.
#[derive(Clone, Debug, Default)]
struct Learning {
    /// How many acknowledgements have been learnt.
    commit: Commit,
    /// The last reading that succeeded, and its commit.
    previous: Option<(Reading, Commit)>,
    /// The reading at the latest acknowledgement of each item.
    last_readings: HashMap<String, Digest>,
    last_acknowledgements: BTreeMap<String, Commit>,
    /// For each item, the commit that last changed its lines.
    last_changes: HashMap<String, Commit>,
    /// The items that changed when their acknowledgements were over.
    unfinished: Vec<String>,
}

/// How far a reading honours the acknowledgements.
pub(super) struct Honoured {
    /// The number of acknowledgements before the first that it breaks, or [`END`] if it is what the run ends with.
    pub commit: Commit,
    pub words: String,
}

pub(super) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// Where `item` is in `text` with no letter, digit or underscore on either side.
fn find_word(text: &[u8], item: &str) -> Option<usize> {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| !is_word_byte(*it));
    memchr::memmem::find_iter(text, item)
        .find(|at| is_edge(text[..*at].last()) && is_edge(text.get(at + item.len())))
}

pub(in crate::check) fn holds_word(text: &[u8], item: &str) -> bool {
    find_word(text, item).is_some()
}

/// What comes before and after an item in a line that holds it.
fn around<'l>(line: &'l [u8], item: &str) -> Option<[&'l [u8]; 2]> {
    find_word(line, item).map(|at| [&line[..at], &line[at + item.len()..]])
}

fn digest(record: &[u8]) -> Digest {
    Digest::of(record, 0)
}

/// A digest for each line. A line that comes again gets another, so that two equal records count as two.
fn numbered<'l>(lines: impl Iterator<Item = &'l [u8]>) -> BTreeSet<Digest> {
    let mut earlier: HashMap<&[u8], u64> = HashMap::default();
    let number = |line| {
        let count = earlier.entry(line).or_default();
        *count += 1;
        Digest::of(line, *count - 1)
    };
    lines.map(number).collect()
}

fn version_in(reading: &Reading, item: &str) -> Version {
    Version {
        lines: numbered(reading.lines().filter(|line| holds_word(line, item))),
        ..Version::default()
    }
}

impl Learning {
    /// Notes which items change between the previous reading and this one.
    fn compare(&mut self, reading: &Reading) {
        let Some((previous, commit)) = self.previous.replace((reading.clone(), self.commit)) else {
            return;
        };
        let lost: Vec<&[u8]> = previous.lines_missing_from(reading).collect();
        let gained: Vec<&[u8]> = reading.lines_missing_from(&previous).collect();
        let (pending, finished): (Vec<_>, Vec<_>) =
            (self.last_acknowledgements.iter()).partition(|(_, last)| **last >= self.commit);
        let holds = |lines: &[&[u8]], item: &str| lines.iter().any(|it| holds_word(it, item));
        let is_changed = |item: &&String| holds(&lost, item) || holds(&gained, item);
        let [pending, finished]: [Vec<&String>; 2] = [pending, finished].map(|items| {
            items
                .into_iter()
                .map(|it| it.0)
                .filter(is_changed)
                .collect()
        });

        let is_of_another = |line: &[u8]| pending.iter().any(|other| holds_word(line, other));
        // `last: a` may become `last: b`, and `keys: a` may become `keys: a b`.
        let is_handed_on = |line: &[u8], item: &str| {
            gained.iter().any(|new| {
                let takes_its_place = |other: &&String| around(new, other) == around(line, item);
                holds_word(new, item) || pending.iter().any(takes_its_place)
            })
        };
        let changes_by_itself = |item: &&&String| {
            let is_own = |line: &&&[u8]| holds_word(line, item) && !is_of_another(line);
            gained.iter().any(|line| is_own(&line))
                || (lost.iter().filter(is_own)).any(|line| !is_handed_on(line, item))
        };
        let unfinished = finished.iter().filter(changes_by_itself);
        self.unfinished.extend(unfinished.map(|it| (*it).clone()));
        for item in pending.into_iter().chain(finished) {
            self.last_changes.insert(item.clone(), commit + 1);
        }
    }

    fn version_in(&self, reading: &Reading, item: &str) -> Version {
        Version {
            since: self.last_changes.get(item).copied().unwrap_or(START),
            ..version_in(reading, item)
        }
    }
}

impl Records {
    /// Begins with the readings at the start and at the end of a run that acknowledges these items.
    pub(super) fn new(old: &Reading, new: &Reading, items: &[String]) -> Self {
        let learning = Learning {
            previous: Some((old.clone(), START)),
            last_acknowledgements: items.iter().cloned().zip(1..).collect(),
            ..Learning::default()
        };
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
            learning,
            ..Self::default()
        };
        if records.is_one_list {
            records.surroundings = Surroundings::new(items, old);
        }
        records.know(old);
        records.know(new);
        records
    }

    /// Learns from the reading at the next acknowledgement. It is absent if the read failed there.
    pub(super) fn learn(&mut self, item: &str, reading: Option<&Reading>) {
        self.learning.commit += 1;
        let mut version = Version::default();
        if let Some(reading) = reading {
            self.know(reading);
            self.steady.retain(|it| holds_word(reading.stdout(), it));
            if self.is_one_list {
                let commit = self.learning.commit;
                return self.surroundings.learn(commit, Some(item), reading);
            }
            self.learning.compare(reading);
            version = self.learning.version_in(reading, item);
            let earlier = (self.learning.last_readings).insert(item.into(), reading.digest());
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

    /// Ends the learning. Gives an item that still changed after its last acknowledgement, if one did: what the run
    /// showed of it there may be only a part of what was promised.
    pub(super) fn finish(&mut self, new: &Reading) -> Option<String> {
        self.learning.commit += 1;
        if self.is_one_list {
            self.surroundings.learn(self.learning.commit, None, new);
            return self.surroundings.unfinished();
        }
        self.learning.compare(new);
        for (item, versions) in &mut self.versions {
            versions.push(self.learning.version_in(new, item));
        }
        // An acknowledgement that found nothing new of its item has taught us nothing. Only the final form honours it.
        let has_taught = |item: &String| {
            let last = self.versions[item].iter().nth_back(1);
            last.is_some_and(|it| !it.lines.is_empty() && !it.is_unchanged)
        };
        let unfinished = std::mem::take(&mut self.learning).unfinished;
        unfinished.into_iter().find(has_taught)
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
            present.get(record).copied().unwrap_or(0) < lasting && !self.is_updated(record)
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

    /// Whether an acknowledged update of an item takes away this record of the starting files.
    fn is_updated(&self, record: &[u8]) -> bool {
        if self.is_one_list {
            return self.surroundings.is_updated(record);
        }
        let line = digest(record);
        let lacks_it = |it: &Version| !it.lines.is_empty() && !it.lines.contains(&line);
        let mut items = self.versions.values();
        items.any(|versions| versions[0].lines.contains(&line) && versions.iter().any(lacks_it))
    }

    /// How far `seen` honours the acknowledgements of a promise. `new` is the reading at the end of the run.
    pub(super) fn honoured(&self, seen: &Reading, promise: &Promise, new: &Reading) -> Honoured {
        let items = &promise.items;
        let broken = match self.is_one_list {
            true => self.surroundings.first_broken(seen, promise),
            false => self.first_broken(seen, promise),
        };
        if let Some(commit) = broken {
            let item = printable(&items[commit]);
            let words = match holds_word(seen.stdout(), &items[commit]) {
                true => format!("read shows `{item}`, but not as it was acknowledged"),
                false => format!("read lacks `{item}`, which was acknowledged"),
            };
            return Honoured { commit, words };
        }
        let [present, at_end] = [seen, new].map(|it| self.counts(it));
        let missing = beyond(&at_end, &present).map(|it| format!("read lacks {}", quote(it)));
        // What `--then` adds cannot be told from a record that has come back.
        let left_over = beyond(&present, &at_end)
            .filter(|_| promise.next_write == NextWrite::NotBegun)
            .map(|it| format!("read still shows {}, which the run took away", quote(it)));
        match missing.or(left_over) {
            Some(words) => Honoured {
                commit: items.len(),
                words,
            },
            None => Honoured {
                commit: END,
                words: "read shows the new data".into(),
            },
        }
    }

    /// The position of the first acknowledgement that `seen` does not make good.
    fn first_broken(&self, seen: &Reading, promise: &Promise) -> Option<usize> {
        let lines = numbered(seen.lines());
        let mut promised: HashMap<&str, usize> = HashMap::default();
        for item in &promise.items {
            *promised.entry(item).or_default() += 1;
        }
        // For each item, how many more of its acknowledgements the reading makes good.
        let mut credit: HashMap<&str, usize> = HashMap::default();
        promise.items.iter().position(|item| {
            let shown = || match self.versions.get(item) {
                Some(versions) => {
                    acknowledgements_shown(versions, &lines, promised[&**item], promise)
                }
                None if holds_word(seen.stdout(), item) => usize::MAX,
                None => 0,
            };
            let left = credit.entry(item).or_insert_with(shown);
            left.checked_sub(1).map(|rest| *left = rest).is_none()
        })
    }
}

/// A record that the first of these has more often than the second.
fn beyond<'r>(
    more: &BTreeMap<&'r [u8], usize>,
    fewer: &BTreeMap<&[u8], usize>,
) -> Option<&'r [u8]> {
    let is_extra = |(record, count): &(&&[u8], &usize)| fewer.get(*record).unwrap_or(&0) < *count;
    more.iter().find(is_extra).map(|(record, _)| *record)
}

/// How many acknowledgements of an item with these versions a reading with these lines makes good. The promise has
/// `promised` of them.
fn acknowledgements_shown(
    versions: &[Version],
    lines: &BTreeSet<Digest>,
    promised: usize,
    promise: &Promise,
) -> usize {
    let is_shown = |position: usize| {
        let (earlier, later) = versions.split_at(position);
        let version = &later[0];
        // An item that returns to an earlier form cannot be shown in it before the writes that bring it back.
        let is_from_the_future = || {
            position > promised
                && promise.latest.is_some_and(|latest| latest < version.since)
                && earlier.iter().any(|it| it.lines == version.lines)
        };
        let has_replaced_line = || {
            let mut shown = earlier.iter().flat_map(|it| it.lines.intersection(lines));
            promise.next_write == NextWrite::NotBegun
                && shown.any(|line| later.iter().all(|it| !it.lines.contains(line)))
        };
        !version.lines.is_empty()
            && version.lines.is_subset(lines)
            && !is_from_the_future()
            && !has_replaced_line()
    };
    let end = versions.len() - 1;
    if is_shown(end) {
        return usize::MAX;
    }
    let proves = |position: &usize| !versions[*position].is_unchanged && is_shown(*position);
    (0..end).rfind(proves).unwrap_or(0)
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
