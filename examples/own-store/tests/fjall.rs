//! A published store with many files and threads of its own, unchanged.

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use crashgate_gate::{Env, Gate, Result, Subject, Suite};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Arbitrary, Serialize, Deserialize)]
enum Op {
    Insert(Key, Vec<u8>),
    Remove(Key),
    Clear,
}

/// Few keys, so that they collide.
#[derive(Clone, Copy, Debug, Arbitrary, Serialize, Deserialize)]
enum Key {
    A,
    B,
    C,
}

struct Fjall<const MEMTABLE_BYTES: u64>;

impl<const MEMTABLE_BYTES: u64> Subject for Fjall<MEMTABLE_BYTES> {
    type Op = Op;
    type Store = (Keyspace, Database);
    type Model = BTreeMap<u8, Vec<u8>>;

    fn open(env: &Env) -> Result<Self::Store> {
        let db = Database::builder(env.path()).worker_threads(1).open()?;
        let options = || KeyspaceCreateOptions::default().max_memtable_size(MEMTABLE_BYTES);
        let items = db.keyspace("items", options)?;
        Ok((items, db))
    }

    fn apply((items, db): &mut Self::Store, op: &Op) -> Result<()> {
        match op {
            Op::Insert(key, value) => items.insert([*key as u8], value.as_slice())?,
            Op::Remove(key) => items.remove([*key as u8])?,
            Op::Clear => items.clear()?,
        }
        Ok(db.persist(PersistMode::SyncAll)?)
    }

    fn step(model: &mut Self::Model, op: &Op) {
        match op {
            Op::Insert(key, value) => _ = model.insert(*key as u8, value.clone()),
            Op::Remove(key) => _ = model.remove(&(*key as u8)),
            Op::Clear => model.clear(),
        }
    }

    fn observe((items, _): &mut Self::Store) -> Result<Self::Model> {
        let mut entries = BTreeMap::new();
        for entry in items.iter() {
            let (key, value) = entry.into_inner()?;
            entries.insert(key[0], value.to_vec());
        }
        Ok(entries)
    }
}

#[test]
fn fjall_loses_nothing() {
    // fjall 3.1 cannot open a folder in which a kill has cut its creation short.
    let gate = Gate::<Fjall<{ 64 << 20 }>>::new().create_without_failures();
    let gate = gate.scale(0.3).baseline("baselines/fjall.json");
    gate.run().assert_pass();
}

/// A memtable this small keeps the worker thread flushing.
#[test]
#[ignore = "its orders take a minute"]
fn fjall_loses_nothing_to_its_own_threads() {
    let slow = [Suite::Fuzz, Suite::Faults, Suite::Crash].into_iter();
    let gate = Gate::<Fjall<64>>::new();
    let gate = slow.fold(gate, |gate, suite| gate.skip(suite, "it takes minutes"));
    gate.run().assert_pass();
}
