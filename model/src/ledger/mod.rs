//! One canonical file per UTC day, holding the winning record of each call.
//!
//! Times: a fraction needs seconds before it, and is cut to milliseconds before anything is judged. So `24:00`,
//! `24:00:00` and `24:00:00.0009` are all the next midnight. A date that does not exist is unusable.

mod call;

use std::collections::{BTreeMap, BTreeSet};

use crate::json::Text;
use crate::{Files, lines, time};
use call::{Call, Refusal};

/// The file that keeps damaged lines.
pub const DAMAGED_LOG: &str = "damaged.log";

/// Whether the ledger reads this path: a day or a month, by digit pattern alone, or [`DAMAGED_LOG`].
pub fn is_data_file(path: &str) -> bool {
    path == DAMAGED_LOG
        || path.strip_suffix(".jsonl").is_some_and(|stem| {
            time::fields(stem, '-', [4, 2, 2]).is_some()
                || time::fields(stem, '-', [4, 2]).is_some()
        })
}

/// The winner of each identity, and the damaged lines. Where they were filed makes no difference.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    winners: BTreeMap<Text, Call>,
    /// The lines of a newer version, each after its date and instant. They are filed, and never shown.
    newer: BTreeSet<(String, i64, Vec<u8>)>,
    damaged: BTreeSet<Vec<u8>>,
}

/// What an ingest did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ingested {
    /// Identities that the ledger did not hold. A store that reads only a window of days may count more.
    pub added: usize,
    /// Identities that it held, and whose winner is now another. Each counts once per batch.
    pub updated: usize,
    /// Objects whose `at` is missing or unusable, whatever their other members.
    pub undated: usize,
    /// The places in the batch, from 0, of all other lines that are neither blank nor valid.
    pub invalid: Vec<usize>,
}

impl Ledger {
    /// Reads the data files among `files`, whose paths are relative to the ledger's folder.
    pub fn load(files: &Files) -> Self {
        let mut ledger = Self::default();
        for (path, bytes) in files {
            if path == DAMAGED_LOG {
                ledger.damaged.extend(
                    lines::split(bytes)
                        .filter(|line| !line.is_empty())
                        .map(<[u8]>::to_vec),
                );
            } else if is_data_file(path) {
                for (_, line) in lines::numbered(bytes) {
                    let kept = lines::without_cr(line).to_vec();
                    match Call::parse(line) {
                        Ok(call) => ledger.fold(call),
                        Err(Refusal::Newer { epoch_ms, utc_date }) => {
                            _ = ledger.newer.insert((utc_date, epoch_ms, kept))
                        }
                        Err(Refusal::Undated | Refusal::Invalid) => _ = ledger.damaged.insert(kept),
                    }
                }
            }
        }
        ledger
    }

    /// The ledger of both ledgers' files together.
    #[must_use]
    pub fn joined(mut self, other: &Self) -> Self {
        other
            .winners
            .values()
            .for_each(|call| self.fold(call.clone()));
        self.newer.extend(other.newer.iter().cloned());
        self.damaged.extend(other.damaged.iter().cloned());
        self
    }

    /// Folds in the valid lines of a batch.
    ///
    /// To model a store that refuses a batch for one bad line, ingest into a clone, and keep it only if
    /// [`Ingested::invalid`] is empty and [`Ingested::undated`] is 0.
    pub fn ingest(&mut self, batch: &[impl AsRef<[u8]>]) -> Ingested {
        let mut ingested = Ingested::default();
        let mut held_before = BTreeMap::new();
        for (index, line) in batch.iter().map(AsRef::as_ref).enumerate() {
            match Call::parse(line) {
                Ok(_) if !lines::has_exact_numbers(line) => ingested.invalid.push(index),
                Ok(call) => {
                    let held = self.winners.get(&call.identity).cloned();
                    held_before.entry(call.identity.clone()).or_insert(held);
                    self.fold(call);
                }
                Err(Refusal::Undated) => ingested.undated += 1,
                Err(Refusal::Invalid) if lines::is_blank(line) => {}
                Err(Refusal::Invalid | Refusal::Newer { .. }) => ingested.invalid.push(index),
            }
        }
        for (identity, held) in held_before {
            match held {
                None => ingested.added += 1,
                Some(held) => {
                    ingested.updated += usize::from(self.winners.get(&identity) != Some(&held))
                }
            }
        }
        ingested
    }

    /// The canonical line of each winner, without its LF, in identity order.
    pub fn read(&self) -> Vec<String> {
        self.winners
            .values()
            .map(|call| call.canonical.clone())
            .collect()
    }

    /// By UTC date: the number of calls, and their input, output, cache reads and cache writes.
    pub fn totals(&self) -> BTreeMap<&str, (u64, [u128; 4])> {
        let mut days = BTreeMap::<_, (u64, [u128; 4])>::new();
        for call in self.winners.values() {
            let (calls, sums) = days.entry(call.utc_date.as_str()).or_default();
            *calls += 1;
            for (sum, count) in sums.iter_mut().zip(call.counts) {
                *sum = sum.saturating_add(count as u128);
            }
        }
        days
    }

    /// The distinct damaged lines: those of [`DAMAGED_LOG`] as they are, the others less one trailing CR.
    pub fn damaged(&self) -> &BTreeSet<Vec<u8>> {
        &self.damaged
    }

    /// Every data file as it must be after a settle.
    pub fn settled_files(&self) -> Files {
        let mut calls: Vec<&Call> = self.winners.values().collect();
        calls.sort_by_key(|call| (call.epoch_ms, &call.identity));
        let known = calls
            .iter()
            .map(|call| (&call.utc_date, call.epoch_ms, call.canonical.as_bytes()));
        let newer = self
            .newer
            .iter()
            .map(|(date, epoch_ms, line)| (date, *epoch_ms, &line[..]));
        let mut all: Vec<_> = known.chain(newer).collect();
        all.sort_by_key(|&(_, epoch_ms, _)| epoch_ms);
        let mut files = Files::new();
        for (date, _, line) in all {
            files
                .entry(format!("{date}.jsonl"))
                .or_default()
                .extend(lines::join([line]));
        }
        if !self.damaged.is_empty() {
            files.insert(DAMAGED_LOG.to_owned(), lines::join(&self.damaged));
        }
        files
    }

    /// Whether a crash while ingesting `in_flight` into this ledger can have left `found`.
    ///
    /// Each winner must be the old one, or a record in flight that beats it, and the damaged lines must be the
    /// same. For a crash in a settle, nothing is in flight.
    ///
    /// # Errors
    /// The reason why not.
    pub fn explain(&self, in_flight: &[impl AsRef<[u8]>], found: &Self) -> Result<(), String> {
        let in_flight: Vec<Call> = in_flight
            .iter()
            .filter_map(|line| Call::parse(line.as_ref()).ok())
            .collect();
        if let Some(lost) = self
            .winners
            .values()
            .find(|old| !found.winners.contains_key(&old.identity))
        {
            return Err(format!("a call was lost: {}", lost.canonical));
        }
        for (identity, call) in &found.winners {
            match self.winners.get(identity) {
                Some(old) if old == call => {}
                Some(old) if !call.beats(old) => {
                    return Err(format!(
                        "a call went back from {} to {}",
                        old.canonical, call.canonical
                    ));
                }
                _ if in_flight.contains(call) => {}
                _ => {
                    return Err(format!(
                        "a call appeared that was not in flight: {}",
                        call.canonical
                    ));
                }
            }
        }
        if let Some((_, _, line)) = self.newer.symmetric_difference(&found.newer).next() {
            return Err(format!(
                "a record of a newer version came or went: {}",
                line.escape_ascii()
            ));
        }
        match self.damaged.symmetric_difference(&found.damaged).next() {
            None => Ok(()),
            Some(line) => {
                let change = if self.damaged.contains(line) {
                    "was lost"
                } else {
                    "appeared"
                };
                Err(format!("a damaged line {change}: {}", line.escape_ascii()))
            }
        }
    }

    fn fold(&mut self, call: Call) {
        if self
            .winners
            .get(&call.identity)
            .is_none_or(|held| call.beats(held))
        {
            self.winners.insert(call.identity.clone(), call);
        }
    }
}
