//! Each call of the real disk does what the simulated one is taken to do.
#![allow(clippy::disallowed_methods)]

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::store::disk::{Action, Kind, Open, RealVfs, Sharing, Step, Vfs};
use crate::store::probe::Probe;

#[test]
fn a_stat_gives_kind_size_mode_and_time() {
    let probe = Probe::new();
    probe.put("file", "12345");
    let file = RealVfs.open(&probe.path("file"), Open::Append).unwrap();
    RealVfs.truncate(&file, 3).unwrap();
    RealVfs.set_mode(&file, 0o1640).unwrap();
    probe.set_modified("file", 5_007);
    let stat = RealVfs.stat_file(&file).unwrap();
    assert_eq!((stat.kind, stat.len, stat.mode), (Kind::File, 3, 0o1640));
    assert_eq!(
        (stat.modified_ns, stat.modified_ms()),
        (5_007_000_000, 5_007)
    );

    RealVfs.touch(&file.path).unwrap();
    assert!(RealVfs.stat(&file.path).unwrap().modified_ms() > 5_007);
    let kind = |path: &Path| RealVfs.stat(path).unwrap().kind;
    assert_eq!(
        [kind(&probe.path("")), kind("/dev/null".as_ref())],
        [Kind::Directory, Kind::Other]
    );
}

#[test]
fn only_a_missing_path_or_a_plain_file_is_no_link() {
    let probe = Probe::new();
    probe.put("file", "");
    let link = |name| {
        RealVfs
            .read_link(&probe.path(name))
            .map_err(|error| error.kind())
    };
    assert_eq!(
        ["file", "missing", "file/below"].map(link),
        [Ok(None), Ok(None), Err(ErrorKind::NotADirectory)]
    );
    assert!(RealVfs.sync_dir(&probe.path("missing")).is_err());
}

#[test]
fn readers_share_a_lock_and_a_writer_waits_out_its_patience() {
    let probe = Probe::new();
    let patience = Duration::from_millis(20);
    let lock = |sharing| RealVfs.lock(&probe.path(""), sharing, patience).unwrap();
    let readers = [lock(Sharing::Shared), lock(Sharing::Shared)];
    let started = Instant::now();
    assert!(readers.iter().all(Option::is_some) && lock(Sharing::Exclusive).is_none());
    assert!(started.elapsed() >= patience);
}

#[test]
fn the_clock_and_the_process_are_the_system_s() {
    let system_ms = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_millis() as i64
    };
    let before_ms = system_ms();
    RealVfs.sleep(Duration::from_millis(5));
    assert!((before_ms + 5..=system_ms()).contains(&RealVfs.now_ms()));

    assert_eq!(RealVfs.pid(), std::process::id());
    assert!(RealVfs.is_alive(RealVfs.pid().into()));
    assert!(
        ![0, -1, i32::MAX.into(), i64::MAX]
            .into_iter()
            .any(|pid| RealVfs.is_alive(pid))
    );
    if let Ok(host) = fs::read_to_string("/proc/sys/kernel/hostname") {
        assert_eq!(RealVfs.host(), host.trim_end());
    }
}

#[test]
fn no_failpoint_is_armed() {
    assert!(!RealVfs.step(Step {
        site: "queue.compact",
        action: Action::Begin
    }));
}
