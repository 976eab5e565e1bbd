//! A published store with many files and threads of its own, unchanged.

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use crashgate_gate::{Env, Gate, Result, Subject};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, PersistMode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Arbitrary, Serialize, Deserialize)]
enum Op {
    Insert(Key, Vec<u8>),
    Remove(Key),
}

/// Few keys, so that they collide.
#[derive(Clone, Copy, Debug, Arbitrary, Serialize, Deserialize)]
enum Key {
    A,
    B,
    C,
}

struct Fjall;

impl Subject for Fjall {
    type Op = Op;
    type Store = (Keyspace, Database);
    type Model = BTreeMap<u8, Vec<u8>>;

    fn open(env: &Env) -> Result<Self::Store> {
        let db = Database::builder(env.path()).worker_threads(1).open()?;
        let items = db.keyspace("items", KeyspaceCreateOptions::default)?;
        Ok((items, db))
    }

    fn apply((items, db): &mut Self::Store, op: &Op) -> Result<()> {
        match op {
            Op::Insert(key, value) => items.insert([*key as u8], value.as_slice())?,
            Op::Remove(key) => items.remove([*key as u8])?,
        }
        Ok(db.persist(PersistMode::SyncAll)?)
    }

    fn step(model: &mut Self::Model, op: &Op) {
        match op {
            Op::Insert(key, value) => model.insert(*key as u8, value.clone()),
            Op::Remove(key) => model.remove(&(*key as u8)),
        };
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
    let gate = Gate::<Fjall>::new().create_without_failures();
    gate.scale(0.3).run().assert_pass();
}
