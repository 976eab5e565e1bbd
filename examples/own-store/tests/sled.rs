//! A store whose writes are durable only after a flush, and whose operations have answers.

use std::collections::BTreeMap;

use arbitrary::Arbitrary;
use crashgate_gate::{Answer, Env, Gate, Result, Subject};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Arbitrary, Serialize, Deserialize)]
enum Op {
    Insert(u8, Vec<u8>),
    /// Answers with the value that it removed.
    Remove(u8),
    Flush,
}

/// Few keys, so that they collide.
const KEYS: u8 = 3;

struct Sled;

impl Subject for Sled {
    type Op = Op;
    type Store = sled::Db;
    type Model = BTreeMap<u8, Vec<u8>>;

    fn open(env: &Env) -> Result<sled::Db> {
        Ok(sled::open(env.path())?)
    }

    fn apply(db: &mut sled::Db, op: &Op) -> Result<()> {
        Self::apply_and_answer(db, op).map(drop)
    }

    fn apply_and_answer(db: &mut sled::Db, op: &Op) -> Result<Answer> {
        match op {
            Op::Insert(key, value) => _ = db.insert([key % KEYS], value.as_slice())?,
            Op::Remove(key) => {
                return Ok(Some(format!("{:?}", db.remove([key % KEYS])?.as_deref())));
            }
            Op::Flush => _ = db.flush()?,
        }
        Ok(None)
    }

    fn expected_answer(model: &Self::Model, op: &Op) -> Answer {
        match op {
            Op::Remove(key) => Some(format!("{:?}", model.get(&(key % KEYS)))),
            _ => None,
        }
    }

    fn is_barrier(op: &Op) -> bool {
        matches!(op, Op::Flush)
    }

    fn step(model: &mut Self::Model, op: &Op) {
        match op {
            Op::Insert(key, value) => _ = model.insert(key % KEYS, value.clone()),
            Op::Remove(key) => _ = model.remove(&(key % KEYS)),
            Op::Flush => {}
        }
    }

    fn observe(db: &mut sled::Db) -> Result<Self::Model> {
        let entries = db
            .iter()
            .map(|it| it.map(|(key, value)| (key[0], value.to_vec())));
        Ok(entries.collect::<Result<_, _>>()?)
    }
}

#[test]
#[ignore = "it takes half a minute"]
fn sled_loses_nothing_that_was_flushed() {
    let gate = Gate::<Sled>::new().scale(0.3);
    gate.baseline("baselines/sled.json").run().assert_pass();
}
