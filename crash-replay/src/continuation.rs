//! Joining the traces of two runs, so that what the first left unsynced stays at risk.

use foldhash::HashMap;

use crate::{Entry, Ino, InvalidTrace, OpKind, Trace};

impl Trace {
    /// This trace, and then the operations of `later`, which was recorded on a copy of its [`end`](Self::end).
    ///
    /// The copy's inodes have numbers of their own, so they are matched by path.
    pub fn followed_by(mut self, later: Trace) -> Result<Self, InvalidTrace> {
        let end = self.end()?;
        let known = later
            .start
            .walk()
            .into_iter()
            .filter_map(|(path, ino)| Some((ino, end.exactly(&path)?)));
        let known: HashMap<Ino, Ino> = known.chain([(Ino::ROOT, Ino::ROOT)]).collect();
        // A program may have stored the numbers of its new files, so they stay wherever they are free.
        let shift = end.next_ino().0.saturating_sub(later.start.next_ino().0);
        let renumbered = |ino: Ino| Ino(ino.0 + shift);
        for mut op in later.ops {
            for ino in op.kind.inodes_mut() {
                *ino = known.get(ino).copied().unwrap_or_else(|| renumbered(*ino));
            }
            self.ops.push(op);
        }
        Ok(self)
    }
}

impl OpKind {
    fn inodes_mut(&mut self) -> Vec<&mut Ino> {
        match self {
            Self::Create {
                ino,
                at: Some(Entry { dir, .. }),
                ..
            }
            | Self::Mkdir {
                ino,
                at: Entry { dir, .. },
                ..
            }
            | Self::Symlink {
                ino,
                at: Entry { dir, .. },
                ..
            }
            | Self::Mknod {
                ino,
                at: Entry { dir, .. },
                ..
            }
            | Self::Link {
                ino,
                at: Entry { dir, .. },
            } => vec![ino, dir],
            Self::Unlink { at } | Self::Rmdir { at } => vec![&mut at.dir],
            Self::Rename { from: a, to: b } | Self::Exchange { a, b } => {
                vec![&mut a.dir, &mut b.dir]
            }
            Self::Create { ino, at: None, .. }
            | Self::Truncate { ino, .. }
            | Self::Fallocate { ino, .. }
            | Self::Chmod { ino, .. }
            | Self::SetAttributes { ino, .. }
            | Self::Touch { ino, .. }
            | Self::Write { ino, .. }
            | Self::Sync { ino, .. }
            | Self::SyncFailed { ino } => vec![ino],
            Self::SyncAll { .. } | Self::Mark(_) => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Image, Model, SimDisk, allows};

    #[test]
    fn the_first_run_s_unsynced_write_stays_at_risk_until_the_second_syncs_it() {
        let mut first = SimDisk::new(Image::from_files([("z", "")]));
        first.append(first.open("z").unwrap(), b"1").unwrap();
        first.create("a").unwrap();
        // Here "a" has the lower inode number, unlike in the first run.
        let mut second = SimDisk::new(Image::from_files([("a", ""), ("z", "1")]));
        let made = second.create("new").unwrap();
        second.append(made, b"2").unwrap();
        second.sync(second.open("z").unwrap()).unwrap();

        let joined = first
            .take_trace()
            .unwrap()
            .followed_by(second.take_trace().unwrap())
            .unwrap();
        assert_eq!(joined.end().unwrap().digest(), second.image().digest());
        let can_lose_it = |point| allows(&joined, Model::Posix, point, &joined.start).unwrap();
        assert!(can_lose_it(4) && !can_lose_it(5));
    }
}
