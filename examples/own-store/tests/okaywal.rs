//! A write-ahead log, which can be read only as it is opened.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use arbitrary::Arbitrary;
use crashgate_gate::{Env, Gate, Result, Subject};
use okaywal::{Entry, EntryId, LogManager, SegmentReader, WriteAheadLog};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Arbitrary, Serialize, Deserialize)]
enum Op {
    Commit(Vec<u8>),
    RollBack(Vec<u8>),
}

/// The entries that were recovered, and those that were committed since.
#[derive(Clone, Debug, Default)]
struct Entries(Arc<Mutex<Vec<Vec<u8>>>>);

impl LogManager for Entries {
    fn recover(&mut self, entry: &mut Entry<'_>) -> io::Result<()> {
        let chunks = entry.read_all_chunks()?;
        self.0.lock().unwrap().extend(chunks.map(|it| it.concat()));
        Ok(())
    }

    fn checkpoint_to(
        &mut self,
        _: EntryId,
        _: &mut SegmentReader,
        _: &WriteAheadLog,
    ) -> io::Result<()> {
        Err(io::Error::other("no case writes enough for a checkpoint"))
    }
}

struct Okaywal;

impl Subject for Okaywal {
    type Op = Op;
    type Store = (WriteAheadLog, Entries);
    type Model = Vec<Vec<u8>>;

    fn open(env: &Env) -> Result<Self::Store> {
        let entries = Entries::default();
        Ok((
            WriteAheadLog::recover(env.path(), entries.clone())?,
            entries,
        ))
    }

    fn apply((log, entries): &mut Self::Store, op: &Op) -> Result<()> {
        let (Op::Commit(bytes) | Op::RollBack(bytes)) = op;
        let mut entry = log.begin_entry()?;
        entry.write_chunk(bytes)?;
        match op {
            Op::Commit(_) => _ = entry.commit()?,
            Op::RollBack(_) => entry.rollback()?,
        }
        Self::step(&mut entries.0.lock().unwrap(), op);
        Ok(())
    }

    fn step(model: &mut Self::Model, op: &Op) {
        if let Op::Commit(bytes) = op {
            model.push(bytes.clone());
        }
    }

    fn observe((_, entries): &mut Self::Store) -> Result<Self::Model> {
        Ok(entries.0.lock().unwrap().clone())
    }
}

#[test]
#[ignore = "each of its known hangs takes a timeout"]
fn okaywal_loses_nothing() {
    let gate = Gate::<Okaywal>::new()
        .scale(0.3)
        .timeout(Duration::from_secs(4));
    gate.baseline("baselines/okaywal.json").run().assert_pass();
}
