//! What a reader may see, given how far each writer had got.

use std::collections::{BTreeMap, HashMap};

use super::workloads::{Workload, Write};
use crate::verify::violation::excerpt;

pub(super) const WRITERS: usize = 2;

/// For each writer, a number of its writes.
pub(super) type Progress = [u64; WRITERS];

/// The writes up to `progress`, each writer's in order.
pub(super) fn writes(progress: Progress) -> impl Iterator<Item = Write> {
    (0..WRITERS)
        .flat_map(move |writer| (1..=progress[writer]).map(move |number| Write { writer, number }))
}

/// Every row that was ever sent to one store.
#[derive(Default)]
pub(super) struct Oracle {
    /// The key of each row, and the write that it came in.
    rows: HashMap<String, (String, Write)>,
}

impl Oracle {
    pub(super) fn learn(&mut self, workload: &dyn Workload, write: Write) {
        self.rows.extend(
            workload
                .rows(write)
                .into_iter()
                .map(|row| (row.shown, (row.key, write))),
        );
    }

    /// `view` must hold all of the `acknowledged` writes, and nothing beyond those `begun`.
    pub(super) fn accepts(
        &self,
        view: &[String],
        acknowledged: Progress,
        begun: Progress,
    ) -> Result<(), String> {
        let mut seen = BTreeMap::new();
        for row in view {
            let written = self
                .rows
                .get(row)
                .filter(|(_, write)| write.number <= begun[write.writer]);
            let (key, write) = written.ok_or_else(|| {
                format!("a read has {}, which nobody wrote", excerpt(row.as_bytes()))
            })?;
            if seen.insert(key, write.number).is_some() {
                return Err(format!("a read has the key {key} twice"));
            }
        }
        let promised = self
            .rows
            .iter()
            .filter(|(_, (_, write))| write.number <= acknowledged[write.writer]);
        let lost = promised
            .filter(|(_, (key, write))| seen.get(key).is_none_or(|number| *number < write.number));
        match lost.map(|(row, _)| row).min() {
            Some(row) => Err(format!(
                "a read lacks {}, which was acknowledged",
                excerpt(row.as_bytes())
            )),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::workloads::WORKLOADS;
    use super::*;

    #[test]
    fn a_read_may_lack_only_what_is_in_flight() {
        let (queue, mut oracle) = (WORKLOADS[0], Oracle::default());
        writes([2, 0]).for_each(|write| oracle.learn(queue, write));
        let rows: Vec<_> = writes([2, 0])
            .flat_map(|write| queue.rows(write))
            .map(|row| row.shown)
            .collect();
        let [first, old, second, new] = [0, 1, 2, 3];
        let judge = |view: &[usize], acknowledged, begun| {
            let view: Vec<_> = view.iter().map(|&at| rows[at].clone()).collect();
            oracle
                .accepts(&view, [acknowledged, 0], [begun, 0])
                .err()
                .unwrap_or_default()
        };
        assert_eq!(judge(&[first, old], 1, 2), "");
        assert_eq!(judge(&[first, second, new], 1, 2), "");
        assert!(judge(&[second, new], 2, 2).contains("lacks"));
        assert!(judge(&[first, second, old], 2, 2).contains("lacks"));
        assert!(judge(&[first, old, second], 1, 1).contains("nobody wrote"));
        assert!(judge(&[first, old, new], 1, 2).contains("twice"));
    }
}
