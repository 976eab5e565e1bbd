//! The inside of a soak's process: it takes orders on standard input, and says how far it has got.

use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::workloads::{Handle, WORKLOADS, Workload, Write};
use crate::Batch;
use crate::store::disk::{Disk, KernelLock, RealVfs, Sharing, Vfs};
use crate::verify::plants::Plant;
use crashgate_vfs::Layer;

/// Acknowledges a write after a part of it, in any layout.
const DROP_LAST_ROW: &str = "drop-last-row";
/// The others are the gate's, and do not reach into SQLite.
pub(crate) const PLANTS: [&str; 3] = [DROP_LAST_ROW, "rewrite-in-place", "no-lock"];
/// Longer than any lease of a killed process lasts.
pub(super) const PATIENCE: Duration = Duration::from_secs(180);

/// The first line of a worker's input.
#[derive(Serialize, Deserialize)]
pub(super) struct Brief {
    pub layout: String,
    pub root: PathBuf,
    pub plant: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Order {
    Write(Write),
    /// The number chooses among a layout's kinds of maintenance.
    Maintain(u64),
    Read,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// It waits for nobody now, so a kill would strike real work.
    Working,
    /// The operation has returned. Printing what it read is not work.
    Returned,
    /// The order is acknowledged, with the rows that it read.
    Done(Vec<String>),
    Failed(String),
}

fn say(reply: &Reply) -> io::Result<()> {
    io::stdout().write_all((serde_json::to_string(reply)? + "\n").as_bytes())
}

/// Tells when the process has got a kernel lock.
struct Announce;

impl Layer for Announce {
    fn lock(
        &self,
        below: &dyn Vfs,
        dir: &Path,
        sharing: Sharing,
        patience: Duration,
    ) -> io::Result<Option<KernelLock>> {
        let lock = below.lock(dir, sharing, patience)?;
        say(&Reply::Working).map(|()| lock)
    }
}

/// The hidden `soak-worker` command. It ends with its input, so it cannot outlive the soak.
pub(crate) fn work() -> io::Result<()> {
    let mut lines = io::stdin().lines();
    let Brief {
        layout,
        root,
        plant,
    } = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    let workload = WORKLOADS
        .into_iter()
        .find(|it| it.layout() == layout)
        .ok_or(io::ErrorKind::InvalidInput)?;
    let planted = Plant::of_the_disk()
        .into_iter()
        .filter(|it| Some(&it.name) == plant.as_ref());
    let vfs = planted.fold(Arc::new(RealVfs) as Arc<dyn Vfs>, |vfs, plant| {
        plant.wrap(vfs)
    });
    let mut disk = Disk::over(Announce.over(vfs));
    disk.patience = PATIENCE;
    let mut handle = workload.open(disk, &root);
    for line in lines {
        let order = serde_json::from_str(&line?)?;
        if !workload.takes_a_kernel_lock(order) {
            say(&Reply::Working)?;
        }
        let result = obey(
            workload,
            &mut *handle,
            order,
            plant.as_deref() == Some(DROP_LAST_ROW),
        );
        say(&Reply::Returned)?;
        say(&result.map_or_else(|error| Reply::Failed(error.to_string()), Reply::Done))?;
    }
    Ok(())
}

fn obey(
    workload: &dyn Workload,
    handle: &mut dyn Handle,
    order: Order,
    drops_last_row: bool,
) -> crate::Result<Vec<String>> {
    match order {
        Order::Write(write) => {
            let mut rows = workload.rows(write);
            rows.truncate(rows.len() - usize::from(drops_last_row));
            handle
                .write(&Batch::from_lines(rows.into_iter().map(|row| row.sent)))
                .map(|()| Vec::new())
        }
        Order::Maintain(number) => handle.maintain(number).map(|()| Vec::new()),
        Order::Read => handle.read(),
    }
}
