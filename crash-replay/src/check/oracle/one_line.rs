//! What stands for an item's value when the read prints all items on one line, as in `{"ann":1,"bob":2}`.
//!
//! We do not know the line's syntax, so the value may lie on either side of its item. An item is therefore known by the
//! words between it and the item before it, and by those between it and the item after it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::items::{holds_word, is_word_byte};
use super::reading::Reading;
use crate::Digest;
use crate::check::promise::{Commit, NextWrite, Promise, START};

/// It is saved with each finding, so it only ever gains members.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Surroundings {
    /// The commits that acknowledge each item.
    items: BTreeMap<String, Vec<Commit>>,
    /// By [`Side::words`], the first and the last commit of each stretch of readings that had it.
    shown: BTreeMap<Digest, Vec<[Commit; 2]>>,
    /// Each [`Side::neighbour`] that the run showed.
    neighbours: BTreeSet<Digest>,
    /// The words that an acknowledged update took from beside its item.
    updated: BTreeSet<Digest>,
    #[serde(skip)]
    learning: Learning,
}

#[derive(Clone, Debug, Default)]
struct Learning {
    /// The commit, the digest and the item of the last reading.
    previous: Option<(Commit, Digest, Option<String>)>,
    /// The sides of each item at the start, or at its latest acknowledgement.
    last_sides: HashMap<String, Vec<Side>>,
    /// The items whose latest acknowledgement found them as they had been.
    unchanged: BTreeSet<String>,
    unfinished: Option<String>,
}

/// What lies before or after one mention of an item.
#[derive(Clone, Debug)]
struct Side {
    /// Of the item, which side it is, and the words there.
    words: Digest,
    /// Of the item, which side it is, and the item at which those words end.
    neighbour: Digest,
    each_word: Vec<Digest>,
}

fn words_of(text: &[u8]) -> Vec<&[u8]> {
    let words = text.split(|byte| !is_word_byte(*byte));
    words.filter(|word| !word.is_empty()).collect()
}

fn look_alike(first: &[Side], second: &[Side]) -> bool {
    first
        .iter()
        .map(|it| it.words)
        .eq(second.iter().map(|it| it.words))
}

impl Surroundings {
    /// Begins with the reading at the start.
    pub fn new<'i>(items: impl IntoIterator<Item = &'i String>, old: &Reading) -> Self {
        let mut surroundings = Self {
            items: items
                .into_iter()
                .map(|it| (it.clone(), Vec::new()))
                .collect(),
            ..Self::default()
        };
        surroundings.learning.last_sides = surroundings.sides_in(old);
        surroundings.learn(START, None, old);
        surroundings
    }

    fn sides_in(&self, reading: &Reading) -> HashMap<String, Vec<Side>> {
        let by_words: HashMap<Vec<&[u8]>, &str> = (self.items.keys())
            .map(|item| (words_of(item.as_bytes()), item.as_str()))
            .collect();
        let lengths: BTreeSet<usize> = by_words.keys().map(Vec::len).filter(|it| *it > 0).collect();
        let words = words_of(reading.stdout());
        let mention_at = |at: usize| {
            let mut longest_first = lengths.iter().rev();
            longest_first.find_map(|len| Some((*by_words.get(words.get(at..at + len)?)?, *len)))
        };

        let mut sides: HashMap<String, Vec<Side>> = HashMap::default();
        let mut add_gap = |before: Option<&str>, gap: &[&[u8]], after: Option<&str>| {
            let text = Digest::of(&gap.join(&b' '), 0);
            for (side, (item, neighbour)) in (0..).zip([(before, after), (after, before)]) {
                let Some(item) = item else { continue };
                let own = Digest::of(item.as_bytes(), side);
                let neighbour = Digest::of(neighbour.unwrap_or_default().as_bytes(), 0);
                sides.entry(item.into()).or_default().push(Side {
                    words: own.joined(text, 0),
                    neighbour: own.joined(neighbour, 0),
                    each_word: gap.iter().map(|word| Digest::of(word, 0)).collect(),
                });
            }
        };
        let (mut before, mut gap_start, mut at) = (None, 0, 0);
        while at < words.len() {
            let Some((item, len)) = mention_at(at) else {
                at += 1;
                continue;
            };
            add_gap(before, &words[gap_start..at], Some(item));
            at += len;
            (before, gap_start) = (Some(item), at);
        }
        add_gap(before, &words[gap_start..], None);
        sides
    }

    /// Learns from the reading at the acknowledgement of `item`, or at the start or the end.
    pub fn learn(&mut self, commit: Commit, item: Option<&str>, reading: &Reading) {
        let mut sides = self.sides_in(reading);
        let now = (commit, reading.digest(), item.map(String::from));
        let previous = self.learning.previous.replace(now);
        let previous_commit = previous.as_ref().map(|it| it.0);
        for side in sides.values().flatten() {
            self.neighbours.insert(side.neighbour);
            let stretches = self.shown.entry(side.words).or_default();
            match stretches.last_mut() {
                Some([_, last]) if Some(*last) >= previous_commit => *last = commit,
                _ => stretches.push([previous_commit.map_or(START, |it| it + 1), commit]),
            }
        }

        let learning = &mut self.learning;
        let Some((_, previous_digest, previous_item)) = previous else {
            return;
        };
        let has_changed = previous_digest != reading.digest();
        let Some(item) = item else {
            // An acknowledgement that found its item unchanged came ahead of its write, if the item changed later.
            let has_changed_since = |item: &&String| {
                let now = sides.get(*item).map_or(&[][..], Vec::as_slice);
                !look_alike(&learning.last_sides[*item], now)
            };
            let early = learning.unchanged.iter().find(has_changed_since).cloned();
            learning.unfinished = previous_item.filter(|_| has_changed).or(early);
            return;
        };
        self.items.entry(item.into()).or_default().push(commit);
        let own = sides.remove(item).unwrap_or_default();
        let earlier = learning.last_sides.remove(item).unwrap_or_default();
        let each_word = |sides: &[Side]| -> HashSet<Digest> {
            sides.iter().flat_map(|it| it.each_word.clone()).collect()
        };
        self.updated
            .extend(each_word(&earlier).difference(&each_word(&own)));
        if earlier.is_empty() || !look_alike(&earlier, &own) {
            learning.unchanged.remove(item);
        } else if has_changed || self.items[item].len() == 1 {
            learning.unchanged.insert(item.into());
        }
        learning.last_sides.insert(item.into(), own);
    }

    /// An item that was seen to change after its last acknowledgement.
    pub fn unfinished(&self) -> Option<String> {
        self.learning.unfinished.clone()
    }

    /// Whether an acknowledged update takes this word away.
    pub fn is_updated(&self, word: &[u8]) -> bool {
        self.updated.contains(&Digest::of(word, 0))
    }

    /// The position of the first acknowledgement that `seen` does not make good.
    pub fn first_broken(&self, seen: &Reading, promise: &Promise) -> Option<usize> {
        let sides = self.sides_in(seen);
        let mut earlier: HashMap<&str, usize> = HashMap::default();
        promise.items.iter().position(|item| {
            // A run with a fault may skip a commit, so an acknowledgement is known by how many of its item came before.
            let nth = earlier.entry(item).or_default();
            let commit = self.items.get(item).and_then(|it| it.get(*nth));
            *nth += 1;
            let mut own = sides.get(item).into_iter().flatten();
            !holds_word(seen.stdout(), item)
                || commit.is_some_and(|commit| own.any(|it| self.is_outdated(it, *commit, promise)))
        })
    }

    /// Whether this side is not one that the run showed at `commit` or later.
    fn is_outdated(&self, side: &Side, commit: Commit, promise: &Promise) -> bool {
        let Some(stretches) = self.shown.get(&side.words) else {
            // Beside a neighbour that it never had, as in half a batch, or after `--then`, we cannot tell what is right.
            return promise.next_write == NextWrite::NotBegun
                && self.neighbours.contains(&side.neighbour);
        };
        let Some(position) = stretches.iter().position(|[_, last]| *last >= commit) else {
            return true;
        };
        // Words that return cannot be shown before the writes that bring them back.
        let [first, _] = stretches[position];
        position > 0 && first > commit && promise.latest.is_some_and(|latest| latest < first)
    }
}
