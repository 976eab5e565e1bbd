//! What an update and a listing cost, in counted calls, and the rules that need a clock.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use crash_replay::Image;
use crashgate_gate::Mount;

use super::cases::{record, request};
use super::{OTHER_WORK, WORK};
use crate::Batch;
use crate::rows::Store;
use crate::store::disk::{Disk, File, Vfs};
use crashgate_vfs::{Call, Layer};

#[derive(Default)]
struct Seen {
    calls: Vec<(Call, String)>,
    log_bytes_read: usize,
    bytes_written: usize,
}

/// Counts calls and bytes, and lets the clock jump ahead.
#[derive(Clone, Default)]
struct Meter {
    seen: Arc<Mutex<Seen>>,
    ahead_ms: Arc<AtomicI64>,
}

impl Layer for Meter {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        self.seen
            .lock()
            .unwrap()
            .calls
            .push((call, path.display().to_string()));
        Ok(())
    }

    fn read_at(
        &self,
        below: &dyn Vfs,
        file: &File,
        buffer: &mut [u8],
        offset: u64,
    ) -> io::Result<usize> {
        let read = below.read_at(file, buffer, offset)?;
        self.seen.lock().unwrap().log_bytes_read +=
            if file.path.to_string_lossy().contains("/rows/") {
                read
            } else {
                0
            };
        Ok(read)
    }

    fn append(&self, below: &dyn Vfs, file: &File, bytes: &[u8]) -> io::Result<usize> {
        self.seen.lock().unwrap().bytes_written += bytes.len();
        below.append(file, bytes)
    }

    fn now_ms(&self, below: &dyn Vfs) -> i64 {
        below.now_ms() + self.ahead_ms.load(Ordering::Relaxed)
    }
}

impl Meter {
    fn store(&self, mount: &Mount) -> Store {
        Store::on(
            Disk::over(self.clone().over(mount.new_process())),
            "/store".into(),
        )
        .committing_every(usize::MAX)
    }

    fn during<T>(&self, act: impl FnOnce() -> crate::Result<T>) -> Seen {
        *self.seen.lock().unwrap() = Seen::default();
        act().unwrap();
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

fn requests(count: u32) -> Vec<String> {
    (0..count)
        .map(|id| request("s", &id.to_string(), 1))
        .collect()
}

fn filled(records: Vec<String>) -> (Meter, Mount, Store) {
    let (meter, mount) = (Meter::default(), Mount::simulated(Image::default()));
    let store = meter.store(&mount);
    store.apply(&Batch::from_lines(records)).unwrap();
    (meter, mount, store)
}

fn update(store: &Store, record: String) -> crate::Result<()> {
    store.apply(&Batch::from_lines([record])).map(drop)
}

const ROW_BYTES: usize = r#"{"sessionId":"s","requestId":"7","n":1}"#.len();

#[test]
fn a_warm_update_reads_only_the_line_that_it_changes() {
    let [small, large] = [200, 2000].map(|rows| {
        let (meter, _, store) = filled(requests(rows));
        meter.during(|| update(&store, request("s", "7", 2)))
    });
    assert_eq!(
        (small.log_bytes_read, large.log_bytes_read),
        (ROW_BYTES, ROW_BYTES)
    );
    assert_eq!(small.calls, large.calls);
}

#[test]
fn a_new_link_reads_no_other_commit() {
    let commit = |n: u32| {
        let links = format!(r#"[{{"url":"{n}","checkedAt":""}}]"#);
        record(
            "commit",
            "s",
            &format!(r#""sha":"{n}","repository":"r","worktree":"w","pullRequests":{links}"#),
        )
    };
    let (meter, _, store) = filled((0..50).map(commit).collect());
    assert_eq!(
        meter.during(|| update(&store, commit(50))).log_bytes_read,
        0
    );
    assert_eq!(
        store.list().unwrap()[0].json.matches("checkedAt").count(),
        51
    );
}

#[test]
fn after_another_writer_only_its_lines_are_scanned() {
    let (meter, mount, store) = filled(requests(2000));
    assert!(
        meter
            .during(|| update(&meter.store(&mount), request("s", "8", 2)))
            .log_bytes_read
            > 2000 * ROW_BYTES
    );
    assert!(
        meter
            .during(|| update(&store, request("s", "7", 2)))
            .log_bytes_read
            < 3 * ROW_BYTES
    );
}

/// An open handle once took a work for durable although another program, which never syncs, had committed to it since.
/// Its next manifest counted that program's rows, and a power cut then left the whole work unreadable.
#[test]
fn after_another_writer_its_log_is_synced_before_our_next_commit() {
    let (meter, mount, store) = filled(requests(2));
    let syncs_the_requests = |n: u32| {
        let plan = record("plan", "s", &format!(r#""path":"p","n":{n}"#));
        let calls = meter.during(|| update(&store, plan)).calls;
        calls
            .iter()
            .any(|(call, path)| *call == Call::Sync && path.contains("/requests."))
    };
    assert!(!syncs_the_requests(1));
    update(&Meter::default().store(&mount), request("s", "0", 2)).unwrap();
    assert!(syncs_the_requests(2));
    assert!(!syncs_the_requests(3));
}

#[test]
fn the_cache_evicts_the_least_recently_used_work() {
    let (meter, _, store) = filled(requests(100));
    let store = store.caching(150);
    store
        .apply(&Batch::from_lines(
            requests(100)
                .iter()
                .map(|line| line.replace(WORK, OTHER_WORK)),
        ))
        .unwrap();
    let read = |work| {
        meter
            .during(|| update(&store, request("s", "7", 2).replace(WORK, work)))
            .log_bytes_read
    };
    assert_eq!(read(OTHER_WORK), ROW_BYTES);
    assert!(read(WORK) > 100 * ROW_BYTES);
}

#[test]
fn listing_opens_no_row_log_and_no_journal() {
    let (meter, mount, _) = filled(requests(20));
    let calls = meter.during(|| meter.store(&mount).list()).calls;
    let opened: Vec<_> = calls
        .into_iter()
        .filter(|(call, _)| *call == Call::Open)
        .map(|(_, path)| path)
        .collect();
    assert_eq!(
        opened,
        ["work.json", "cost-totals.json"].map(|name| format!("/store/work/{WORK}/{name}"))
    );
}

#[test]
fn a_recovery_with_nothing_new_opens_no_row_log_and_no_journal() {
    let (meter, _, store) = filled(requests(20));
    meter.ahead_ms.store(10_000, Ordering::Relaxed);
    let opens_lines = || {
        let calls = meter.during(|| store.recover()).calls;
        calls
            .iter()
            .any(|(call, path)| *call == Call::Open && path.ends_with(".jsonl"))
    };
    assert!(opens_lines());
    assert!(!opens_lines());
}

#[test]
fn growing_a_work_writes_each_record_about_twice() {
    let (meter, _, store) = filled(Vec::new());
    let line = |id| {
        record(
            "request",
            "s",
            &format!(r#""requestId":"{id}","pad":"{}""#, "x".repeat(1700)),
        )
    };
    let written = meter
        .during(|| (0..200).try_for_each(|id| update(&store, line(id))))
        .bytes_written;
    assert!(written < 200 * 4000, "{written}");
}

#[test]
fn the_cost_report_is_due_again_after_five_minutes() {
    let (meter, _, store) = filled(requests(1));
    let reports_at = |seconds: i64| {
        meter.ahead_ms.store(seconds * 1000, Ordering::Relaxed);
        store.publish_costs(WORK, "{}", "{}").unwrap().report
    };
    assert_eq!(
        [0, 299, 300, 599, 601].map(reports_at),
        [true, false, true, false, true]
    );
}
