//! Taking a lease while others hold it, change it or break it.

use std::io::ErrorKind;
use std::time::Duration;

use crate::store::disk::{Disk, Lock, RealVfs, Vfs};
use crate::store::lease::LeaseKind;
use crate::store::probe::Probe;
use crate::{Error, Result};
use crashgate_vfs::Call;

const LIVE: &str = r#"{"pid":7,"host":"elsewhere"}"#;

fn lock(probe: &Probe, patience_ms: u64) -> Result<Lock> {
    let disk = Disk {
        patience: Duration::from_millis(patience_ms),
        ..probe.disk()
    };
    disk.lock(&probe.path(""), &probe.path("lease"), LeaseKind::Queue)
}

fn with_stale_lease() -> Probe {
    let probe = Probe::new();
    probe.put("lease", LIVE);
    probe.set_modified("lease", 0);
    probe
}

#[test]
fn a_live_holder_is_waited_for_until_patience_ends() {
    let probe = Probe::new();
    probe.put("lease", LIVE);
    let started_ms = probe.clock_ms();
    assert!(matches!(lock(&probe, 100), Err(Error::Busy { .. })));
    assert_eq!(probe.clock_ms() - started_ms, 100);
}

#[test]
fn a_stale_lease_is_broken_without_a_wait() {
    let probe = with_stale_lease();
    let started_ms = probe.clock_ms();
    lock(&probe, 0).unwrap();
    assert_eq!(probe.clock_ms(), started_ms);
}

#[test]
fn a_takeover_is_abandoned_after_a_minute() {
    for (age_ms, waited_ms) in [(60_000, 25), (60_001, 0)] {
        let probe = with_stale_lease();
        let started_ms = probe.clock_ms();
        RealVfs
            .create_dir(&probe.path("lease.takeover"), 0o700)
            .unwrap();
        probe.set_modified("lease.takeover", started_ms - age_ms);
        lock(&probe, 0).unwrap();
        assert_eq!(probe.clock_ms() - started_ms, waited_ms);
    }
}

#[test]
fn an_endless_takeover_ends_the_wait_two_minutes_after_patience() {
    let probe = with_stale_lease();
    let started_ms = probe.clock_ms();
    RealVfs
        .create_dir(&probe.path("lease.takeover"), 0o700)
        .unwrap();
    probe.on(Call::Inspect, "takeover", |probe| {
        probe.set_modified("lease.takeover", probe.clock_ms());
        Ok(())
    });
    assert!(matches!(lock(&probe, 100), Err(Error::Busy { .. })));
    assert_eq!(probe.clock_ms() - started_ms, 120_125);
}

#[test]
fn a_lease_that_was_taken_anew_meanwhile_is_not_broken() {
    let probe = with_stale_lease();
    probe.once(Call::Create, "takeover", |probe| {
        probe.put("lease", LIVE);
        Ok(())
    });
    assert!(lock(&probe, 0).is_err());
    assert_eq!(probe.text("lease"), LIVE);
}

#[test]
fn a_lease_that_is_still_being_written_is_not_broken() {
    let probe = Probe::new();
    probe.put("lease", "{");
    probe.on(Call::Open, "lease", |probe| {
        probe.set_modified("lease", probe.clock_ms());
        Ok(())
    });
    assert!(lock(&probe, 0).is_err());
}

#[test]
fn a_lease_that_shrinks_is_read_again_and_other_errors_are_reported() {
    for (call, ending, kind, succeeds) in [
        (Call::Read, "lease", ErrorKind::UnexpectedEof, true),
        (Call::Read, "lease", ErrorKind::Other, false),
        (Call::Create, "lease", ErrorKind::StorageFull, false),
        (Call::Create, "takeover", ErrorKind::StorageFull, false),
    ] {
        let probe = with_stale_lease();
        probe.once(call, ending, move |_| Err(kind.into()));
        assert_eq!(lock(&probe, 0).is_ok(), succeeds, "{call:?} {ending}");
    }
}

#[test]
fn a_touched_lease_file_is_still_ours_and_is_renewed_without_a_write() {
    let probe = Probe::new();
    let lock = lock(&probe, 0).unwrap();
    let content = probe.text("lease");
    probe.set_modified("lease", 0);
    probe.wait(30_000);
    lock.confirm().unwrap();
    assert_eq!(
        (
            probe.text("lease"),
            probe.count(Call::SetAttributes, "lease")
        ),
        (content, 1)
    );
}
