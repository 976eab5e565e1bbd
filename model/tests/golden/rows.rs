use crashgate_model::rows::{Record, Works, read_derived, read_summary};

use crate::{cases, json, lines, under};

const WORK: &str = "11111111-2222-4333-8444-555555555555";

#[test]
#[ignore = "needs the golden cases in $CRASHGATE_SHARED"]
fn summaries_and_derived_files_match() {
    for (name, files) in cases("rows") {
        let (before, after) = (under(&files, "before/"), under(&files, "after/"));
        if let Some(expected) = files.get("expected-read-before.json") {
            let read =
                read_summary(&before, WORK).map_or("null".to_owned(), |summary| summary.to_json());
            assert_eq!(read, json(expected).to_string(), "{name}");
        }

        let mut works = Works::replay(&before);
        for line in lines(&files["records.jsonl"]) {
            let record = Record::parse(line.as_bytes()).unwrap();
            works.apply(&record.journal_path().unwrap(), &record);
        }
        let summary = works.by_id()[WORK].summary();
        assert_eq!(
            summary.to_json(),
            json(&files["expected-summary.json"]).to_string(),
            "{name}"
        );
        assert_eq!(&read_summary(&after, WORK).unwrap(), summary, "{name}");

        let (rebuilt, on_disk) = (summary.rebuilt(), read_derived(&after, WORK).unwrap());
        assert_eq!(rebuilt.latest, on_disk.latest, "{name}");
        assert_eq!(rebuilt.pull_requests, on_disk.pull_requests, "{name}");
        // Only this case ends with no superseded line on disk.
        if name == "rows-short-log" {
            assert_eq!(rebuilt, on_disk, "{name}");
        }
    }
}
