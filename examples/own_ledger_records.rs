//! A day ledger of your own records: meter readings, where the latest revision of each wins.

use crashgate::Batch;
use crashgate::ledger::{Ledger, Record, Rejection, Rules};

#[derive(serde::Deserialize)]
struct Reading {
    id: String,
    at_ms: i64,
    revision: u32,
}

struct Readings;

impl Rules for Readings {
    fn read<'a>(&self, line: &'a str) -> Result<Record<'a>, Rejection> {
        let reading: Reading =
            serde_json::from_str(line).map_err(|error| Rejection::Invalid(error.to_string()))?;
        Ok(Record::new(reading.id, reading.at_ms, line))
    }

    fn beats(&self, challenger: &Record<'_>, holder: &Record<'_>) -> bool {
        let revision = |record: &Record<'_>| {
            serde_json::from_str::<Reading>(record.text())
                .ok()
                .map(|it| it.revision)
        };
        // The text breaks ties, so that the order of ingests cannot matter.
        (revision(challenger), challenger.text()) > (revision(holder), holder.text())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let ledger = Ledger::at(folder.path()).with_rules(Readings);
    let corrected = r#"{"id":"m1","at_ms":1790000000000,"revision":2,"kwh":4.1}"#;
    ledger.ingest(&Batch::from_lines([corrected]))?;
    ledger.ingest(&Batch::from_lines([
        r#"{"id":"m1","at_ms":1790000000000,"revision":1,"kwh":41}"#,
    ]))?;
    assert_eq!(ledger.read()?.records, [corrected]);
    println!("{corrected}");
    Ok(())
}
