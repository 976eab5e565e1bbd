use crashgate_model::queue::{DEFAULT_KEY, Queue};
use serde_json::json;

use crate::{cases, json};

#[test]
#[ignore = "needs the golden cases in $CRASHGATE_SHARED"]
fn compaction_and_figures_match() {
    for (name, files) in cases("queue") {
        let mut queue = Queue::new(Some(files["input/queue.jsonl"].clone()), &DEFAULT_KEY);
        let (figures, shown) = (queue.figures(), queue.read());
        let changed = queue.compact();
        assert_eq!(queue.read(), shown, "{name}");
        if name == "queue-null-line" {
            // The original throws. For us the line is damage, and is kept.
            assert_eq!(
                queue
                    .damaged()
                    .iter()
                    .map(|line| &line.bytes)
                    .collect::<Vec<_>>(),
                [b"null"]
            );
            continue;
        }
        let mut results = json(&files["expected/results.json"]);
        results["analyze"]["ratio"] = results["analyze"]["ratio"].as_f64().into();
        let analysis = json!({
            "totalLines": figures.total_lines, "parseable": figures.parseable, "malformed": figures.malformed,
            "uniqueKeys": figures.unique_keys, "superseded": figures.superseded, "keptLines": figures.kept_lines,
            "ratio": figures.ratio(), "bytes": figures.bytes,
        });
        assert_eq!(analysis, results["analyze"], "{name}");
        assert_eq!(changed, results["compact"]["changed"], "{name}");
        assert_eq!(
            queue.file().unwrap(),
            files["expected/queue.jsonl"],
            "{name}"
        );
    }
}
