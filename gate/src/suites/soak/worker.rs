//! The inside of a soak's process: it takes orders on standard input, and says how far it has got.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crashgate_vfs::{KernelLock, Layer, RealVfs, Sharing, Vfs};
use serde::{Deserialize, Serialize};

use super::load::Soak;
use crate::child::reply;
use crate::context::Context;
use crate::panics::catching;

/// Longer than any lease of a killed process lasts.
pub(super) const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Serialize, Deserialize)]
pub(super) enum Order<Op> {
    Apply(Op),
    Read,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// It waits for nobody now, so a kill would strike real work.
    Working,
    /// The operation has returned. Printing what it read is not work.
    Returned,
    /// The order is acknowledged, with the records that it read.
    Done(Vec<String>),
    Failed(String),
}

/// Tells when the process has got a kernel lock.
struct AnnounceLocks;

impl Layer for AnnounceLocks {
    fn lock(
        &self,
        below: &dyn Vfs,
        path: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        let lock = below.lock(path, sharing, patience)?;
        reply(&Reply::Working)?;
        Ok(lock)
    }
}

/// `details` is the store's folder. The process ends with its input, so it cannot outlive the soak.
pub(super) fn serve<L: Soak>(details: serde_json::Value, context: &Context) -> io::Result<()> {
    let root: PathBuf = serde_json::from_value(details)?;
    let mut env = context.env_on_real_files(Arc::new(RealVfs), &root);
    // Above any planted bug, which may skip the lock.
    env.vfs = AnnounceLocks.over(env.vfs);
    env.patience = Some(PATIENCE);
    let layout = L::for_soak();
    let mut store = layout.open(&env);
    for line in io::stdin().lines() {
        let order: Order<L::Op> = serde_json::from_str(&line?)?;
        let takes_a_lock = match order {
            Order::Apply(_) => L::LOCKS_TO_WRITE,
            Order::Read => L::LOCKS_TO_READ,
        };
        if !takes_a_lock {
            reply(&Reply::Working)?;
        }
        let result = catching(|| match &order {
            Order::Apply(op) => layout.apply(&mut store, op).map(|_| Vec::new()),
            Order::Read => layout.read_records(&mut store),
        });
        reply(&Reply::Returned)?;
        reply(&match result {
            Ok(records) => Reply::Done(records),
            Err(failure) => Reply::Failed(failure.message().into()),
        })?;
    }
    Ok(())
}
