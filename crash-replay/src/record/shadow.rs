//! What mounts do in a namespace, done by the tracer where there is none.
//!
//! A command names a file by its *apparent* path, and the tracer sends the call to the file's *location*:
//!
//! - The original directory is located in the copy.
//! - A path in a private place is located where it appears until a command is about to change it. It is
//!   then copied to the same path below a folder of ours, and located there from then on.
//!
//! So commands read the user's real files, see their own changes, and change nothing real.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::places::{Place, Places};
use crate::real_files::remove_tree;

pub struct Shadow {
    places: Places,
    /// The folder of ours that stands for `/`.
    root: PathBuf,
    /// Apparent paths that only the shadow speaks for, with all below them. A missing one was removed.
    owned: HashSet<PathBuf>,
    /// Real directories that have a stand-in. Their other entries are still the real ones.
    merged: HashSet<PathBuf>,
    /// Merged directories whose stand-in has a placeholder for each real entry, so that it lists them.
    listed: HashSet<PathBuf>,
}

impl Shadow {
    pub fn new(places: Places, root: PathBuf) -> Self {
        Self {
            places,
            root,
            owned: HashSet::default(),
            merged: HashSet::default(),
            listed: HashSet::default(),
        }
    }

    /// Forgets every change.
    pub fn clear(&mut self) -> io::Result<()> {
        if !self.merged.is_empty() {
            remove_tree(&self.root)?;
            *self = Self::new(self.places.clone(), self.root.clone());
        }
        Ok(())
    }

    /// The path under which commands know the file at `location`.
    pub fn apparent(&self, location: &Path) -> PathBuf {
        let in_original = self
            .places
            .original
            .as_ref()
            .and_then(|original| moved(location, &self.places.data, original));
        in_original
            .or_else(|| moved(location, &self.root, Path::new("/")))
            .unwrap_or_else(|| location.into())
    }

    /// Where the file is that commands know as `apparent`.
    pub fn locate(&self, apparent: &Path) -> PathBuf {
        match self.places.of(apparent) {
            Place::Data => {
                let original = self.places.original.as_ref();
                let in_copy = original.and_then(|it| moved(apparent, it, &self.places.data));
                in_copy.unwrap_or_else(|| apparent.into())
            }
            Place::Private if self.merged.contains(apparent) || self.owns(apparent) => {
                self.stand_in(apparent)
            }
            _ => apparent.into(),
        }
    }

    /// Whether `apparent` has no real file behind it that commands could still see.
    pub fn owns(&self, apparent: &Path) -> bool {
        !self.owned.is_empty() && apparent.ancestors().any(|it| self.owned.contains(it))
    }

    fn stand_in(&self, apparent: &Path) -> PathBuf {
        moved(apparent, Path::new("/"), &self.root).expect("apparent paths are absolute")
    }

    /// Readies a path in a private place for a change, and gives its location. A file that is about to
    /// be removed or emptied need not `keep_bytes`.
    pub fn claim(&mut self, apparent: &Path, keep_bytes: bool) -> io::Result<PathBuf> {
        let stand_in = self.stand_in(apparent);
        if self.merged.contains(apparent) || self.owns(apparent) {
            return Ok(stand_in);
        }
        let real = apparent.symlink_metadata();
        if real.as_ref().is_ok_and(Metadata::is_dir) {
            self.merge(apparent)?;
            return Ok(stand_in);
        }
        self.merge(apparent.parent().expect("`/` is a directory"))?;
        match real {
            Ok(real) => {
                // It may have a placeholder.
                remove_tree(&stand_in)?;
                copy_up(apparent, &real, &stand_in, keep_bytes)?;
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(cause),
        }
        self.owned.insert(apparent.into());
        Ok(stand_in)
    }

    /// Gives a real directory, and those above it, a stand-in.
    fn merge(&mut self, dir: &Path) -> io::Result<()> {
        if self.merged.contains(dir) {
            return Ok(());
        }
        let real = dir.metadata()?;
        if !real.is_dir() {
            return Err(rustix::io::Errno::NOTDIR.into());
        }
        if let Some(parent) = dir.parent() {
            self.merge(parent)?;
        }
        let stand_in = self.stand_in(dir);
        fs::create_dir_all(&stand_in)?;
        give_owner(&stand_in, &real);
        // We must be able to add stand-ins to it.
        fs::set_permissions(&stand_in, Permissions::from_mode(real.mode() | 0o700))?;
        self.merged.insert(dir.into());
        Ok(())
    }

    /// Readies a directory to be listed or removed. Lookups never reach the placeholders that this makes.
    pub fn complete_listing(&mut self, dir: &Path) -> io::Result<()> {
        if !self.merged.contains(dir) || !self.listed.insert(dir.into()) {
            return Ok(());
        }
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let apparent = entry.path();
            if self.owned.contains(&apparent) || self.merged.contains(&apparent) {
                continue;
            }
            let placeholder = self.stand_in(&apparent);
            match entry.file_type()? {
                kind if kind.is_dir() => fs::create_dir(placeholder)?,
                kind if kind.is_symlink() => symlink(".", placeholder)?,
                _ => drop(File::create_new(placeholder)?),
            }
        }
        Ok(())
    }
}

/// `path` with its start `from` replaced, if it has that start.
fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let mut moved = to.to_owned();
    moved.extend(path.strip_prefix(from).ok()?);
    Some(moved)
}

fn copy_up(source: &Path, real: &Metadata, stand_in: &Path, keep_bytes: bool) -> io::Result<()> {
    if real.is_symlink() {
        return symlink(fs::read_link(source)?, stand_in);
    }
    let mut copy = File::create_new(stand_in)?;
    if keep_bytes && real.is_file() {
        io::copy(&mut File::open(source)?, &mut copy)?;
    }
    give_owner(stand_in, real);
    copy.set_modified(real.modified()?)?;
    copy.set_permissions(real.permissions())
}

/// Only root can, and only root's commands can become another user, to whom it would matter.
fn give_owner(stand_in: &Path, real: &Metadata) {
    let _ = lchown(stand_in, Some(real.uid()), Some(real.gid()));
}
