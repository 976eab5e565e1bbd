//! Copying images from and to real directories.

use std::collections::HashMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::{Body, Entry, FILE_BYTES_MAX, Image, Ino, Kind, Node};
use crate::{Content, Name, Timestamp};

/// Each form in which an inode has been written, and where.
pub(crate) type Written = HashMap<Ino, Vec<(Node, PathBuf)>>;

impl Image {
    /// Reads the tree below `dir`. Sockets, pipes and devices hold no data, and are left out.
    pub fn load(dir: impl AsRef<Path>) -> io::Result<Self> {
        let dir = dir.as_ref();
        let mut image = Self::default();
        let root = fs::metadata(dir).map_err(failed("read", dir))?;
        image.put(Ino::ROOT, real_node(Body::Dir, &root));
        image.load_entries(Ino::ROOT, dir, &mut HashMap::new())?;
        Ok(image)
    }

    fn load_entries(
        &mut self,
        dir: Ino,
        real: &Path,
        seen: &mut HashMap<(u64, u64), Ino>,
    ) -> io::Result<()> {
        let listing = fs::read_dir(real).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let mut listing = listing.map_err(failed("list", real))?;
        // Sorted, so that the same tree always gets the same inode numbers.
        listing.sort_by_cached_key(fs::DirEntry::file_name);
        for found in listing {
            let path = found.path();
            let entry = Entry::new(dir, found.file_name());
            let metadata = found.metadata().map_err(failed("read", &path))?;
            let identity = (metadata.dev(), metadata.ino());
            if let Some(linked) = seen.get(&identity) {
                self.bind(&entry, Some(*linked));
            } else if let Some(body) = real_body(&path, &metadata).map_err(failed("read", &path))? {
                let ino = self.next_ino;
                self.put(ino, real_node(body, &metadata));
                self.bind(&entry, Some(ino));
                if metadata.is_dir() {
                    self.load_entries(ino, &path, seen)?;
                } else {
                    seen.insert(identity, ino);
                }
            }
        }
        Ok(())
    }

    /// Writes the tree into `dir`, which is made if it is missing. No existing file is replaced, and nothing is synced.
    pub fn write_to(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        self.write_sharing(dir.as_ref(), &mut Written::new())
    }

    /// As [`write_to`](Self::write_to), linking to the files that a related image has written already.
    pub(crate) fn write_sharing(&self, dir: &Path, written: &mut Written) -> io::Result<()> {
        fs::create_dir_all(dir).map_err(failed("create", dir))?;
        self.write_paths(dir, &self.walk(), written)
    }

    /// Writes some of the tree into `dir`. A parent is either there already or listed before its entries.
    pub(crate) fn write_paths(
        &self,
        dir: &Path,
        paths: &[(PathBuf, Ino)],
        written: &mut Written,
    ) -> io::Result<()> {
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
            let real = dir.join(path);
            File::open(&real)
                .and_then(|it| self[*ino].set_attributes(&it))
                .map_err(failed("write", &real))?;
        }
        Ok(())
    }
}

impl Node {
    /// Creates this inode at a real path that does not exist yet. A directory is left empty and writable.
    pub fn write_to(&self, path: &Path) -> io::Result<()> {
        match &self.body {
            Body::File(content) => File::create_new(path).and_then(|file| {
                write_sparsely(&file, content).and_then(|()| self.set_attributes(&file))
            }),
            Body::Dir => fs::create_dir(path),
            Body::Symlink(target) => symlink(&**target, path),
        }
        .map_err(failed("write", path))
    }

    pub(crate) fn set_attributes(&self, file: &File) -> io::Result<()> {
        file.set_modified(self.mtime.into())?;
        file.set_permissions(Permissions::from_mode(self.mode))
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
        None
    })
}

fn real_node(body: Body, metadata: &Metadata) -> Node {
    Node::new(
        body,
        metadata.mode() & 0o7777,
        Timestamp::modified(metadata),
    )
}

/// Reads a whole file, skipping its holes and the space that it has only reserved.
pub(crate) fn read_sparsely(file: &File) -> io::Result<Content> {
    let len = file.metadata()?.len();
    let mut content = Content::zeros(len);
    let mut position = 0;
    while position < len {
        let start = match seek(file, SeekFrom::Data(position)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        position = seek(file, SeekFrom::Hole(start))?;
        let mut run = vec![0; (position - start) as usize];
        file.read_exact_at(&mut run, start)?;
        if run.len() as u64 == len {
            return Ok(run.into());
        }
        content.write(start, &run.into(), 0..position - start);
    }
    Ok(content)
}

/// Fills an empty file, leaving holes where the content has them.
fn write_sparsely(file: &File, content: &Content) -> io::Result<()> {
    let mut end = 0;
    for (offset, run) in content.runs(0..u64::MAX) {
        file.write_all_at(run, offset)?;
        end = offset + run.len() as u64;
    }
    if end < content.len() as u64 {
        file.set_len(content.len() as u64)?;
    }
    Ok(())
}

pub(crate) fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |cause| {
        io::Error::new(
            cause.kind(),
            format!("cannot {action} {}: {cause}", path.display()),
        )
    }
}
