//! The original projects' leases: what each looks like, and when it is stale.

use jiff::Timestamp;

use super::{Stat, Vfs};
use crate::store::json::{Json, Object, Text, as_text};

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseKind {
    /// A file naming a pid and a host, kept fresh by its modification time.
    Queue,
    /// A file naming a pid and a time, which is what ages.
    Ledger,
    /// An empty directory, kept fresh by its modification time.
    Rows,
}

/// What a waiter makes of someone else's lease.
pub(super) enum Holder {
    Gone,
    /// The file is not JSON: its writer is about to fill it, or crashed before it could.
    Unreadable,
    Live {
        pid: Option<i64>,
    },
}

impl LeaseKind {
    pub(super) fn renew_after_ms(self) -> i64 {
        if self == LeaseKind::Rows {
            2 * SECOND_MS
        } else {
            30 * SECOND_MS
        }
    }

    /// The mode and content of our lease file. `None` if the lease is a directory.
    pub(super) fn file(self, vfs: &dyn Vfs) -> Option<(u32, String)> {
        let (pid, host) = (vfs.pid(), Json::String(Text::new(&vfs.host())));
        let now = iso_time(vfs.now_ms());
        match self {
            LeaseKind::Queue => Some((
                0o666,
                format!(
                    "{{\n  \"pid\": {pid},\n  \"host\": {host},\n  \"startedAt\": \"{now}\",\n  \"crashgate\": true\n}}\n"
                ),
            )),
            LeaseKind::Ledger => Some((
                0o600,
                format!(r#"{{"pid":{pid},"created_at":"{now}","host":{host},"crashgate":true}}"#),
            )),
            LeaseKind::Rows => None,
        }
    }

    /// Judges a lease. The caller holds the kernel lock, so no process of ours on this host can.
    pub(super) fn holder(self, vfs: &dyn Vfs, stat: &Stat, content: &[u8]) -> Holder {
        let now = vfs.now_ms();
        let untouched_ms = now.saturating_sub(stat.modified_ms());
        if self == LeaseKind::Rows {
            return if untouched_ms > 5 * SECOND_MS {
                Holder::Gone
            } else {
                Holder::Live { pid: None }
            };
        }
        let Some(lease) = as_text(content)
            .ok()
            .and_then(|text| Object::parse(text).ok())
        else {
            return Holder::Unreadable;
        };
        let pid = lease.get("pid").and_then(Json::as_integer);
        let this_host = lease.get("host").and_then(Json::as_text) == Some(&Text::new(&vfs.host()));
        let created = lease
            .get("created_at")
            .and_then(Json::as_str)
            .and_then(|at| at.parse::<Timestamp>().ok());
        let stale = match (self, pid, created) {
            _ if this_host && lease.get("crashgate") == Some(&Json::Bool(true)) => true,
            (LeaseKind::Ledger, Some(pid), Some(created)) => {
                // The original names no host. Ours does, and a pid from another host means nothing here.
                let pid_is_local = this_host || lease.get("host").is_none();
                now - created.as_millisecond() > 10 * MINUTE_MS
                    || (pid_is_local && !vfs.is_alive(pid))
            }
            (LeaseKind::Ledger, ..) => untouched_ms > 10 * MINUTE_MS,
            _ => {
                untouched_ms > 30 * MINUTE_MS
                    || (this_host && pid.is_some_and(|pid| !vfs.is_alive(pid)))
            }
        };
        if stale {
            Holder::Gone
        } else {
            Holder::Live { pid }
        }
    }
}

/// A time as JavaScript's `toISOString` prints it.
pub(crate) fn iso_time(epoch_ms: i64) -> String {
    format!(
        "{:.3}",
        Timestamp::from_millisecond(epoch_ms).unwrap_or_default()
    )
}
