//! The original projects' leases: what each looks like, and when it is stale.
//!
//! Every figure here is the original's own, since both programs must agree on who holds a store.

use jiff::Timestamp;

use super::disk::{Holder, Lease, LeaseFile, Vfs};
use super::json::{Json, Object, Text};
use super::time::iso_time;

const SECOND_MS: i64 = 1000;
const MINUTE_MS: i64 = 60 * SECOND_MS;
const QUEUE_STALE_MS: i64 = 30 * MINUTE_MS;
const LEDGER_STALE_MS: i64 = 10 * MINUTE_MS;
const ROWS_STALE_MS: i64 = 5 * SECOND_MS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseKind {
    /// A file naming a pid and a host, kept fresh by its modification time.
    Queue,
    /// A file naming a pid and a time, which is what ages.
    Ledger,
    /// An empty directory, kept fresh by its modification time.
    Rows,
}

impl Lease for LeaseKind {
    fn file(&self, vfs: &dyn Vfs) -> Option<LeaseFile> {
        let pid = vfs.pid();
        let host = Json::String(Text::new(&vfs.host()));
        let now = iso_time(vfs.now_ms());
        match self {
            LeaseKind::Queue => Some(LeaseFile {
                mode: 0o666,
                content: format!(
                    "{{\n  \"pid\": {pid},\n  \"host\": {host},\n  \"startedAt\": \"{now}\",\n  \"crashgate\": true\n}}\n"
                ),
                renews_by_rewriting: false,
            }),
            LeaseKind::Ledger => Some(LeaseFile {
                mode: 0o600,
                content: format!(
                    r#"{{"pid":{pid},"created_at":"{now}","host":{host},"crashgate":true}}"#
                ),
                renews_by_rewriting: true,
            }),
            LeaseKind::Rows => None,
        }
    }

    fn is_directory(&self) -> bool {
        *self == LeaseKind::Rows
    }

    fn renew_after_ms(&self) -> i64 {
        match self {
            LeaseKind::Queue | LeaseKind::Ledger => 30 * SECOND_MS,
            LeaseKind::Rows => 2 * SECOND_MS,
        }
    }

    fn takeover_suffix(&self) -> Option<&'static str> {
        (*self == LeaseKind::Queue).then_some(".takeover")
    }

    fn holder(&self, vfs: &dyn Vfs, untouched_ms: i64, content: &[u8]) -> Holder {
        let claim = Claim::parse(content, vfs);
        let is_stale = match (self, &claim) {
            (LeaseKind::Rows, _) => untouched_ms > ROWS_STALE_MS,
            (_, None) => return Holder::Unreadable,
            // We hold the kernel lock, so no other process of ours on this host can be a holder.
            (_, Some(claim)) if claim.is_crashgates && claim.is_from_this_host => true,
            (LeaseKind::Queue, Some(claim)) => claim.is_stale_for_a_queue(vfs, untouched_ms),
            (LeaseKind::Ledger, Some(claim)) => claim.is_stale_for_a_ledger(vfs, untouched_ms),
        };
        if is_stale {
            Holder::Gone
        } else {
            Holder::Live {
                pid: claim.and_then(|claim| claim.pid),
            }
        }
    }
}

/// What a lease file says of its holder.
struct Claim {
    pid: Option<i64>,
    created_at: Option<Timestamp>,
    names_a_host: bool,
    is_from_this_host: bool,
    is_crashgates: bool,
}

impl Claim {
    fn parse(content: &[u8], vfs: &dyn Vfs) -> Option<Claim> {
        let lease = Object::parse(str::from_utf8(content).ok()?).ok()?;
        let host = lease.get("host");
        Some(Claim {
            pid: lease.get("pid").and_then(Json::as_integer),
            created_at: lease.string("created_at").and_then(|at| at.parse().ok()),
            names_a_host: host.is_some(),
            is_from_this_host: host.and_then(Json::as_text) == Some(&Text::new(&vfs.host())),
            is_crashgates: lease.get("crashgate") == Some(&Json::Bool(true)),
        })
    }

    fn is_stale_for_a_queue(&self, vfs: &dyn Vfs, untouched_ms: i64) -> bool {
        let has_died = self.is_from_this_host && self.pid.is_some_and(|pid| !vfs.is_alive(pid));
        untouched_ms > QUEUE_STALE_MS || has_died
    }

    fn is_stale_for_a_ledger(&self, vfs: &dyn Vfs, untouched_ms: i64) -> bool {
        let Some((pid, created_at)) = self.pid.zip(self.created_at) else {
            return untouched_ms > LEDGER_STALE_MS;
        };
        // The original names no host. Ours does, and a pid from another host means nothing here.
        let pid_is_local = self.is_from_this_host || !self.names_a_host;
        let age_ms = vfs.now_ms() - created_at.as_millisecond();
        // A time that is still to come tells nothing of its age.
        let age_ms = if age_ms < 0 { untouched_ms } else { age_ms };
        age_ms > LEDGER_STALE_MS || (pid_is_local && !vfs.is_alive(pid))
    }
}
