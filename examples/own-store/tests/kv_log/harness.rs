// The whole harness. It is included, so that `bugs.rs` can put another `KvLog` under it.

use std::collections::BTreeMap;

use crashgate_gate::{Env, Gate, Result, Subject};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Op {
    Put { key: String, repeats: usize },
    Delete { key: String },
    Compact,
}

/// Few keys, so that they collide. Some values span pages, where more can go wrong.
fn ops() -> impl Strategy<Value = Op> {
    let repeats = prop_oneof![1..10usize, 5000..10_000usize];
    prop_oneof![
        4 => ("[a-d]", repeats).prop_map(|(key, repeats)| Op::Put { key, repeats }),
        1 => "[a-d]".prop_map(|key| Op::Delete { key }),
        1 => Just(Op::Compact),
    ]
}

struct Kv;

impl Subject for Kv {
    type Op = Op;
    type Store = KvLog;
    type Model = BTreeMap<String, String>;

    fn open(env: &Env) -> Result<KvLog> {
        Ok(KvLog::open(env.path())?)
    }

    fn apply(store: &mut KvLog, op: &Op) -> Result<()> {
        match op {
            Op::Put { key, repeats } => store.put(key, &key.repeat(*repeats))?,
            Op::Delete { key } => store.delete(key)?,
            Op::Compact => store.compact()?,
        }
        Ok(())
    }

    fn step(model: &mut Self::Model, op: &Op) {
        match op {
            Op::Put { key, repeats } => _ = model.insert(key.clone(), key.repeat(*repeats)),
            Op::Delete { key } => _ = model.remove(key),
            Op::Compact => {}
        }
    }

    fn observe(store: &mut KvLog) -> Result<Self::Model> {
        Ok(store.entries().clone())
    }
}
