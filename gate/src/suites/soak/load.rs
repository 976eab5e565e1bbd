//! What a layout adds for the soak: writes that can be told apart in any read.
//!
//! Real processes interleave in an order that nobody records, so a read cannot be compared with one
//! state of the model. It is judged record by record instead.

use crate::error::Result;
use crate::layout::Layout;
use crate::mount::Mount;

/// A layout that real processes can share while they are killed.
pub trait Soak: Layout {
    /// How many stores to work on at once. More suit a store that waits long for a dead holder's lease.
    const STORES_AT_ONCE: u64 = 3;
    /// Whether writes and maintenance take a kernel lock through the `Vfs`. A kill is aimed after that.
    const LOCKS_TO_WRITE: bool = true;
    /// The same for reads.
    const LOCKS_TO_READ: bool = true;

    /// Settings under which maintenance has work to do soon.
    fn for_soak() -> Self;
    /// The records of one write. No two writes may have the same record.
    fn records(write: SoakWrite) -> Vec<Record>;
    /// The operation that stores `records`.
    fn write(&self, records: &[Record]) -> Self::Op;
    /// One of the layout's kinds of maintenance, picked by a random `choice`.
    fn maintenance(&self, choice: u64) -> Self::Op;
    /// The [`shown`](Record::shown) text of each record that a reader gets.
    fn read_records(&self, store: &mut Self::Store) -> Result<Vec<String>>;
    /// Whether these `writes`, and nothing else, explain the files of a store that has just settled.
    fn is_explained_by(&self, writes: &[SoakWrite], settled: &Mount) -> Result<(), String>;
}

/// Names one write of the soak. That alone decides its records.
#[derive(Clone, Copy, Debug)]
pub struct SoakWrite {
    /// Which writer makes it, counting from 0.
    pub writer: usize,
    /// Which of that writer's writes it is, counting from 1.
    pub number: u64,
}

impl SoakWrite {
    /// A key of its own, whose loss nothing can hide, and its writer's, which gives maintenance work to do.
    pub fn keys(self) -> [String; 2] {
        let SoakWrite { writer, number } = self;
        [format!("w{writer}-{number}"), format!("w{writer}")]
    }
}

/// One record of a write.
pub struct Record {
    /// A later record with this key replaces it.
    pub key: String,
    /// What the store is given.
    pub sent: String,
    /// What [`Soak::read_records`] gives for it.
    pub shown: String,
}

impl Record {
    /// A record that reads back as it was sent.
    pub fn verbatim(key: String, text: String) -> Record {
        Record {
            key,
            sent: text.clone(),
            shown: text,
        }
    }
}
