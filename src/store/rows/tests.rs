//! The row logs beside other writers and a moving clock, and what they cost in file calls.

use std::time::Duration;

use serde_json::{Value, json};

use super::draft::{Draft, no_stored_rows};
use super::{Changes, Store};
use crate::store::jsonl::LINE_BYTES_MAX;
use crate::store::probe::Probe;
use crate::{Batch, Error, Result};
use crashgate_vfs::Call;

const WORK: &str = "11111111-2222-4333-8444-555555555555";
const MANIFEST: &str = "work/11111111-2222-4333-8444-555555555555/work.json";
const LOG: &str = "work/11111111-2222-4333-8444-555555555555/rows/requests.1.jsonl";

fn open(probe: &Probe) -> Store {
    Store::on(probe.disk(), probe.path("")).committing_every(1000)
}

fn request(id: usize, value: &str) -> String {
    format!(
        r#"{{"version":1,"type":"request","workId":"{WORK}","sessionId":"s","requestId":"{id}","v":"{value}"}}"#
    )
}

fn apply(store: &Store, id: usize, value: &str) -> Result<Changes> {
    store
        .apply(&Batch::from_lines([request(id, value)]))
        .map(|applied| applied.changes)
}

/// A store that has just written `rows` requests.
fn warm(rows: usize) -> (Probe, Store) {
    let probe = Probe::new();
    let store = open(&probe);
    store
        .apply(&Batch::from_lines((0..rows).map(|id| request(id, "a"))))
        .unwrap();
    probe.forget();
    (probe, store)
}

fn edit_manifest(probe: &Probe, pointer: &str, value: Value) {
    let mut manifest: Value = serde_json::from_str(&probe.text(MANIFEST)).unwrap();
    *manifest.pointer_mut(pointer).unwrap() = value;
    probe.put(MANIFEST, manifest.to_string());
}

/// Changes a file and keeps its inode.
#[expect(clippy::disallowed_methods, reason = "it stands for another program")]
fn overwrite(probe: &Probe, name: &str, text: &str) {
    std::fs::write(probe.path(name), text).unwrap();
    probe.set_modified(name, 1);
}

#[test]
fn a_warm_update_reads_only_its_own_row_and_takes_no_other_step() {
    let (probe, store) = warm(3);
    apply(&store, 1, "b").unwrap();
    assert_eq!(
        [
            probe.count(Call::Read, ".jsonl"),
            probe.count(Call::List, "")
        ],
        [2, 0],
        "the journal's end, the row"
    );
    let commit = [
        "rows.log.sync-file",
        "rows.commit.sync-file",
        "rows.commit.rename",
        "rows.commit.sync-dir",
    ];
    assert_eq!(
        probe.steps(),
        [
            &["rows.append.sync-file", "rows.append.sync-dir"][..],
            &commit
        ]
        .concat()
    );

    probe.forget();
    apply(&store, 1, "b").unwrap();
    assert_eq!(
        probe.steps(),
        [
            "rows.append.sync-file",
            "rows.append.sync-dir",
            "rows.unchanged.sync-dir"
        ]
    );
}

#[test]
fn a_warm_store_checks_only_the_lines_that_another_added_and_numbers_them_rightly() {
    let (probe, store) = warm(2);
    apply(&open(&probe), 2, "a").unwrap();
    overwrite(
        &probe,
        LOG,
        &probe
            .text(LOG)
            .replacen('{', "?", 1)
            .replace("\"2\"", "\"2?"),
    );
    let damage = apply(&store, 3, "a").unwrap().rebuilt[0]
        .damage
        .clone()
        .unwrap();
    assert!(damage.contains("line 3: "), "{damage}");
}

#[test]
fn a_warm_store_notices_a_log_that_was_edited_replaced_or_cut_back() {
    let edits: [fn(&Probe); 3] = [
        |probe| overwrite(probe, LOG, &probe.text(LOG).replacen('{', "?", 1)),
        |probe| {
            apply(&open(probe), 2, "a").unwrap();
            probe.put(LOG, probe.text(LOG).replacen('{', "?", 1));
        },
        |probe| {
            edit_manifest(
                probe,
                "/logs/requests/bytes",
                json!(probe.text(LOG).len() / 2),
            )
        },
    ];
    for edit in edits {
        let (probe, store) = warm(2);
        edit(&probe);
        assert_eq!(apply(&store, 3, "a").unwrap().rebuilt.len(), 1);
    }
}

#[test]
fn a_row_that_changed_under_the_index_is_not_built_on() {
    let (probe, store) = warm(2);
    apply(&open(&probe), 2, "a").unwrap();
    overwrite(&probe, LOG, &probe.text(LOG).replace("\"0\"", "\"9\""));
    let damage = apply(&store, 0, "b").unwrap().rebuilt[0]
        .damage
        .clone()
        .unwrap();
    assert!(
        damage.ends_with("the row at byte 0 has changed"),
        "{damage}"
    );
}

#[test]
fn a_log_that_grows_during_a_commit_stops_it() {
    let (probe, store) = warm(1);
    let before = probe.text(MANIFEST);
    probe.once(Call::Sync, "requests.1.jsonl", |probe| {
        overwrite(probe, LOG, &(probe.text(LOG) + "\n"));
        Ok(())
    });
    assert!(matches!(apply(&store, 1, "a"), Err(Error::Busy { .. })));
    assert_eq!(probe.text(MANIFEST), before);
}

#[test]
fn rows_are_written_four_mib_at_a_time() {
    let line_bytes = warm(1).0.text(LOG).len() - 1;
    for (bytes, writes) in [(2000, 1), (4 << 20, 1), ((4 << 20) + 1, 2), (6 << 20, 3)] {
        let probe = Probe::new();
        let values = ["x".repeat(900), "x".repeat(bytes - 900 - 2 * line_bytes)];
        open(&probe)
            .apply(&Batch::from_lines([
                request(0, &values[0]),
                request(1, &values[1]),
            ]))
            .unwrap();
        assert_eq!(
            (
                probe.text(LOG).len(),
                probe.count(Call::Write, "requests.1.jsonl")
            ),
            (bytes, writes)
        );
    }
}

#[test]
fn a_long_scan_renews_the_lease_every_64_rows() {
    for (rows, renewals) in [(63, 0), (64, 1)] {
        let (probe, _) = warm(rows);
        probe.on(Call::Read, "requests.1.jsonl", |probe| {
            probe.wait(2000);
            Ok(())
        });
        let store = open(&probe);
        super::work::Work::open(&store, WORK)
            .unwrap()
            .load()
            .map(drop)
            .unwrap();
        assert_eq!(probe.count(Call::SetAttributes, ".lock"), renewals);
    }
}

#[test]
fn a_writer_waits_as_long_as_it_is_told_to() {
    let (probe, store) = warm(1);
    probe.put(&format!("work/{WORK}.lock/held"), "");
    let started_ms = probe.clock_ms();
    assert!(apply(&store.waiting(Duration::from_secs(1)), 1, "a").is_err());
    assert_eq!(probe.clock_ms() - started_ms, 1000);
}

#[test]
fn a_reader_starts_over_when_its_logs_are_replaced_and_then_gives_up() {
    let replace_the_logs = |probe: &Probe| {
        let other = Store::at(probe.path("")).compacting_above(1.0, 0);
        apply(&other, 0, &probe.count(Call::Open, "").to_string())
            .map(drop)
            .map_err(std::io::Error::other)
    };
    let (probe, store) = warm(1);
    probe.once(Call::Open, ".jsonl", replace_the_logs);
    assert_eq!(store.show(WORK).unwrap().unwrap().rows("requests").len(), 1);

    let (probe, store) = warm(1);
    let mut generation = 1;
    edit_manifest(&probe, "/logs/requests/generation", json!(9999));
    probe.on(Call::Open, ".jsonl", move |probe| {
        generation += 1;
        edit_manifest(probe, "/logs/requests/generation", json!(generation));
        Ok(())
    });
    assert!(matches!(store.show(WORK), Err(Error::Busy { .. })));
}

#[test]
fn each_wrong_member_of_a_manifest_is_named() {
    for (pointer, value, name) in [
        ("/version", json!(0), "version"),
        ("/workId", json!("other"), "workId"),
        ("/updatedAt", json!(1), "updatedAt"),
        ("/pullRequests", json!({}), "pullRequests"),
        ("/logs/requests/generation", json!(0), "logs.requests"),
        ("/logs/requests/bytes", json!(2), "logs.requests"),
        ("/logs/requests/bytes", json!(1), "logs.requests"),
        ("", json!({"version": 1, "workId": "other"}), "version"),
    ] {
        let (probe, store) = warm(2);
        edit_manifest(&probe, pointer, value);
        let problem = store.list().unwrap()[0].problem.clone().unwrap();
        assert!(
            problem.ends_with(&format!("its member {name} is missing or wrong")),
            "{problem}"
        );
    }
}

#[test]
fn a_listing_passes_over_what_is_no_work() {
    let (probe, store) = warm(1);
    probe.put(&format!("work/2{}", &WORK[1..]), "a file");
    probe.put(&format!("work/3{}/notes", &WORK[1..]), "no manifest");
    assert_eq!(store.list().unwrap().len(), 1);
}

#[test]
fn a_rebuild_never_reuses_a_generation_that_was_reached_by_counting() {
    for (named, is_valid, next) in [
        (7_u64, true, 8),
        (7, false, 8),
        (1 << 52, true, (1 << 52) + 1),
        ((1 << 52) + 1, true, 2_u64),
    ] {
        let (probe, _) = warm(1);
        edit_manifest(&probe, "/logs/requests/generation", json!(named));
        if !is_valid {
            edit_manifest(&probe, "/latest", Value::Null);
        }
        apply(&open(&probe), 1, "a").unwrap();
        assert_eq!(
            probe.count(Call::Create, &format!("requests.{next}.jsonl")),
            1,
            "{named}"
        );
    }
    let (probe, _) = warm(1);
    edit_manifest(&probe, "/logs/requests/generation", json!(1_u64 << 52));
    probe.put(&LOG.replace(".1.", ".4503599627370497."), "");
    probe.put(&LOG.replace(".1.", ".007."), "not ours");
    apply(&open(&probe), 1, "a").unwrap();
    assert_eq!(
        [
            probe.count(Call::Create, "498.jsonl"),
            probe.count(Call::Remove, ".7.jsonl")
        ],
        [1, 0]
    );
}

#[test]
fn without_a_manifest_the_rows_of_every_generation_are_kept() {
    let probe = Probe::new();
    probe.put(LOG, r#"{"sessionId":"gone","requestId":"a"}"#);
    probe.put(
        &LOG.replace(".1.", ".2."),
        r#"{"sessionId": "gone", "requestId": "b"}"#,
    );
    let store = open(&probe);
    assert_eq!(store.settle().unwrap().rebuilt[0].unjournalled_rows, 2);
    assert_eq!(
        store.show(WORK).unwrap().unwrap().rows("requests")[1],
        r#"{"sessionId":"gone","requestId":"b"}"#
    );
}

#[test]
fn a_recovery_opens_a_work_only_if_its_logs_may_have_changed() {
    for (age_ms, tail, locks) in [(2001, "", 0), (2000, "", 1), (2001, "torn", 1)] {
        let (probe, store) = warm(1);
        probe.set_modified("work-attribution/s.jsonl", 0);
        store.recover().unwrap();
        probe.put(LOG, probe.text(LOG) + tail);
        probe.set_modified(LOG, probe.clock_ms() - age_ms);
        probe.set_modified(&LOG.replace("requests", "sessions"), 0);
        probe.forget();
        store.recover().unwrap();
        assert_eq!(
            [
                probe.count(Call::Lock, WORK),
                probe.count(Call::Open, "s.jsonl")
            ],
            [locks, 0]
        );
    }
}

#[test]
fn a_recovery_reads_each_journal_once_and_syncs_what_it_rests_on() {
    let probe = Probe::new();
    probe.put("work-attribution/empty.jsonl", "");
    probe.put("work-attribution/folder.jsonl/file", "");
    probe.put("work-attribution/transitions/t.jsonl", request(0, "a"));
    probe.put("work-attribution/s.jsonl.crashgate.tmp", "");
    let dry = open(&probe).dry_run(true);
    dry.recover().unwrap();
    dry.settle().unwrap();
    apply(&dry, 1, "a").unwrap();
    assert_eq!(probe.steps(), [""; 0]);
    open(&probe).settle().unwrap();
    let replay = [
        "disk.orphan.remove",
        "rows.replay.sync-file",
        "rows.replay.sync-dir",
        "rows.replay.sync-dir",
    ];
    assert_eq!(probe.steps()[..4], replay);

    let (probe, store) = warm(1);
    probe.put("work-attribution/s.jsonl", request(1, "a"));
    assert_eq!(store.recover().unwrap().rows_written, 1);
    assert_eq!(
        [
            probe.count(Call::Open, "/s.jsonl"),
            probe.count(Call::Sync, "work-attribution")
        ],
        [1, 1]
    );
}

#[test]
fn a_batch_of_new_works_reads_the_journals_once() {
    let (probe, store) = warm(1);
    let of_work = |n: usize| request(0, "a").replace(WORK, &format!("{n:08}{}", &WORK[8..]));
    probe.put(
        "work-attribution/crashed.jsonl",
        of_work(7).replace("\"0\"", "\"left\""),
    );
    store
        .apply(&Batch::from_lines((0..20).map(of_work)))
        .unwrap();
    assert_eq!(probe.count(Call::List, "work-attribution"), 1);
    assert_eq!(probe.count(Call::Open, "crashed.jsonl"), 1);
    let with_history = store
        .show(&format!("00000007{}", &WORK[8..]))
        .unwrap()
        .unwrap();
    assert_eq!(with_history.rows("requests").len(), 2);
}

#[test]
fn an_empty_batch_creates_the_store_unless_it_is_a_dry_run() {
    for (dry_run, made) in [(true, 0), (false, 1)] {
        let probe = Probe::new();
        open(&probe)
            .dry_run(dry_run)
            .apply(&Batch::from_lines([""]))
            .unwrap();
        assert_eq!(probe.count(Call::Create, "work-attribution"), made);
    }
}

#[test]
fn the_cost_report_is_due_after_five_minutes_and_when_the_clock_goes_back() {
    let (probe, store) = warm(1);
    let totals = json!({"workId": WORK}).to_string();
    for (wait_ms, is_due) in [
        (0, true),
        (299_999, false),
        (1, true),
        (0, false),
        (-1, true),
    ] {
        probe.wait(wait_ms);
        assert_eq!(
            store.publish_costs(WORK, &totals, "{}").unwrap().report,
            is_due
        );
    }
    let error = store
        .publish_costs(WORK, r#"{"workId":"other"}"#, "{}")
        .unwrap_err();
    assert!(error.to_string().ends_with("for the work \"other\""));
}

#[test]
fn a_record_or_a_row_past_the_line_limit_is_refused() {
    let (probe, store) = warm(1);
    let longest = request(0, &"x".repeat(LINE_BYTES_MAX - request(0, "").len()));
    assert!(store.admit(&longest).is_ok());
    assert_eq!(
        store.admit(&longest.replacen('x', "xx", 1)).err().unwrap(),
        "longer than the limit of 64 MiB"
    );

    let spare = request(0, "a").len() + 1 - probe.text(LOG).len();
    let merge = |extra: usize| {
        let second = request(0, &"x".repeat(extra - r#","w":"""#.len())).replace("\"v\"", "\"w\"");
        let records = [&longest, &second].map(|text| store.schema.record(text.clone()).unwrap());
        Draft::new(&store.schema, &store.root).merge(&records, &no_stored_rows, None)
    };
    merge(spare).unwrap();
    assert!(
        merge(spare + 1)
            .unwrap_err()
            .to_string()
            .ends_with("longer than the limit of 64 MiB")
    );
}

#[test]
fn records_that_were_not_held_are_read_back_even_if_their_journal_is_replaced() {
    const JOURNAL: &str = "work-attribution/s.jsonl";
    let other_work = WORK.replace('5', "6");
    let of_other = |id, value| request(id, value).replace(WORK, &other_work);
    let lines = [
        request(0, "a"),
        request(1, "a"),
        request(2, "a"),
        of_other(0, "b"),
        "damage".into(),
        request(0, "c") + "\r",
        of_other(1, "d"),
    ];
    let journal = lines.join("\n");
    let settled = |held_bytes, is_replaced| {
        let probe = Probe::new();
        probe.put(JOURNAL, &journal);
        if is_replaced {
            let shifted = format!("\n\n{journal}");
            probe.once(Call::Rename, "work.json", move |probe| {
                probe.put(JOURNAL, &shifted);
                Ok(())
            });
        }
        let mut store = open(&probe);
        store.disk.sizes.held_journal_bytes = held_bytes;
        let changes = store.settle().unwrap();
        let rows = [WORK, &other_work].map(|id| {
            let summary = store.show(id).unwrap().unwrap();
            summary.rows("requests").join("\n")
        });
        (changes.rows_written, changes.damaged_lines, rows)
    };
    let all_held = settled(usize::MAX, false);
    assert_eq!((all_held.0, all_held.1), (7, 1));
    assert_eq!(settled(lines[0].len(), false), all_held);
    assert_eq!(settled(0, true), all_held);
}
