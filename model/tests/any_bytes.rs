//! The models are fuzzed, and shared between threads.

use std::fmt::Debug;

use crashgate_model::rows::{Journal, Works, read_summary};
use crashgate_model::{Files, events::Events, ledger::Ledger, queue::Queue};

fn is_state<T: Clone + Debug + Send + Sync>() {}

const _: [fn(); 5] = [
    is_state::<Queue>,
    is_state::<Ledger>,
    is_state::<Works>,
    is_state::<Journal>,
    is_state::<Events>,
];

#[test]
fn no_single_changed_byte_panics_or_changes_a_read_by_maintenance() {
    let line = r#"{"k":[-1.50e+3,"\ud800é"],"at":"2026-02-28T23:59:59.5+01:00","type":"commit","version":1,"sessionId":"s","workId":"11111111-2222-4333-8444-555555555555","sha":"","repository":"","worktree":"","pullRequests":[{"url":"","checkedAt":"0000-01-01T00:00:00Z"}]}"#;
    for offset in 0..line.len() {
        for byte in *b"\0\xff\n\r\"\\[{9e-.TZ" {
            let mut file = format!("{line}\n{line}\n{line}").into_bytes();
            file[offset] = byte;

            let mut queue = Queue::new(Some(file.clone()), &["k"]);
            let shown = queue.read();
            assert!(queue.compact());
            assert_eq!(queue.read(), shown);

            let paths = [
                "2026-01.jsonl",
                "work-attribution/s.jsonl",
                "work/w/work.json",
            ];
            let files = Files::from(paths.map(|path| (path.to_owned(), file.clone())));
            let ledger = Ledger::load(&files);
            assert_eq!(Ledger::load(&ledger.settled_files()), ledger);
            assert!(
                Works::replay(&files).by_id().values().all(|work| work
                    .summary()
                    .rebuilt()
                    .logs
                    .len()
                    == 2)
            );
            assert!(read_summary(&files, "w").is_err());
        }
    }
}
