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
    take(vfs, &path, lease.content.as_deref())?;
    let result = write();
    release(vfs, &path, lease.content.is_none());
    Some(result)
}

/// Makes a file with `content`, or else a directory. `None` if the lease was not free.
pub(super) fn take(vfs: &dyn Vfs, path: &Path, content: Option<&str>) -> Option<()> {
    let Some(content) = content else {
        return vfs.create_dir(path, 0o700).ok();
    };
    let file = vfs.open(path, Open::Create { mode: 0o600 }).ok()?;
    let filled = vfs.append(&file, content.as_bytes());
    filled.expect("no fault is injected into a race");
    Some(())
}

/// A store with a bug may have taken the lease away already. The outcome will show that.
pub(super) fn release(vfs: &dyn Vfs, path: &Path, is_directory: bool) {
    _ = if is_directory {
        vfs.remove_dir(path)
    } else {
        vfs.remove_file(path)
    };
}
