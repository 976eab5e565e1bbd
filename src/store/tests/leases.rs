//! The leases' rules and the failure paths of a replacement, on a simulated disk with a virtual clock.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crash_replay::{Image, SimDisk};

use crate::Result;
use crate::store::disk::{Disk, Lock, Vfs};
use crate::store::lease::LeaseKind;
use crate::store::time::iso_time;
use crashgate_gate::sim::{DEAD_PID, FOREIGN_PID, HOST, Machine};
use crashgate_vfs::Layer;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const LEASE: &str = "/s/lease";

struct World(Arc<Machine>);

impl World {
    fn new() -> World {
        World(Machine::new(SimDisk::unrecorded(Image::from_files([(
            "s/data", "old",
        )]))))
    }

    fn disk(&self) -> Disk {
        Disk {
            patience: Duration::ZERO,
            ..Disk::over(self.0.new_process())
        }
    }

    fn now_ms(&self) -> i64 {
        self.0.disk().now_ms()
    }

    fn wait(&self, ms: i64) {
        let now = self.now_ms();
        self.0.disk().set_clock(now + ms);
    }

    fn lock(&self, kind: LeaseKind) -> Result<Lock> {
        self.disk().lock(Path::new("/s"), Path::new(LEASE), kind)
    }

    fn put_lease(&self, content: &str) {
        let disk = self.disk();
        disk.write(
            &disk.create(Path::new(LEASE), 0o600).unwrap(),
            content.as_bytes(),
        )
        .unwrap();
    }

    fn lease(&self) -> serde_json::Value {
        serde_json::from_slice(&self.disk().read(Path::new(LEASE)).unwrap().unwrap()).unwrap()
    }

    fn names(&self) -> Vec<String> {
        self.disk().list(Path::new("/s")).unwrap()
    }
}

/// Whether a lease of this content and age is broken at once.
fn is_broken(
    kind: LeaseKind,
    content: impl FnOnce(&str) -> serde_json::Value,
    age_ms: i64,
) -> bool {
    let world = World::new();
    world.put_lease(&content(&iso_time(world.now_ms())).to_string());
    world.wait(age_ms);
    world.lock(kind).is_ok()
}

#[test]
fn a_queue_lease_is_stale_when_old_or_when_its_local_holder_is_dead() {
    let broken = |pid: u32, host: &str, ours: bool, age_ms| {
        is_broken(
            LeaseKind::Queue,
            |_| serde_json::json!({"pid": pid, "host": host, "crashgate": ours}),
            age_ms,
        )
    };
    assert!(
        !broken(FOREIGN_PID, &HOST, false, 30 * MINUTE_MS)
            && broken(FOREIGN_PID, &HOST, false, 30 * MINUTE_MS + 1)
    );
    assert!(broken(DEAD_PID, &HOST, false, 0) && !broken(DEAD_PID, "elsewhere", false, 0));
    assert!(broken(FOREIGN_PID, &HOST, true, 0) && !broken(FOREIGN_PID, "elsewhere", true, 0));
}

#[test]
fn a_ledger_lease_is_stale_after_ten_minutes_or_when_its_holder_is_dead() {
    let broken = |pid: u32, age_ms| {
        is_broken(
            LeaseKind::Ledger,
            |now| serde_json::json!({"pid": pid, "created_at": now}),
            age_ms,
        )
    };
    assert!(
        !broken(FOREIGN_PID, 10 * MINUTE_MS - 2)
            && broken(FOREIGN_PID, 10 * MINUTE_MS - 1)
            && broken(DEAD_PID, 0)
    );
    let timeless = |age_ms| {
        is_broken(
            LeaseKind::Ledger,
            |_| serde_json::json!({"pid": DEAD_PID}),
            age_ms,
        )
    };
    assert!(!timeless(10 * MINUTE_MS) && timeless(10 * MINUTE_MS + 1));
    assert!(!is_broken(
        LeaseKind::Ledger,
        |now| serde_json::json!({"pid": DEAD_PID, "created_at": now, "host": "elsewhere"}),
        0
    ));
}

#[test]
fn a_rows_lease_is_stale_after_five_seconds() {
    for (age_ms, broken) in [(5 * SECOND_MS, false), (5 * SECOND_MS + 1, true)] {
        let world = World::new();
        world.0.disk().mkdir(LEASE).unwrap();
        world.wait(age_ms);
        assert_eq!(world.lock(LeaseKind::Rows).is_ok(), broken);
    }
}

#[test]
fn an_unreadable_lease_is_broken_once_it_is_two_seconds_old() {
    for (age_ms, waits) in [
        (2 * SECOND_MS - 1, true),
        (2 * SECOND_MS, false),
        (-60 * MINUTE_MS, true),
    ] {
        let world = World::new();
        world.put_lease("{\"pid\":");
        world.wait(age_ms);
        let started = world.now_ms();
        world.lock(LeaseKind::Queue).unwrap();
        assert_eq!(world.now_ms() - started > SECOND_MS, waits, "{age_ms}");
    }
}

#[test]
fn an_abandoned_takeover_is_waited_out() {
    let world = World::new();
    world.put_lease(&serde_json::json!({"pid": DEAD_PID, "host": *HOST}).to_string());
    world.0.disk().mkdir("/s/lease.takeover").unwrap();
    let started = world.now_ms();
    drop(world.lock(LeaseKind::Queue).unwrap());
    assert!((MINUTE_MS..MINUTE_MS + 10 * SECOND_MS).contains(&(world.now_ms() - started)));
    assert_eq!(world.names(), ["data"]);
}

#[test]
fn a_long_holder_renews_its_lease_as_the_original_expects() {
    for (kind, due_ms) in [
        (LeaseKind::Queue, 30 * SECOND_MS),
        (LeaseKind::Ledger, 30 * SECOND_MS),
        (LeaseKind::Rows, 2 * SECOND_MS),
    ] {
        let world = World::new();
        let lock = world.lock(kind).unwrap();
        let modified = || {
            world
                .disk()
                .stat(Path::new(LEASE))
                .unwrap()
                .unwrap()
                .modified_ms()
        };
        let taken = modified();
        world.wait(due_ms - 1);
        lock.confirm().unwrap();
        assert_eq!(modified(), taken);
        world.wait(1);
        lock.confirm().unwrap();
        assert_eq!(modified(), world.now_ms());
        if kind == LeaseKind::Ledger {
            assert_eq!(world.lease()["created_at"], iso_time(taken + due_ms));
        }
    }
}

#[test]
fn a_stolen_lease_stops_the_commit_and_is_left_to_its_new_holder() {
    let world = World::new();
    let lock = world.lock(LeaseKind::Queue).unwrap();
    assert_eq!(world.lease()["crashgate"], true);
    world.0.disk().unlink(LEASE).unwrap();
    world.put_lease("{}");
    let error = world
        .disk()
        .replace(Path::new("/s/data"), b"new", 0o600, &lock, "test")
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot use /s/lease: another process took the lease over"
    );
    drop(lock);
    assert_eq!(world.names(), ["data", "lease"]);
    assert_eq!(
        world.disk().read(Path::new("/s/data")).unwrap().unwrap(),
        b"old"
    );
}

#[test]
fn a_rows_lease_that_someone_else_touched_is_lost() {
    let world = World::new();
    let lock = world.lock(LeaseKind::Rows).unwrap();
    world.0.new_process().touch(Path::new(LEASE)).unwrap();
    assert!(lock.confirm().is_err());
}

#[test]
fn a_failed_rename_leaves_the_original_and_names_path_and_cause() {
    struct NoRename;
    impl Layer for NoRename {
        fn rename(&self, _: &dyn Vfs, _: &Path, _: &Path) -> io::Result<()> {
            Err(io::ErrorKind::StorageFull.into())
        }
    }
    let world = World::new();
    let (disk, lock) = (
        Disk::over(NoRename.over(world.0.new_process())),
        world.lock(LeaseKind::Queue).unwrap(),
    );
    let error = disk
        .replace(Path::new("/s/data"), b"new", 0o600, &lock, "test")
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot replace /s/data: no storage space"
    );
    assert_eq!(world.names(), ["data", "lease"]);
    assert_eq!(disk.read(Path::new("/s/data")).unwrap().unwrap(), b"old");
}
