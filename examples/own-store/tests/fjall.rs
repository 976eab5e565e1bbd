//! A published store with many files and threads of its own, unchanged.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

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

fn open_at(folder: &Path) -> Result<(Keyspace, Database)> {
    let db = Database::builder(folder).worker_threads(1).open()?;
    let items = db.keyspace("items", KeyspaceCreateOptions::default)?;
    Ok((items, db))
}

impl Subject for Fjall {
    type Op = Op;
    type Store = (Keyspace, Database);
    type Model = BTreeMap<u8, Vec<u8>>;

    fn open(env: &Env) -> Result<Self::Store> {
        // The gate found that fjall 3.1 cannot open a folder in which a kill has cut its creation short.
        let [new, whole] = ["new", "db"].map(|name| env.path().join(name));
        if !whole.try_exists()? {
            if new.try_exists()? {
                fs::remove_dir_all(&new)?;
            }
            drop(open_at(&new)?);
            // It also leaves this folder unsynced, which only the posix model punishes.
            File::open(new.join("keyspaces"))?.sync_all()?;
            fs::rename(&new, &whole)?;
        }
        File::open(env.path())?.sync_all()?;
        open_at(&whole)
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
    Gate::<Fjall>::new().scale(0.3).run().assert_pass();
}
