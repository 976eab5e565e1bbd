//! The leases of the original projects, as their own processes write them.

use crashgate_gate::Lease;
use crashgate_gate::sim::{DEAD_PID, HOST};
use crashgate_vfs::Vfs;

use crate::store::lease::LeaseKind;
use crate::store::time::iso_time;

/// How the name of every lease ends.
pub(super) const SUFFIX: &str = ".lock";

/// The lease that the process of `vfs` would take now, if it were the original.
pub(super) fn foreign(kind: LeaseKind, path: String, vfs: &dyn Vfs) -> Lease {
    let content = content(kind, vfs.pid(), vfs.now_ms());
    Lease { path, content }
}

/// The lease file of a process that died long ago.
pub(super) fn of_a_dead_holder(kind: LeaseKind) -> String {
    content(kind, DEAD_PID, 0).expect("this kind of lease is a file")
}

/// `None` where the lease is a directory.
fn content(kind: LeaseKind, pid: u32, now_ms: i64) -> Option<String> {
    let host = serde_json::json!(*HOST);
    let now = iso_time(now_ms);
    match kind {
        LeaseKind::Queue => Some(format!(
            "{{\n  \"pid\": {pid},\n  \"host\": {host},\n  \"startedAt\": \"{now}\"\n}}\n"
        )),
        LeaseKind::Ledger => Some(format!(r#"{{"pid":{pid},"created_at":"{now}"}}"#)),
        LeaseKind::Rows => None,
    }
}
