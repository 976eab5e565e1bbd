//! What a reader may see, given how far each writer had got.

use std::collections::{BTreeMap, HashMap};

use super::load::{Record, SoakWrite};
use crate::compare::excerpt;

pub(super) const WRITERS: usize = 2;

/// For each writer, a number of its writes.
pub(super) type Progress = [u64; WRITERS];

/// The writes up to `progress`, each writer's in order.
pub(super) fn writes(progress: Progress) -> Vec<SoakWrite> {
    let of_writer = |writer| (1..=progress[writer]).map(move |number| SoakWrite { writer, number });
    (0..WRITERS).flat_map(of_writer).collect()
}

/// Every record that was ever sent to one store, by its text in a read.
#[derive(Default)]
pub(super) struct Oracle(HashMap<String, Origin>);

struct Origin {
    key: String,
    write: SoakWrite,
}

impl Origin {
    fn is_within(&self, progress: Progress) -> bool {
        self.write.number <= progress[self.write.writer]
    }
}

impl Oracle {
    pub(super) fn learn(&mut self, write: SoakWrite, records: &[Record]) {
        for record in records {
            let key = record.key.clone();
            self.0.insert(record.shown.clone(), Origin { key, write });
        }
    }

    /// `read` must hold all of the `acknowledged` writes, and nothing beyond those `begun`.
    pub(super) fn accepts(
        &self,
        read: &[String],
        acknowledged: Progress,
        begun: Progress,
    ) -> Result<(), String> {
        let mut write_seen = BTreeMap::new();
        for text in read {
            let Some(origin) = self.0.get(text).filter(|origin| origin.is_within(begun)) else {
                let text = excerpt(text.as_bytes());
                return Err(format!("a read has {text}, which nobody wrote"));
            };
            if write_seen
                .insert(&origin.key, origin.write.number)
                .is_some()
            {
                return Err(format!("a read has the key {} twice", origin.key));
            }
        }
        let is_lost = |origin: &Origin| {
            let seen = write_seen.get(&origin.key);
            origin.is_within(acknowledged)
                && seen.is_none_or(|&number| number < origin.write.number)
        };
        let lost = self.0.iter().filter(|(_, origin)| is_lost(origin));
        match lost.map(|(text, _)| text).min() {
            Some(text) => {
                let text = excerpt(text.as_bytes());
                Err(format!("a read lacks {text}, which was acknowledged"))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_may_lack_only_what_is_in_flight() {
        let mut oracle = Oracle::default();
        let mut texts = Vec::new();
        for write in writes([2, 0]) {
            let record =
                |key: String| Record::verbatim(key.clone(), format!("{key}={}", write.number));
            let records = write.keys().map(record);
            oracle.learn(write, &records);
            texts.extend(records.map(|record| record.shown));
        }
        let [first, old, second, new] = [0, 1, 2, 3];
        let judge = |read: &[usize], acknowledged, begun| {
            let read: Vec<_> = read.iter().map(|&at| texts[at].clone()).collect();
            let verdict = oracle.accepts(&read, [acknowledged, 0], [begun, 0]);
            verdict.err().unwrap_or_default()
        };
        assert_eq!(judge(&[first, old], 1, 2), "");
        assert_eq!(judge(&[first, second, new], 1, 2), "");
        assert!(judge(&[second, new], 2, 2).contains("lacks"));
        assert!(judge(&[first, second, old], 2, 2).contains("lacks"));
        assert!(judge(&[first, old, second], 1, 1).contains("nobody wrote"));
        assert!(judge(&[first, old, new], 1, 2).contains("twice"));
    }
}
