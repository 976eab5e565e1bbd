//! The trace as it grows, and the link between its inodes and the real files.
//!
//! Every operation is applied to an image as it is added, so a trace that is built here can be replayed.

use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use foldhash::HashMap;

use super::call::Target;
use super::site::Site;
use super::tasks::JobId;
use super::tracee::Tracee;
use crate::real_files::{Permission, differing_ranges, visit_tree};
use crate::syscall::SyscallKind;
use crate::{
    Attributes, Caller, Entry, FILE_BYTES_MAX, Image, Ino, Mark, NoVerdict, Op, OpKind,
    RECORDED_BYTES_MAX, RECORDED_OPS_MAX, Syscall, Timestamp, Trace,
};

pub struct TraceBuilder<'a> {
    site: Site<'a>,
    trace: Trace,
    /// The files as the trace so far leaves them.
    pub image: Image,
    /// By real device and inode number.
    inodes: HashMap<(u64, u64), Ino>,
    /// Files that were written since their last whole sync.
    pub unsynced: BTreeSet<Ino>,
    /// Output marks whose bytes are known only when their job has ended.
    blank_marks: Vec<BlankMark>,
    written_bytes: u64,
    /// Who made the call that is being recorded.
    pub caller: Caller,
    /// That call.
    pub syscall: Syscall,
}

struct BlankMark {
    job: JobId,
    index: usize,
    length: usize,
}

impl<'a> TraceBuilder<'a> {
    /// `start` is what the site's directory holds.
    pub fn new(site: Site<'a>, start: Image) -> io::Result<Self> {
        let inodes = inodes_by_identity(site.real, &start)?;
        Ok(Self {
            site,
            trace: Trace::new(start.clone()),
            image: start,
            inodes,
            unsynced: BTreeSet::new(),
            blank_marks: Vec::new(),
            written_bytes: 0,
            caller: Caller::default(),
            syscall: Syscall::default(),
        })
    }

    /// How many operations there are so far.
    pub fn point(&self) -> usize {
        self.trace.ops.len()
    }

    pub fn len_of(&self, ino: Ino) -> u64 {
        let content = self.image[ino].content();
        content.map_or(0, |content| content.len() as u64)
    }

    /// Our inode for a file that exists and has this metadata.
    pub fn inode(&self, tracee: Tracee, file: &Target, real: &Metadata) -> Option<Ino> {
        let ino = *self.inodes.get(&identity(real))?;
        if ino == Ino::ROOT || !self.image[ino].names().is_empty() {
            return Some(ino);
        }
        // The number of a deleted file may have passed to one elsewhere, or to a pipe.
        let is_inside = |path: PathBuf| path.starts_with(&self.site.places.data);
        (real.is_file() && tracee.path_of(file).is_ok_and(is_inside)).then_some(ino)
    }

    /// Our inode for a file that is known to lie in the data directory, by its real device and number.
    pub fn inode_with(&self, identity: (u64, u64)) -> Option<Ino> {
        self.inodes.get(&identity).copied()
    }

    /// The path relative to the data directory, if the call gave a path inside it.
    pub fn relative<'path>(&self, name: &'path Target) -> Option<&'path Path> {
        match name {
            Target::Path(argument) => self.relative_path(&argument.path),
            Target::Descriptor(_) => None,
        }
    }

    pub fn relative_path<'path>(&self, path: &'path Path) -> Option<&'path Path> {
        path.strip_prefix(&self.site.places.data).ok()
    }

    /// The files before the first operation.
    pub fn start(&self) -> &Image {
        &self.trace.start
    }

    /// The entry, present or not, that a path inside the directory names.
    pub fn entry(&self, name: &Target) -> Option<Entry> {
        let path = self.relative(name)?;
        let dir = self.image.exactly(path.parent()?)?;
        Some(Entry::new(dir, path.file_name()?))
    }

    /// Where we find an inode that has a name.
    pub fn real_path(&self, ino: Ino) -> Option<PathBuf> {
        Some(self.site.real.join(self.image.paths(ino).pop()?))
    }

    pub fn real_path_of_entry(&self, entry: &Entry) -> Option<PathBuf> {
        Some(self.real_path(entry.dir)?.join(&*entry.name))
    }

    /// A number for a file that the program has just made.
    pub fn adopt(&mut self, real: &Metadata) -> Ino {
        let ino = self.image.next_ino();
        self.inodes.insert(identity(real), ino);
        ino
    }

    /// Refuses to take the recording past its limit on written bytes. Holes do not count.
    pub fn check_room(&self, bytes: u64) -> Result<(), NoVerdict> {
        if self.written_bytes.saturating_add(bytes) > RECORDED_BYTES_MAX {
            let limit = RECORDED_BYTES_MAX >> 20;
            return Err(NoVerdict::TooLarge(format!(
                "the program writes more than the limit of {limit} MiB"
            )));
        }
        Ok(())
    }

    /// Adds an operation. `time` becomes the modification time of what it changes.
    pub fn push(&mut self, kind: OpKind, time: Timestamp) -> Result<(), NoVerdict> {
        self.push_op(Op::new(time, kind))
    }

    /// Adds an operation that makes an inode with these attributes.
    pub fn push_creation(
        &mut self,
        kind: OpKind,
        time: Timestamp,
        attributes: Attributes,
    ) -> Result<(), NoVerdict> {
        self.push_op(Op {
            born_with: (!attributes.is_plain()).then(|| attributes.into()),
            ..Op::new(time, kind)
        })
    }

    fn push_op(&mut self, mut op: Op) -> Result<(), NoVerdict> {
        if self.point() >= RECORDED_OPS_MAX {
            return Err(NoVerdict::TooLarge(format!(
                "the program makes more than the limit of {RECORDED_OPS_MAX} operations"
            )));
        }
        match &op.kind {
            OpKind::Write { ino, offset, data } => {
                let count = data.len() as u64;
                check_file_len(offset.saturating_add(count))?;
                self.check_room(count)?;
                self.written_bytes += count;
                self.unsynced.insert(*ino);
            }
            OpKind::Sync {
                ino, range: None, ..
            }
            | OpKind::SyncFailed { ino } => _ = self.unsynced.remove(ino),
            OpKind::SyncAll => self.unsynced.clear(),
            _ => {}
        }
        op.caller = self.caller.clone();
        op.syscall = self.syscall;
        let began = *op.syscall.began.get_or_insert_with(Instant::now);
        if op.is_sync() && self.has_recorded_since(began) {
            op.syscall.kind = SyscallKind::OvertakenSync;
        }
        self.image.apply(&op).map_err(|cause| {
            let number = self.point() + 1;
            NoVerdict::MissedWrite(format!(
                "operation #{number} cannot follow those before it: {cause}"
            ))
        })?;
        self.trace.ops.push(op);
        Ok(())
    }

    fn has_recorded_since(&self, moment: Instant) -> bool {
        let last = self.trace.ops.iter().rfind(|op| !op.is_sync());
        last.is_some_and(|op| op.syscall.began > Some(moment))
    }

    /// Adds an operation that changes no file's time.
    pub fn push_untimed(&mut self, kind: OpKind) -> Result<(), NoVerdict> {
        self.push(kind, Timestamp::now())
    }

    /// Adds a mark of what a job has told the world.
    pub fn push_mark(&mut self, job: JobId, mark: Mark) -> Result<(), NoVerdict> {
        self.push_untimed(OpKind::Mark(mark))?;
        self.trace.ops.last_mut().expect("just pushed").job = job.number;
        Ok(())
    }

    /// Marks that a job has printed `length` more bytes.
    pub fn push_output(&mut self, job: JobId, length: usize) -> Result<(), NoVerdict> {
        let point = self.point();
        match self.blank_marks.last_mut() {
            // Output with nothing between is one mark: the files are the same, and only the last promise is new.
            Some(last) if last.job == job && last.index + 1 == point => last.length += length,
            _ => {
                self.push_mark(job, Mark::Output(Default::default()))?;
                self.blank_marks.push(BlankMark {
                    job,
                    index: point,
                    length,
                });
            }
        }
        Ok(())
    }

    /// Deals all that a job has printed out to its marks.
    pub fn fill_output(&mut self, job: JobId, mut stdout: &[u8]) -> Result<(), NoVerdict> {
        let marks = self.blank_marks.iter().filter(|mark| mark.job == job);
        let marked: usize = marks.map(|mark| mark.length).sum();
        if stdout.len() > marked {
            self.push_output(job, stdout.len() - marked)?;
        }
        for mark in self.blank_marks.extract_if(.., |mark| mark.job == job) {
            let (text, rest) = stdout.split_at(mark.length.min(stdout.len()));
            self.trace.ops[mark.index].kind = OpKind::Mark(Mark::Output(text.into()));
            stdout = rest;
        }
        Ok(())
    }

    /// Records whatever differs between our inode and the real file: a write for each run of changed pages.
    pub fn catch_up(&mut self, ino: Ino, file: &File) -> Result<(), NoVerdict> {
        let real = file.metadata()?;
        let time = Timestamp::modified(&real);
        let len = real.len();
        check_file_len(len)?;
        let known = self.image[ino].content().expect("only files are compared");
        for range in differing_ranges(file, len, known)? {
            self.check_room(range.end - range.start)?;
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start)?;
            let write = OpKind::Write {
                ino,
                offset: range.start,
                data: bytes.into(),
            };
            self.push(write, time)?;
        }
        if len != self.len_of(ino) {
            self.push(OpKind::Truncate { ino, len }, time)?;
        }
        Ok(())
    }

    /// The trace, and the files that it leaves.
    pub fn finish(self) -> (Trace, Image) {
        assert!(self.blank_marks.is_empty(), "every job has ended");
        (self.trace, self.image)
    }
}

/// The inodes of `image` by the real device and number that they have in `dir`, which holds it.
pub fn inodes_by_identity(dir: &Path, image: &Image) -> io::Result<HashMap<(u64, u64), Ino>> {
    let mut inodes = HashMap::default();
    visit_tree(dir, Permission::Take, &mut |path, real| {
        inodes.extend(image.exactly(path).map(|ino| (identity(real), ino)));
        Ok(())
    })?;
    Ok(inodes)
}

pub fn check_file_len(len: u64) -> Result<(), NoVerdict> {
    if len > FILE_BYTES_MAX {
        let limit = FILE_BYTES_MAX >> 30;
        return Err(NoVerdict::TooLarge(format!(
            "the program grows a file past the limit of {limit} GiB"
        )));
    }
    Ok(())
}

pub fn identity(real: &Metadata) -> (u64, u64) {
    (real.dev(), real.ino())
}
