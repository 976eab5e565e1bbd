//! The records of some files, folded to one winner per identity.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::path::Path;

use super::calendar::Period;
use super::rules::{Record, Rules, read_stored};
use crate::Result;
use crate::store::jsonl::{Lines, as_text, line_parts, read_parts, refuse_other_formats};
use crate::store::sizes::Sizes;

/// A day or month file that was read.
pub(super) struct LoadedFile<'a> {
    pub name: &'a str,
    pub period: Period,
    pub bytes: &'a [u8],
    pub damaged: bool,
}

/// A record, and the file that it was found in. An incoming one has none.
pub(super) struct Found<'a> {
    pub record: Record<'a>,
    pub file: Option<usize>,
}

#[derive(Default)]
pub(super) struct Loaded<'a> {
    sizes: Sizes,
    pub files: Vec<LoadedFile<'a>>,
    /// Stored records first, then incoming ones.
    pub found: Vec<Found<'a>>,
    pub damaged_lines: u64,
    pub damage: BTreeSet<&'a [u8]>,
}

impl<'a> Loaded<'a> {
    pub(super) fn new(sizes: Sizes) -> Self {
        Loaded {
            sizes,
            ..Loaded::default()
        }
    }

    pub(super) fn add_file(
        &mut self,
        rules: &impl Rules,
        dir: &Path,
        name: &'a str,
        period: Period,
        bytes: &'a [u8],
    ) -> Result<()> {
        let path = dir.join(name);
        let file = Some(self.files.len());
        let damaged_before = self.damaged_lines;
        refuse_other_formats(path.display(), bytes)?;
        let parts = line_parts(bytes.len() as u64, self.sizes.ledger_part_bytes, |offset| {
            Ok(memchr::memchr(b'\n', &bytes[offset as usize..]).map(|end| offset + end as u64 + 1))
        })?;
        let read = |Range { start, end }| {
            let mut found = Vec::new();
            let mut damage = Vec::new();
            let mut lines = Lines::resuming(path.display(), start, 0);
            lines.split(&bytes[start as usize..end as usize], |line| {
                match as_text(line.content())
                    .ok()
                    .and_then(|text| read_stored(rules, text))
                {
                    Some(record) => found.push(Found { record, file }),
                    None => damage.push(line.content()),
                }
                Ok(())
            })?;
            Ok(((found, damage), lines.count()))
        };
        read_parts(&parts, self.sizes, read, |(found, damage)| {
            self.damaged_lines += damage.len() as u64;
            self.found.extend(found);
            self.damage.extend(damage);
            Ok(())
        })?;
        self.files.push(LoadedFile {
            name,
            period,
            bytes,
            damaged: self.damaged_lines > damaged_before,
        });
        Ok(())
    }

    /// Whether the record was found in the file of its own day.
    pub(super) fn is_home(&self, found: &Found<'_>) -> bool {
        found
            .file
            .is_some_and(|file| self.files[file].period == Period::Day(Some(found.record.day())))
    }

    /// For each position in `found`, the position of its identity's winner. On a tie the earlier stays.
    pub(super) fn winners(&self, rules: &impl Rules) -> Vec<usize> {
        let mut first_of =
            foldhash::HashMap::with_capacity_and_hasher(self.found.len(), Default::default());
        // Until the second pass, only the entry of an identity's first record names its winner.
        let mut winners: Vec<usize> = (0..self.found.len()).collect();
        let mut repeats = Vec::new();
        for (position, Found { record, .. }) in self.found.iter().enumerate() {
            match first_of.entry(&record.identity[..]) {
                Entry::Vacant(vacant) => _ = vacant.insert(position),
                Entry::Occupied(first) => {
                    let holder = &self.found[winners[*first.get()]].record;
                    if record.text != holder.text && rules.beats(record, holder) {
                        winners[*first.get()] = position;
                    }
                    repeats.push((position, *first.get()));
                }
            }
        }
        for (position, first) in repeats {
            winners[position] = winners[first];
        }
        winners
    }

    /// The winners, in no order.
    pub(super) fn into_winners(self, rules: &impl Rules) -> Vec<Record<'a>> {
        let winners = self.winners(rules);
        let won = self
            .found
            .into_iter()
            .enumerate()
            .filter(|(position, _)| winners[*position] == *position);
        won.map(|(_, found)| found.record).collect()
    }
}
