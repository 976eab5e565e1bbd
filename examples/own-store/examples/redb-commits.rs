//! A command line for redb, which has none, so that `crashgate check` can run it.
//!
//!     redb-commits FILE COUNT immediate|none    adds COUNT keys in a commit each, and prints `saved` after each
//!     redb-commits FILE                         lists the keys

use std::error::Error;

use redb::{
    Database, Durability, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
};

const TABLE: TableDefinition<u32, &[u8]> = TableDefinition::new("table");

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [file] => list(&Database::open(file)?),
        [file, count, durability] => {
            let durability = match durability.as_str() {
                "none" => Durability::None,
                _ => Durability::Immediate,
            };
            commit(&Database::create(file)?, count.parse()?, durability)
        }
        _ => Err("usage: redb-commits FILE [COUNT immediate|none]".into()),
    }
}

fn commit(db: &Database, count: u32, durability: Durability) -> Result<(), Box<dyn Error>> {
    for _ in 0..count {
        let mut transaction = db.begin_write()?;
        transaction.set_durability(durability)?;
        let mut table = transaction.open_table(TABLE)?;
        table.insert(u32::try_from(table.len()?)?, &[7; 300][..])?;
        drop(table);
        transaction.commit()?;
        println!("saved");
    }
    Ok(())
}

fn list(db: &Database) -> Result<(), Box<dyn Error>> {
    for entry in db.begin_read()?.open_table(TABLE)?.iter()? {
        let (key, value) = entry?;
        println!("{} {:?}", key.value(), value.value());
    }
    Ok(())
}
