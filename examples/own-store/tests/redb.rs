//! A store with a file trait. It gets a handle on the simulated disk, and runs in memory.

use std::collections::BTreeMap;
use std::io;

use arbitrary::Arbitrary;
use crashgate_gate::{Backend, Env, Gate, Handle, Result, Subject};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::{Deserialize, Serialize};

const TABLE: TableDefinition<u8, &[u8]> = TableDefinition::new("table");

#[derive(Debug)]
struct File(Handle);

impl redb::StorageBackend for File {
    fn len(&self) -> io::Result<u64> {
        self.0.size()
    }
    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(out, offset)
    }
    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }
    fn sync_data(&self) -> io::Result<()> {
        self.0.sync_all()
    }
    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.0.write_all_at(data, offset)
    }
}

/// One transaction. It sets each key to a value, or removes it.
#[derive(Clone, Debug, Arbitrary, Serialize, Deserialize)]
struct Commit([(u8, Option<u8>); 2]);

/// Some values are large enough to make the file grow.
fn value(seed: u8) -> Vec<u8> {
    vec![seed; [1, 20, 300, 5000, 70_000][usize::from(seed) % 5]]
}

struct Redb;

impl Subject for Redb {
    const BACKEND: Backend = Backend::Simulated;

    type Op = Commit;
    type Store = Database;
    type Model = BTreeMap<u8, Vec<u8>>;

    fn open(env: &Env) -> Result<Database> {
        let mut file = env.open("db")?;
        file.lock()?;
        // With no cache, a commit reads and writes as it goes, and each of those calls can fail.
        let mut builder = Database::builder();
        Ok(builder.set_cache_size(0).create_with_backend(File(file))?)
    }

    fn apply(db: &mut Database, commit: &Commit) -> Result<()> {
        let transaction = db.begin_write()?;
        for (key, seed) in commit.0 {
            let mut table = transaction.open_table(TABLE)?;
            match seed {
                Some(seed) => table.insert(key % 8, &*value(seed))?,
                None => table.remove(key % 8)?,
            };
        }
        Ok(transaction.commit()?)
    }

    fn step(model: &mut Self::Model, commit: &Commit) {
        for (key, seed) in commit.0 {
            match seed {
                Some(seed) => model.insert(key % 8, value(seed)),
                None => model.remove(&(key % 8)),
            };
        }
    }

    fn observe(db: &mut Database) -> Result<Self::Model> {
        let table = match db.begin_read()?.open_table(TABLE) {
            Err(TableError::TableDoesNotExist(_)) => return Ok(BTreeMap::new()),
            table => table?,
        };
        let entries = table
            .iter()?
            .map(|it| it.map(|(k, v)| (k.value(), v.value().into())));
        Ok(entries.collect::<Result<_, _>>()?)
    }
}

#[test]
fn redb_loses_nothing() {
    let gate = Gate::<Redb>::new().tear_sectors();
    gate.baseline("baselines/redb.json").run().assert_pass();
}
