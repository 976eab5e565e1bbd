//! The leases' rules and the failure paths of a replacement, on a simulated disk with a virtual clock.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crash_replay::{Image, SimDisk};

use crate::Result;
use crate::store::disk::{Disk, Lock, Open, Vfs};
use crate::store::lease::LeaseKind;
use crate::store::probe::Probe;
use crate::store::time::iso_time;
use crashgate_gate::sim::{DEAD_PID, FOREIGN_PID, HOST, Machine};
use crashgate_vfs::{Call, Layer, Rename};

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
        fn rename_with(&self, _: &dyn Vfs, _: &Path, _: &Path, _: Rename) -> io::Result<()> {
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

#[test]
fn a_lease_that_is_dated_ahead_is_stale_once_it_has_been_watched_for_long_enough() {
    for (kind, stale_ms) in [
        (LeaseKind::Rows, 5 * SECOND_MS),
        (LeaseKind::Ledger, 10 * MINUTE_MS),
        (LeaseKind::Queue, 30 * MINUTE_MS),
    ] {
        let world = World::new();
        let claim = serde_json::json!({"pid": FOREIGN_PID, "created_at": iso_time(world.now_ms())});
        match kind {
            LeaseKind::Rows => _ = world.0.disk().mkdir(LEASE).unwrap(),
            _ => world.put_lease(&claim.to_string()),
        }
        world.wait(-600 * MINUTE_MS);
        let started = world.now_ms();
        let patient = Disk {
            patience: Duration::from_secs(3600),
            ..world.disk()
        };
        patient
            .lock(Path::new("/s"), Path::new(LEASE), kind)
            .unwrap();
        let waited_ms = world.now_ms() - started;
        assert!(
            (stale_ms..stale_ms + 10 * SECOND_MS).contains(&waited_ms),
            "{kind:?}"
        );
    }
}

#[test]
fn a_holder_renews_its_lease_when_the_clock_steps_back() {
    let world = World::new();
    let lock = world.lock(LeaseKind::Rows).unwrap();
    world.wait(-MINUTE_MS);
    lock.keep_alive().unwrap();
    let lease = world.disk().stat(Path::new(LEASE)).unwrap().unwrap();
    assert!(lease.modified_ms() <= world.now_ms());
}

/// A real folder, our lock on it, and another program that takes the lease and does `work` just before our `call`.
fn paused_before(call: Call, work: fn(&Probe)) -> (Probe, Lock) {
    let probe = Probe::new();
    let lock = probe
        .disk()
        .lock(&probe.path(""), &probe.path("lease"), LeaseKind::Queue);
    probe.once(call, "", move |probe| {
        probe.put("lease", "{}");
        work(probe);
        Ok(())
    });
    (probe, lock.unwrap())
}

#[expect(clippy::disallowed_methods, reason = "it stands for another program")]
fn append_theirs(probe: &Probe) {
    let file = std::fs::File::options()
        .append(true)
        .open(probe.path("data"));
    io::Write::write_all(&mut file.unwrap(), b" theirs").unwrap();
}

#[test]
fn a_holder_that_is_paused_past_its_lease_destroys_no_other_writer_s_work() {
    type Write = fn(&Disk, &Path, &Lock) -> Result<()>;
    let replace: Write = |disk, path, lock| disk.replace(path, b"ours", 0o600, lock, "test");
    let retire: Write = |disk, path, lock| disk.retire(path, lock, "test");
    let put_theirs: fn(&Probe) = |probe| probe.put("data", "theirs");
    for (exists, ours, theirs, kept) in [
        (true, replace, put_theirs, "theirs"),
        (true, replace, append_theirs, "old theirs"),
        (false, replace, put_theirs, "theirs"),
        (true, retire, put_theirs, "theirs"),
        (true, retire, append_theirs, "old theirs"),
    ] {
        let (probe, lock) = paused_before(Call::Rename, theirs);
        if exists {
            probe.put("data", "old");
        }
        let error = ours(&probe.disk(), &probe.path("data"), &lock).unwrap_err();
        assert!(
            error.to_string().ends_with("took the lease over"),
            "{error}"
        );
        assert_eq!(probe.text("data"), kept);
        assert_eq!(
            probe.disk().list(&probe.path("")).unwrap(),
            ["data", "lease"]
        );
    }
}

#[test]
fn an_append_to_a_file_that_another_writer_has_replaced_is_not_acknowledged() {
    let (probe, lock) = paused_before(Call::Write, |probe| probe.put("data", "compacted"));
    probe.put("data", "old");
    let disk = probe.disk();
    let (file, _) = disk
        .open(&probe.path("data"), Open::Append)
        .unwrap()
        .unwrap();
    assert!(disk.extend(&file, 3, b"ours", &lock, "test").is_err());
    assert_eq!(probe.text("data"), "compacted");
}

/// Another writer replaces the file just before our exchange, and appends to ours: either as soon as that is in
/// place, or as we undo the exchange. Returns the file, and the one that is kept aside.
fn after_a_second_write(is_eager: bool) -> [String; 2] {
    let probe = Probe::new();
    probe.put("data", "old");
    let disk = probe.disk();
    let lock = disk
        .lock(&probe.path(""), &probe.path("lease"), LeaseKind::Queue)
        .unwrap();
    probe.once(Call::Rename, "data", |probe| {
        probe.put("lease", "{}");
        probe.put("data", "theirs");
        Ok(())
    });
    struct SecondWrite(Probe, bool);
    impl Layer for SecondWrite {
        fn rename_with(
            &self,
            below: &dyn Vfs,
            from: &Path,
            to: &Path,
            how: Rename,
        ) -> io::Result<()> {
            let SecondWrite(probe, is_eager) = self;
            if probe.text("data") == "ours" {
                append_theirs(probe);
            }
            below.rename_with(from, to, how)?;
            if *is_eager {
                append_theirs(probe);
            }
            Ok(())
        }
    }
    let disk = Disk::over(SecondWrite(probe.clone(), is_eager).over(disk.vfs));
    let error = disk
        .replace(&probe.path("data"), b"ours", 0o600, &lock, "test")
        .unwrap_err();
    let aside = format!("data.displaced-{}", probe.clock_ms());
    assert!(error.to_string().ends_with(&aside), "{error}");
    [probe.text("data"), probe.text(&aside)]
}

#[test]
fn a_displaced_file_is_kept_aside_if_its_writer_has_built_on_ours() {
    assert_eq!(after_a_second_write(true), ["ours theirs", "theirs"]);
}

#[test]
fn what_is_written_as_an_exchange_is_undone_is_kept_aside() {
    assert_eq!(after_a_second_write(false), ["theirs", "ours theirs"]);
}
