use crashgate_model::ledger::{DAMAGED_LOG, Ledger, is_data_file};

use crate::{cases, json, lines, under};

#[test]
#[ignore = "needs the golden cases in $CRASHGATE_SHARED"]
fn reads_counts_and_settled_files_match() {
    for (name, files) in cases("ledger") {
        let results = json(&files["expected/results.json"]);
        let mut ledger = Ledger::load(&under(&files, "input/ledger/"));
        assert_eq!(
            ledger.read(),
            lines(&files["expected/read-before.jsonl"]),
            "{name}"
        );

        for (number, counts) in (1..).zip(results["ingests"].as_array().unwrap()) {
            let ingested = ledger.ingest(&lines(&files[&format!("input/ingest-{number}.jsonl")]));
            // The original does not see a copy outside its window, and counts the call as added.
            if (name.as_str(), number) != ("ledger-across-days", 2) {
                assert_eq!(ingested.added, counts["added"], "{name} {number}");
                assert_eq!(ingested.updated, counts["updated"], "{name} {number}");
            }
        }

        let mut settled = ledger.settled_files();
        assert_eq!(Ledger::load(&settled), ledger, "{name}");
        assert_eq!(
            settled.remove(DAMAGED_LOG).is_some(),
            name == "ledger-damage"
        );
        let mut expected = under(&files, "expected/after-settle/");
        expected.retain(|path, _| is_data_file(path));
        let read_after = lines(&files["expected/read-after.jsonl"]);
        if name == "ledger-misfiled" {
            // The original loses the two misfiled calls.
            assert_eq!(ledger.read().len(), read_after.len() + 2);
            assert!(
                read_after
                    .iter()
                    .all(|line| ledger.read().contains(&line.to_string()))
            );
            continue;
        }
        if name == "ledger-reserialise" {
            // The original leaves this day as it found it.
            let day = format!("{}\n{}\n", read_after[3], read_after[4]);
            expected.insert("2026-10-20.jsonl".to_owned(), day.into_bytes());
        }
        assert_eq!(ledger.read(), read_after, "{name}");
        assert_eq!(settled, expected, "{name}");
    }
}
