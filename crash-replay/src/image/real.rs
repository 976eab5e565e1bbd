//! Copying images from and to real directories.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use super::identity::Identity;
use super::{Attributes, Body, Entry, FILE_BYTES_MAX, Image, Ino, Kind, Node, Special};
pub(crate) use crate::real_files::failed;
use crate::real_files::{
    Permission, make_special, read_sparsely, set_mode, set_mtime, visit_tree, write_sparsely,
};
use crate::{Name, Timestamp};

/// Each form in which an inode has been written, and where.
pub(crate) type Written = HashMap<Ino, Vec<(Node, PathBuf)>>;

impl Image {
    /// Reads the tree below `dir`. Devices are left out.
    pub fn load(dir: impl AsRef<Path>) -> io::Result<Self> {
        Self::load_with(dir.as_ref(), Permission::AsItIs, &mut |_| None)
    }

    /// As [`load`](Self::load). `identify` tells by which numbers commands are to know each file.
    pub(crate) fn load_with(
        dir: &Path,
        permission: Permission,
        identify: &mut dyn FnMut(&Metadata) -> Option<Identity>,
    ) -> io::Result<Self> {
        let mut real_node = |body, path: &Path, real: &Metadata| {
            let mut node = Node::new(body, real.mode() & 0o7777, Timestamp::modified(real));
            node.attributes = Attributes::read(path, real).map_err(failed("read", path))?;
            node.identity = identify(real);
            io::Result::Ok(node)
        };
        let mut image = Self::default();
        let mut by_identity = HashMap::new();
        visit_tree(dir, permission, &mut |path, real| {
            let Some((parent, name)) = path.parent().zip(path.file_name()) else {
                image.put(Ino::ROOT, real_node(Body::Dir, dir, real)?);
                return Ok(());
            };
            let entry = Entry::new(image.exactly(parent).expect("parents come first"), name);
            let identity = (real.dev(), real.ino());
            let whole = dir.join(path);
            if let Some(linked) = by_identity.get(&identity) {
                image.bind(&entry, Some(*linked));
            } else if let Some(body) = real_body(&whole, real).map_err(failed("read", &whole))? {
                let ino = image.next_ino;
                image.put(ino, real_node(body, &whole, real)?);
                image.bind(&entry, Some(ino));
                if !real.is_dir() {
                    by_identity.insert(identity, ino);
                }
            }
            Ok(())
        })?;
        Ok(image)
    }

    /// Writes the tree into `dir`, which is made if it is missing. No existing file is replaced, and nothing is synced.
    /// The files are ours, and have no extended attributes. Sockets and pipes are left out.
    pub fn write_to(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        self.write_sharing(dir.as_ref(), &mut Written::new())
    }

    /// As [`write_to`](Self::write_to), linking to the files that a related image has written already.
    pub(crate) fn write_sharing(&self, dir: &Path, written: &mut Written) -> io::Result<()> {
        fs::create_dir_all(dir).map_err(failed("create", dir))?;
        // Tools that copy or upload a folder fail on a socket, and wait for ever on a pipe.
        let mut paths = self.walk();
        paths.retain(|(_, ino)| self[*ino].kind() != Kind::Special);
        let paths = &paths;
        for (path, ino) in paths {
            let real = dir.join(path);
            let node = &self[*ino];
            let forms = written.entry(*ino).or_default();
            let is_same = |known: &Node| known.mode == node.mode && known.body == node.body;
            match forms.iter().find(|(known, _)| is_same(known)) {
                Some((_, first)) if node.kind() != Kind::Dir => {
                    fs::hard_link(first, &real).map_err(failed("link", &real))?;
                }
                _ => {
                    node.write_to(&real)?;
                    forms.push((node.clone(), real));
                }
            }
        }
        // Last, since filling a directory changes its time and may need permissions that it will not keep.
        for (path, ino) in paths
            .iter()
            .rev()
            .filter(|(_, ino)| self[*ino].kind() == Kind::Dir)
        {
            self[*ino].set_mode_and_time(&dir.join(path))?;
        }
        Ok(())
    }
}

impl Node {
    /// Creates this inode at a real path that does not exist yet. A directory is left empty and writable.
    pub fn write_to(&self, path: &Path) -> io::Result<()> {
        self.create(path)?;
        match self.kind() {
            Kind::Dir => Ok(()),
            Kind::File | Kind::Symlink | Kind::Special => self.set_mode_and_time(path),
        }
    }

    /// As [`write_to`](Self::write_to), but for the mode and the time. Until those are set, only we can read it.
    pub(crate) fn create(&self, path: &Path) -> io::Result<()> {
        match &self.body {
            Body::File(content) => {
                let file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(path);
                file.and_then(|file| write_sparsely(&file, content))
            }
            Body::Dir => DirBuilder::new().mode(0o700).create(path),
            Body::Symlink(target) => symlink(&**target, path),
            Body::Special(special) => make_special(path, *special),
        }
        .map_err(failed("write", path))
    }

    pub(crate) fn set_mode_and_time(&self, path: &Path) -> io::Result<()> {
        set_mtime(path, self.mtime).map_err(failed("set the time of", path))?;
        // A link has no mode of its own, and the call would reach its target.
        if self.kind() != Kind::Symlink {
            set_mode(path, self.mode)?;
        }
        Ok(())
    }
}

fn real_body(path: &Path, metadata: &Metadata) -> io::Result<Option<Body>> {
    Ok(if metadata.is_dir() {
        Some(Body::Dir)
    } else if metadata.is_symlink() {
        Some(Body::Symlink(Name::new(fs::read_link(path)?)))
    } else if metadata.len() > FILE_BYTES_MAX {
        let limit = format!("files are limited to {} GiB", FILE_BYTES_MAX >> 30);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, limit));
    } else if metadata.is_file() {
        Some(Body::File(read_sparsely(&File::open(path)?)?))
    } else {
        Special::of(metadata).map(Body::Special)
    })
}

impl Special {
    pub(crate) fn of(real: &Metadata) -> Option<Self> {
        let socket = real.file_type().is_socket().then_some(Self::Socket);
        socket.or(real.file_type().is_fifo().then_some(Self::Pipe))
    }
}
