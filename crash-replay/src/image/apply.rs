//! What each operation does to a running file system, and how Linux refuses it.

use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use super::{Body, Entry, FILE_BYTES_MAX, Image, Ino, Kind, Node, SYMLINK_MODE};
use crate::{Content, Op, OpKind, Timestamp};

const NAME_BYTES_MAX: usize = 255;

impl Image {
    /// Performs one operation. On an error, which carries the errno that Linux gives, nothing has changed.
    pub fn apply(&mut self, op: &Op) -> io::Result<()> {
        let now = op.time;
        match &op.kind {
            OpKind::Create { ino, at, mode } => {
                self.add(*ino, at.as_ref(), Body::File(Content::default()), *mode, op)?;
            }
            OpKind::Mkdir { ino, at, mode } => self.add(*ino, Some(at), Body::Dir, *mode, op)?,
            OpKind::Symlink { ino, at, target } => {
                self.add(
                    *ino,
                    Some(at),
                    Body::Symlink(target.clone()),
                    SYMLINK_MODE,
                    op,
                )?;
            }
            OpKind::Mknod {
                ino,
                at,
                mode,
                special,
            } => {
                self.add(*ino, Some(at), Body::Special(*special), *mode, op)?;
            }
            OpKind::Link { ino, at } => self.link(*ino, at, now)?,
            OpKind::Unlink { at } => self.remove(at, false, now)?,
            OpKind::Rmdir { at } => self.remove(at, true, now)?,
            OpKind::Rename { from, to } => self.rename(from, to, now)?,
            OpKind::Exchange { a, b } => self.exchange(a, b, now)?,
            OpKind::Truncate { ino, len } => self.file_mut(*ino, *len, now)?.set_len(*len),
            OpKind::Fallocate {
                ino,
                offset,
                len,
                keep_size,
            } => {
                let end = if *keep_size {
                    0
                } else {
                    offset.saturating_add(*len)
                };
                let content = self.file_mut(*ino, end, now)?;
                content.set_len(end.max(content.len() as u64));
            }
            OpKind::Chmod { ino, mode } => self.node_mut(*ino)?.mode = *mode,
            OpKind::SetAttributes {
                ino,
                mode,
                attributes,
            } => {
                let node = self.node_mut(*ino)?;
                node.mode = *mode;
                node.attributes = attributes.clone();
            }
            OpKind::Touch { ino, mtime } => self.node_mut(*ino)?.mtime = *mtime,
            OpKind::Write { ino, data, .. } if data.is_empty() => _ = self.content(*ino)?,
            OpKind::Write { ino, offset, data } => {
                let count = data.len() as u64;
                let content = self.file_mut(*ino, offset.saturating_add(count), now)?;
                content.write(*offset, data, 0..count);
            }
            OpKind::Sync { ino, .. } | OpKind::SyncFailed { ino } => {
                _ = self.node(*ino).ok_or(Errno::BADF)?
            }
            OpKind::SyncAll | OpKind::Mark(_) => {}
        }
        Ok(())
    }

    pub(crate) fn write(
        &mut self,
        ino: Ino,
        offset: u64,
        data: &[u8],
        now: Timestamp,
    ) -> Result<(), Errno> {
        if data.is_empty() {
            return self.content(ino).map(drop);
        }
        let end = offset.saturating_add(data.len() as u64);
        self.file_mut(ino, end, now)?.write_bytes(offset, data);
        Ok(())
    }

    pub(crate) fn content(&self, ino: Ino) -> Result<&Content, Errno> {
        match &self.node(ino).ok_or(Errno::BADF)?.body {
            Body::File(content) => Ok(content),
            Body::Dir => Err(Errno::ISDIR),
            Body::Symlink(_) | Body::Special(_) => Err(Errno::INVAL),
        }
    }

    fn file_mut(
        &mut self,
        ino: Ino,
        len_needed: u64,
        now: Timestamp,
    ) -> Result<&mut Content, Errno> {
        self.content(ino)?;
        if len_needed > FILE_BYTES_MAX {
            return Err(Errno::FBIG);
        }
        let Node {
            body: Body::File(content),
            mtime,
            ..
        } = self.node_mut(ino)?
        else {
            unreachable!("checked above");
        };
        *mtime = now;
        Ok(content)
    }

    /// What a well-formed entry names now.
    fn occupant(&self, at: &Entry) -> Result<Option<Ino>, Errno> {
        self.directory(at.dir)?;
        match at.name.as_bytes() {
            b"" | b"." | b".." => Err(Errno::INVAL),
            name if name.contains(&b'/') || name.contains(&0) => Err(Errno::INVAL),
            name if name.len() > NAME_BYTES_MAX => Err(Errno::NAMETOOLONG),
            _ => Ok(self.child(at.dir, &at.name)),
        }
    }

    pub(super) fn check_vacant(&self, at: &Entry) -> Result<(), Errno> {
        self.occupant(at)?.map_or(Ok(()), |_| Err(Errno::EXIST))
    }

    fn rebind(&mut self, at: &Entry, target: Option<Ino>, now: Timestamp) {
        self.bind(at, target);
        self.node_mut(at.dir).expect("just bound").mtime = now;
    }

    fn add(
        &mut self,
        ino: Ino,
        at: Option<&Entry>,
        body: Body,
        mode: u32,
        op: &Op,
    ) -> Result<(), Errno> {
        at.map_or(Ok(()), |at| self.check_vacant(at))?;
        if self.node(ino).is_some() {
            return Err(Errno::EXIST);
        }
        let mut node = Node::new(body, mode, op.time);
        node.attributes = op.born_with.as_deref().cloned().unwrap_or_default();
        self.put(ino, node);
        if let Some(at) = at {
            self.rebind(at, Some(ino), op.time);
        }
        Ok(())
    }

    fn link(&mut self, ino: Ino, at: &Entry, now: Timestamp) -> Result<(), Errno> {
        let kind = self.node(ino).ok_or(Errno::NOENT)?.kind();
        self.check_vacant(at)?;
        if kind == Kind::Dir {
            return Err(Errno::PERM);
        }
        self.rebind(at, Some(ino), now);
        Ok(())
    }

    fn check_removable(&self, ino: Ino, as_dir: bool) -> Result<(), Errno> {
        match (as_dir, self[ino].kind() == Kind::Dir) {
            (false, true) => Err(Errno::ISDIR),
            (true, false) => Err(Errno::NOTDIR),
            (true, true) if self.entries(ino).next().is_some() => Err(Errno::NOTEMPTY),
            _ => Ok(()),
        }
    }

    fn remove(&mut self, at: &Entry, as_dir: bool, now: Timestamp) -> Result<(), Errno> {
        self.check_removable(self.occupant(at)?.ok_or(Errno::NOENT)?, as_dir)?;
        self.rebind(at, None, now);
        Ok(())
    }

    /// Whether `dir` is `ancestor` or lies below it.
    pub(super) fn is_within(&self, dir: Ino, ancestor: Ino) -> bool {
        let parent = |ino: &Ino| self[*ino].names.first().map(|entry| entry.dir);
        std::iter::successors(Some(dir), parent).any(|ino| ino == ancestor)
    }

    fn rename(&mut self, from: &Entry, to: &Entry, now: Timestamp) -> Result<(), Errno> {
        let (moved, replaced) = (self.occupant(from)?, self.occupant(to)?);
        let moved = moved.ok_or(Errno::NOENT)?;
        if self.is_within(to.dir, moved) {
            return Err(Errno::INVAL);
        }
        match replaced {
            Some(replaced) if replaced == moved => return Ok(()),
            Some(replaced) if self.is_within(from.dir, replaced) => return Err(Errno::NOTEMPTY),
            Some(replaced) => self.check_removable(replaced, self[moved].kind() == Kind::Dir)?,
            None => {}
        }
        self.rebind(from, None, now);
        self.rebind(to, Some(moved), now);
        Ok(())
    }

    fn exchange(&mut self, a: &Entry, b: &Entry, now: Timestamp) -> Result<(), Errno> {
        let (at_a, at_b) = self
            .occupant(a)?
            .zip(self.occupant(b)?)
            .ok_or(Errno::NOENT)?;
        if self.is_within(b.dir, at_a) || self.is_within(a.dir, at_b) {
            return Err(Errno::INVAL);
        }
        self.rebind(a, Some(at_b), now);
        self.rebind(b, Some(at_a), now);
        Ok(())
    }
}
