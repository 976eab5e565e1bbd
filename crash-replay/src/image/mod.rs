//! A directory tree in memory.

mod apply;
mod attributes;
mod changes;
pub(crate) mod identity;
mod layered;
mod links;
pub(crate) mod packed;
pub(crate) mod real;
mod saved;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Content, Digest, Entry, Ino, Name, Timestamp};
pub use attributes::Attributes;
pub(crate) use attributes::{Dated, Header};
pub use changes::Change;
use identity::Identity;
use layered::Layered;
pub(crate) use links::Links;

/// Files are held in memory, so growing one past this fails with `EFBIG`.
pub const FILE_BYTES_MAX: u64 = 4 << 30;
pub(crate) const FILE_MODE: u32 = 0o644;
pub(crate) const DIR_MODE: u32 = 0o755;
pub(crate) const SYMLINK_MODE: u32 = 0o777;
const SYMLINKS_FOLLOWED_MAX: u32 = 40;

/// The type of an inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A regular file.
    File,
    /// A directory.
    Dir,
    /// A symbolic link.
    Symlink,
    /// A socket or a named pipe.
    Special,
}

/// A file that holds no data. That its name is taken can still stop a program from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Special {
    /// The name of a Unix socket.
    Socket,
    /// A named pipe.
    Pipe,
}

/// What an inode holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Body {
    /// A file's bytes.
    File(Content),
    /// A directory; [`Image::entries`] lists it.
    Dir,
    /// A symbolic link's target.
    Symlink(Name),
    /// Nothing but its type.
    Special(Special),
}

/// An inode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// Permission bits, without the file type.
    pub mode: u32,
    /// Modification time.
    #[serde(rename = "mtime_ms")]
    pub mtime: Timestamp,
    /// What it holds.
    pub body: Body,
    /// Its owner and extended attributes.
    #[serde(default, skip_serializing_if = "Attributes::is_plain")]
    pub attributes: Attributes,
    /// Only the starting files of a check have one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    identity: Option<Identity>,
    /// Kept beside the directories' own lists so that an inode's paths are found without a walk.
    names: SmallVec<[Entry; 1]>,
    #[serde(skip)]
    children: Option<Layered<Name, Ino>>,
}

impl Node {
    pub(crate) fn new(body: Body, mode: u32, mtime: Timestamp) -> Self {
        Self {
            mode,
            mtime,
            body,
            attributes: Attributes::default(),
            identity: None,
            names: SmallVec::new(),
            children: None,
        }
    }

    /// A copy with this body, and with no names or entries yet.
    pub(crate) fn detached(&self, body: Body) -> Self {
        Self {
            attributes: self.attributes.clone(),
            identity: self.identity,
            ..Self::new(body, self.mode, self.mtime)
        }
    }

    /// Its type.
    pub fn kind(&self) -> Kind {
        match self.body {
            Body::File(_) => Kind::File,
            Body::Dir => Kind::Dir,
            Body::Symlink(_) => Kind::Symlink,
            Body::Special(_) => Kind::Special,
        }
    }

    /// Its bytes, if it is a regular file.
    pub fn content(&self) -> Option<&Content> {
        match &self.body {
            Body::File(content) => Some(content),
            _ => None,
        }
    }

    /// The entries that name it: none once it is unlinked, several for hard links.
    pub fn names(&self) -> &[Entry] {
        &self.names
    }

    pub(crate) fn body_digest(&self) -> Digest {
        match &self.body {
            Body::File(content) => content.digest(),
            Body::Dir => Digest(1),
            Body::Symlink(target) => Digest::of(target.as_bytes(), u64::MAX),
            Body::Special(special) => Digest(2 + *special as u128),
        }
    }
}

/// A directory tree in memory, by inode.
///
/// Clones share everything that neither has changed. Paths start at the root, with or without a leading `/`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "saved::Saved", try_from = "saved::Saved")]
pub struct Image {
    nodes: Layered<Ino, Node>,
    next_ino: Ino,
    /// It passes to every image and crash state that descends from this one.
    pub(crate) dated: Dated,
    /// Whether inode numbers tell states apart. It passes on in the same way.
    pub(crate) is_numbered: bool,
}

impl Default for Image {
    fn default() -> Self {
        let mut image = Self {
            nodes: Layered::default(),
            next_ino: Ino::ROOT,
            dated: Dated::None,
            is_numbered: false,
        };
        image.put(
            Ino::ROOT,
            Node::new(Body::Dir, DIR_MODE, Timestamp::default()),
        );
        image
    }
}

impl Image {
    /// An image of these files and the directories above them.
    ///
    /// # Panics
    /// If a path is given twice, or as both a file and a directory.
    pub fn from_files<P: AsRef<Path>, B: AsRef<[u8]>>(
        files: impl IntoIterator<Item = (P, B)>,
    ) -> Self {
        let mut image = Self::default();
        for (path, bytes) in files {
            let path = path.as_ref();
            let added = image.add_file(path, bytes.as_ref().into());
            added.unwrap_or_else(|cause| panic!("cannot add {}: {cause}", path.display()));
        }
        image
    }

    fn add_file(&mut self, path: &Path, content: Content) -> Result<(), Errno> {
        let mut dir = Ino::ROOT;
        for name in path.parent().into_iter().flatten() {
            dir = match self.resolve(dir, name, true, &mut 0) {
                Err(Errno::NOENT) => self.add_node(Entry::new(dir, name), Body::Dir, DIR_MODE)?,
                found => found?,
            };
        }
        let at = Entry::new(dir, path.file_name().ok_or(Errno::INVAL)?);
        self.add_node(at, Body::File(content), FILE_MODE).map(drop)
    }

    fn add_node(&mut self, at: Entry, body: Body, mode: u32) -> Result<Ino, Errno> {
        self.check_vacant(&at)?;
        let ino = self.next_ino;
        self.put(ino, Node::new(body, mode, Timestamp::default()));
        self.bind(&at, Some(ino));
        Ok(ino)
    }

    /// The lowest inode number above all that are in use.
    pub fn next_ino(&self) -> Ino {
        self.next_ino
    }

    /// The inode with this number, named or not.
    pub fn node(&self, ino: Ino) -> Option<&Node> {
        self.nodes.get(&ino)
    }

    /// What `name` names in `dir`.
    pub fn child(&self, dir: Ino, name: &OsStr) -> Option<Ino> {
        self.node(dir)?.children.as_ref()?.get(name).copied()
    }

    /// The entries of a directory, sorted by name.
    pub fn entries(&self, dir: Ino) -> impl Iterator<Item = (&Name, Ino)> {
        let children = self.node(dir).and_then(|node| node.children.as_ref());
        children
            .into_iter()
            .flat_map(Layered::iter)
            .map(|(name, ino)| (name, *ino))
    }

    /// The inode at `path`. A symbolic link in the last place is not followed.
    pub fn lookup(&self, path: impl AsRef<Path>) -> io::Result<Ino> {
        Ok(self.resolve(Ino::ROOT, path.as_ref().as_os_str(), false, &mut 0)?)
    }

    /// The inode at a relative path, following no symbolic link at all.
    pub(crate) fn exactly(&self, path: &Path) -> Option<Ino> {
        path.iter()
            .try_fold(Ino::ROOT, |dir, name| self.child(dir, name))
    }

    /// The inode at `path`, following every symbolic link.
    pub fn follow(&self, path: impl AsRef<Path>) -> io::Result<Ino> {
        Ok(self.resolve(Ino::ROOT, path.as_ref().as_os_str(), true, &mut 0)?)
    }

    fn resolve(
        &self,
        from: Ino,
        path: &OsStr,
        follow_last: bool,
        followed: &mut u32,
    ) -> Result<Ino, Errno> {
        let path = path.as_bytes();
        let mut at = if path.starts_with(b"/") {
            Ino::ROOT
        } else {
            from
        };
        let mut parts = path
            .split(|byte| *byte == b'/')
            .filter(|part| !part.is_empty())
            .peekable();
        while let Some(part) = parts.next() {
            let dir = self.directory(at)?;
            let next = match part {
                b"." => at,
                b".." => dir.names.first().map_or(at, |entry| entry.dir),
                _ => *dir
                    .children
                    .as_ref()
                    .and_then(|all| all.get(OsStr::from_bytes(part)))
                    .ok_or(Errno::NOENT)?,
            };
            at = match &self[next].body {
                Body::Symlink(target) if follow_last || parts.peek().is_some() => {
                    *followed += 1;
                    if *followed > SYMLINKS_FOLLOWED_MAX {
                        return Err(Errno::LOOP);
                    }
                    self.resolve(at, target, true, followed)?
                }
                _ => next,
            };
        }
        Ok(at)
    }

    pub(crate) fn directory(&self, ino: Ino) -> Result<&Node, Errno> {
        let node = self.node(ino).ok_or(Errno::NOENT)?;
        if node.kind() == Kind::Dir {
            Ok(node)
        } else {
            Err(Errno::NOTDIR)
        }
    }

    /// The bytes of the regular file at `path`.
    pub fn file(&self, path: impl AsRef<Path>) -> Option<&Content> {
        self[self.follow(path).ok()?].content()
    }

    /// Every regular file, sorted by path.
    pub fn files(&self) -> Vec<(PathBuf, &Content)> {
        self.walk()
            .into_iter()
            .filter_map(|(path, ino)| Some((path, self[ino].content()?)))
            .collect()
    }

    /// The lengths of all its files together.
    pub(crate) fn bytes(&self) -> u64 {
        let named = self.nodes.iter().filter(|(_, node)| !node.names.is_empty());
        named
            .filter_map(|(_, node)| node.content())
            .map(|content| content.len() as u64)
            .sum()
    }

    /// Everything below the root, sorted by path.
    pub fn walk(&self) -> Vec<(PathBuf, Ino)> {
        self.walk_below(Ino::ROOT, Path::new(""))
    }

    pub(crate) fn walk_below(&self, dir: Ino, path: &Path) -> Vec<(PathBuf, Ino)> {
        let mut found = Vec::new();
        self.gather_below(dir, path, &mut found);
        found
    }

    fn gather_below(&self, dir: Ino, path: &Path, found: &mut Vec<(PathBuf, Ino)>) {
        for (name, ino) in self.entries(dir) {
            let path = path.join(&**name);
            found.push((path.clone(), ino));
            self.gather_below(ino, &path, found);
        }
    }

    /// The paths of an inode. The root's is empty, and an inode that cannot be reached has none.
    pub fn paths(&self, ino: Ino) -> Vec<PathBuf> {
        if ino == Ino::ROOT {
            return vec![PathBuf::new()];
        }
        let names = self.node(ino).map_or(&[][..], Node::names);
        names
            .iter()
            .filter_map(|entry| self.entry_path(entry))
            .collect()
    }

    /// The path of an entry, present or not, if its directory can be reached.
    pub(crate) fn entry_path(&self, entry: &Entry) -> Option<PathBuf> {
        let mut names = vec![&*entry.name];
        let mut dir = entry.dir;
        while dir != Ino::ROOT {
            let above = self.node(dir)?.names.last()?;
            names.push(&above.name);
            dir = above.dir;
        }
        Some(names.into_iter().rev().collect())
    }

    /// A digest of every path with its type, mode, attributes and bytes, and of which paths are hard links of one
    /// another. Inode numbers and times are left out, but for those that a check has found to matter.
    pub fn digest(&self) -> Digest {
        let paths = self.walk();
        let mut links = Links::default();
        let linked = paths.iter().filter(|(_, ino)| self[*ino].names.len() > 1);
        let of_links = linked.map(|(path, ino)| links.add(*ino, path_digest(path)));
        let of_links = of_links.fold(Digest::default(), Digest::plus);
        self.digest_of(paths, |ino| self.header(ino)).plus(of_links)
    }

    /// As [`digest`](Self::digest), leaving out hard links, inode numbers, times, and the paths that `skip` accepts.
    pub fn digest_without(&self, skip: impl Fn(&Path) -> bool) -> Digest {
        let kept = self.walk().into_iter().filter(|(path, _)| !skip(path));
        self.digest_of(kept, |ino| Header {
            date: None,
            number: None,
            ..self.header(ino)
        })
    }

    fn digest_of(
        &self,
        paths: impl IntoIterator<Item = (PathBuf, Ino)>,
        header: impl Fn(Ino) -> Header,
    ) -> Digest {
        let each = paths.into_iter().map(|(path, ino)| {
            path_digest(&path).joined(self[ino].body_digest(), header(ino).key())
        });
        each.fold(Digest::default(), Digest::plus)
    }

    pub(crate) fn header(&self, ino: Ino) -> Header {
        let node = &self[ino];
        let is_dated = match &self.dated {
            Dated::None => false,
            Dated::These(inodes) => inodes.contains(&ino),
            Dated::EveryFileAnd(inodes) => node.kind() != Kind::Dir || inodes.contains(&ino),
        };
        Header {
            mode: node.mode,
            attributes: node.attributes.clone(),
            date: is_dated.then_some(node.mtime),
            number: self.is_numbered.then(|| self.number(ino)),
        }
    }

    /// Adds an inode that has no name yet.
    pub(crate) fn put(&mut self, ino: Ino, node: Node) {
        self.next_ino = self.next_ino.max(Ino(ino.0.saturating_add(1)));
        self.nodes.set(ino, Some(node));
    }

    pub(crate) fn node_mut(&mut self, ino: Ino) -> Result<&mut Node, Errno> {
        self.nodes.get_mut(&ino).ok_or(Errno::NOENT)
    }

    pub(crate) fn set_mtime(&mut self, ino: Ino, mtime: Timestamp) {
        self.node_mut(ino)
            .expect("the inode belongs to this image")
            .mtime = mtime;
    }

    /// Points an entry at an inode, or removes it. The caller has checked that both inodes exist.
    pub(crate) fn bind(&mut self, entry: &Entry, target: Option<Ino>) {
        let previous = self.child(entry.dir, &entry.name);
        if previous == target {
            return;
        }
        if let Some(previous) = previous {
            self.node_mut(previous)
                .expect("entries name inodes")
                .names
                .retain(|name| name != entry);
        }
        if let Some(target) = target {
            self.node_mut(target)
                .expect("the target exists")
                .names
                .push(entry.clone());
        }
        let dir = self.node_mut(entry.dir).expect("the directory exists");
        dir.children
            .get_or_insert_default()
            .set(entry.name.clone(), target);
    }
}

pub(crate) fn path_digest(path: &Path) -> Digest {
    Digest::of(path.as_os_str().as_bytes(), 0)
}

impl std::ops::Index<Ino> for Image {
    type Output = Node;
    fn index(&self, ino: Ino) -> &Node {
        self.node(ino).expect("the inode belongs to this image")
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(
                self.walk()
                    .into_iter()
                    .map(|(path, ino)| (path, &self[ino].body)),
            )
            .finish()
    }
}
