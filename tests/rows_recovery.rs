//! What a recovery may skip, and when it may not.

mod support;

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use crashgate::rows::Store;
use serde_json::json;
use support::Sandbox;

const WORK: &str = "11111111-2222-4333-8444-555555555555";

#[test]
fn a_journal_is_skipped_only_if_a_trusted_stamp_lists_it_and_is_well_newer() {
    let unlisted = json!({"version": 5, "startedAt": 10_000, "summaries": {}, "journals": {}});
    let stamp = |version, at: u64, summaries| json!({"version": version, "startedAt": at, "summaries": summaries});
    for (mut stamp, modified_ms, is_read) in [
        (unlisted, 7_999, true),
        (stamp(5, 10_000, json!({})), 7_999, false),
        (stamp(5, 10_000, json!({})), 8_000, true),
        (stamp(4, 10_000, json!({})), 7_999, true),
        (stamp(5, 1 << 50, json!({})), 7_999, true),
        (stamp(5, 10_000, json!({WORK: "1:1"})), 7_999, true),
    ] {
        let (sandbox, journal) = (Sandbox::new(), "store/work-attribution/s.jsonl");
        sandbox.write(
            journal,
            json!({"version": 1, "type": "work", "workId": WORK, "sessionId": "s"}).to_string(),
        );
        let modified = UNIX_EPOCH + Duration::from_millis(modified_ms);
        File::open(sandbox.path(journal))
            .unwrap()
            .set_modified(modified)
            .unwrap();
        if stamp.get("journals").is_none() {
            let file = sandbox.path(journal).metadata().unwrap();
            stamp["journals"] = json!({"s.jsonl": format!("{}:{}:{}", file.len(), modified_ms * 1_000_000, file.ino())});
        }
        sandbox.write("store/work-attribution/.recovered.json", stamp.to_string());
        let store = Store::at(sandbox.path("store"));
        store.recover().unwrap();
        assert_eq!(
            store.show(WORK).unwrap().is_some(),
            is_read,
            "{stamp}, {modified_ms}"
        );
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn a_folder_that_another_program_never_synced_keeps_what_we_acknowledged() {
    let record = json!({"version": 1, "type": "work", "workId": WORK, "sessionId": "s"});
    let apply = format!(
        "mkdir -p store/work-attribution; echo '{record}' | '{}' rows apply store",
        support::BINARY
    );
    let is_kept = "test $CRASHGATE_EXITED = 0 || grep -q workId store/work-attribution/s.jsonl";
    let options = ["--fs", "posix", "--budget", "0s", "--assert", is_kept];
    Sandbox::new().check(&options, &apply).exits(0);
}
