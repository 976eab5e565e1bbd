//! Row logs of your own records: the highest bid for each lot of an auction.

use crashgate::Batch;
use crashgate::rows::{Rules, Store};

#[derive(serde::Deserialize, serde::Serialize)]
struct Bid {
    lot: String,
    cents: u64,
}

fn bid(text: &str) -> Result<Bid, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

struct HighestBid;

impl Rules for HighestBid {
    fn logs(&self) -> &[&'static str] {
        &["lots"]
    }

    fn place(&self, record: &str) -> Result<Option<(&'static str, String)>, String> {
        Ok(Some(("lots", bid(record)?.lot)))
    }

    fn key(&self, _log: &str, row: &str) -> Result<String, String> {
        Ok(bid(row)?.lot)
    }

    fn merge(&self, _log: &str, row: Option<&str>, record: &str) -> String {
        let highest = row
            .into_iter()
            .chain([record])
            .flat_map(bid)
            .max_by_key(|bid| bid.cents);
        serde_json::to_string(&highest).expect("a bid is plain data")
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let store = Store::at(folder.path()).with_rules(HighestBid);
    store.apply(&Batch::from_lines([
        r#"{"workId":"spring-sale","sessionId":"ada","lot":"vase","cents":900}"#,
        r#"{"workId":"spring-sale","sessionId":"bo","lot":"vase","cents":700}"#,
    ]))?;
    let sale = store.show("spring-sale")?.ok_or("the sale is missing")?;
    assert_eq!(sale.rows("lots"), [r#"{"lot":"vase","cents":900}"#]);
    println!("{sale}");
    Ok(())
}
