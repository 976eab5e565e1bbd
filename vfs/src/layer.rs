//! Wrapping a [`Vfs`]. Faults, planted bugs, counting and scheduling are all layers, so none of them
//! needs a line in the store's code.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::{Attributes, File, KernelLock, Open, Rename, Sharing, Stat, Step, Vfs};

/// What a file call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Opens a file that exists.
    Open,
    /// Creates a file or directory.
    Create,
    /// Reads bytes.
    Read,
    /// Writes bytes.
    Write,
    /// Sets a file's length.
    Truncate,
    /// Syncs a file or directory.
    Sync,
    /// Reads attributes, or the target of a link.
    Inspect,
    /// Sets the mode, owner or modification time.
    SetAttributes,
    /// Lists a directory.
    List,
    /// Removes a file or directory.
    Remove,
    /// Renames.
    Rename,
    /// Takes a kernel lock.
    Lock,
}

struct Layered<L> {
    layer: L,
    below: Arc<dyn Vfs>,
}

/// Declares `Layer`, whose methods pass each call on, and makes a `Vfs` of any layer.
macro_rules! layer {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $([$call:expr, $path:expr])?;)*) => {
        /// Overrides some calls, and passes the others to the `Vfs` below.
        pub trait Layer: Send + Sync + Sized + 'static {
            /// Runs before every file call, overridden or not. An error fails the call.
            fn before(&self, _call: Call, _path: &Path) -> io::Result<()> {
                Ok(())
            }

            /// Sees the error of every file call that fails, and gives the one that its caller gets.
            fn failed(&self, _call: Call, _path: &Path, error: io::Error) -> io::Error {
                error
            }

            /// The `Vfs` that this layer makes of `below`.
            fn over(self, below: Arc<dyn Vfs>) -> Arc<dyn Vfs> {
                Arc::new(Layered { layer: self, below })
            }

            $(#[doc = concat!("Stands in for [`Vfs::", stringify!($name), "`].")]
            fn $name(&self, below: &dyn Vfs, $($argument: $type),*) -> $result {
                below.$name($($argument),*)
            })*
        }

        impl<L: Layer> Vfs for Layered<L> {
            $(fn $name(&self, $($argument: $type),*) -> $result {
                $(self.layer.before($call, $path)?;)?
                self.layer.$name(&*self.below, $($argument),*)
                    $(.map_err(|error| self.layer.failed($call, $path, error)))?
            })*
        }
    };
}

layer! {
    fn open(path: &Path, how: Open) -> io::Result<File>
        [if how.creates().is_some() { Call::Create } else { Call::Open }, path];
    fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> [Call::Read, &file.path];
    fn append(file: &File, bytes: &[u8]) -> io::Result<usize> [Call::Write, &file.path];
    fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> [Call::Write, &file.path];
    fn truncate(file: &File, len: u64) -> io::Result<()> [Call::Truncate, &file.path];
    fn sync_file(file: &File) -> io::Result<()> [Call::Sync, &file.path];
    fn stat_file(file: &File) -> io::Result<Stat> [Call::Inspect, &file.path];
    fn set_mode(file: &File, mode: u32) -> io::Result<()> [Call::SetAttributes, &file.path];
    fn set_owner(file: &File, owner: (u32, u32)) -> io::Result<()> [Call::SetAttributes, &file.path];
    fn set_attribute(file: &File, name: &OsStr, value: Option<&[u8]>) -> io::Result<()> [Call::SetAttributes, &file.path];
    fn attributes(path: &Path) -> io::Result<Attributes> [Call::Inspect, path];
    fn set_dir_owner(dir: &Path, owner: (u32, u32)) -> io::Result<()> [Call::SetAttributes, dir];
    fn is_same_file(path: &Path, other: &Path) -> io::Result<bool> [Call::Inspect, path];
    fn stat(path: &Path) -> io::Result<Stat> [Call::Inspect, path];
    fn read_link(path: &Path) -> io::Result<Option<PathBuf>> [Call::Inspect, path];
    fn list(dir: &Path) -> io::Result<Vec<String>> [Call::List, dir];
    fn create_dir(path: &Path, mode: u32) -> io::Result<()> [Call::Create, path];
    fn remove_dir(path: &Path) -> io::Result<()> [Call::Remove, path];
    fn remove_file(path: &Path) -> io::Result<()> [Call::Remove, path];
    fn rename(from: &Path, to: &Path) -> io::Result<()> [Call::Rename, to];
    fn rename_with(from: &Path, to: &Path, how: Rename) -> io::Result<()> [Call::Rename, to];
    fn touch(path: &Path) -> io::Result<()> [Call::SetAttributes, path];
    fn sync_dir(dir: &Path) -> io::Result<()> [Call::Sync, dir];
    fn lock(path: &Path, sharing: Sharing, patience: Duration) -> io::Result<Option<KernelLock>> [Call::Lock, path];
    fn now_ms() -> i64;
    fn sleep(duration: Duration) -> ();
    fn pid() -> u32;
    fn is_root() -> bool;
    fn host() -> String;
    fn is_alive(pid: i64) -> bool;
    fn step(step: Step) -> bool;
}

/// Shows a closure every file call, to count or log it.
pub struct Watch<F>(pub F);

impl<F: Fn(Call, &Path) + Send + Sync + 'static> Layer for Watch<F> {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        self.0(call, path);
        Ok(())
    }
}

/// Shows a closure every named step. The closure says whether to arm that step's failpoint.
pub struct OnStep<F>(pub F);

impl<F: Fn(Step) -> bool + Send + Sync + 'static> Layer for OnStep<F> {
    fn step(&self, below: &dyn Vfs, step: Step) -> bool {
        self.0(step) | below.step(step)
    }
}
