//! Another program's way of locking a store: it takes the lease, and knows of nothing else.

use std::path::Path;

use crashgate_vfs::{Layer, Open, Vfs};

use crate::layout::Lease;
use crate::sim::FOREIGN_PID;

/// Gives a process the one id that the simulated machine takes for alive.
pub(super) struct Foreigner;

impl Layer for Foreigner {
    fn pid(&self, _: &dyn Vfs) -> u32 {
        FOREIGN_PID
    }
}

/// Runs `write` under the lease. `None` if the lease was not free.
pub(super) fn with_lease<T>(
    vfs: &dyn Vfs,
    root: &Path,
    lease: &Lease,
    write: impl FnOnce() -> T,
) -> Option<T> {
    let path = root.join(&lease.path);
    let folder = path.parent().expect("it was joined to a folder");
    assert!(
        vfs.stat(folder).is_ok(),
        "a race with a foreign writer starts from an existing store"
    );
    match &lease.content {
        Some(content) => {
            let file = vfs.open(&path, Open::Create { mode: 0o600 }).ok()?;
            let filled = vfs.append(&file, content.as_bytes());
            filled.expect("no fault is injected into a race");
        }
        None => vfs.create_dir(&path, 0o700).ok()?,
    }
    let result = write();
    // A store with a bug may have taken the lease away. The outcome of the race will show that.
    _ = match lease.content {
        Some(_) => vfs.remove_file(&path),
        None => vfs.remove_dir(&path),
    };
    Some(result)
}
