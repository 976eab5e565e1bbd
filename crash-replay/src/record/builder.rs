//! The trace as it grows, and the link between its inodes and the real files.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::tracee::{Target, Tracee};
use crate::recording::Site;
use crate::{
    Entry, Image, Ino, Mark, NoVerdict, Op, OpKind, PAGE_BYTES, RECORDED_BYTES_MAX,
    RECORDED_OPS_MAX, Trace,
};

/// How much of a mapped file is compared at a time.
const CHUNK_BYTES: u64 = 64 * PAGE_BYTES;

pub struct TraceBuilder<'a> {
    site: &'a Site<'a>,
    trace: Trace,
    /// The files as the trace so far leaves them.
    pub image: Image,
    /// By real device and inode number.
    inodes: HashMap<(u64, u64), Ino>,
    /// Files that the program can change without a call.
    mapped: BTreeMap<Ino, File>,
    /// For each output mark, its position in the trace and its length. Its bytes are known at the end.
    printed: Vec<(usize, usize)>,
    bytes: u64,
}

impl<'a> TraceBuilder<'a> {
    pub fn new(site: &'a Site, start: Image) -> io::Result<Self> {
        let mut inodes = HashMap::default();
        for (path, ino) in start.walk().into_iter().chain([(".".into(), Ino::ROOT)]) {
            let real = site.real.join(path).symlink_metadata()?;
            inodes.insert((real.dev(), real.ino()), ino);
        }
        let (trace, mapped, printed) = (Trace::new(start.clone()), BTreeMap::new(), Vec::new());
        Ok(Self {
            site,
            trace,
            image: start,
            inodes,
            mapped,
            printed,
            bytes: 0,
        })
    }

    pub fn point(&self) -> usize {
        self.trace.ops.len()
    }

    pub fn len_of(&self, ino: Ino) -> u64 {
        self.image[ino]
            .content()
            .map_or(0, |content| content.len() as u64)
    }

    pub fn by_number(&self, device: u64, inode: u64) -> Option<Ino> {
        self.inodes.get(&(device, inode)).copied()
    }

    /// Our inode for a file that exists and has this metadata.
    pub fn inode(&self, tracee: Tracee, file: &Target, real: &Metadata) -> Option<Ino> {
        let ino = self.by_number(real.dev(), real.ino())?;
        // The number of a deleted file may have passed to one elsewhere, or to a pipe.
        let is_ours = ino == Ino::ROOT
            || !self.image[ino].names().is_empty()
            || (real.is_file()
                && tracee
                    .path_of(file)
                    .is_ok_and(|path| path.starts_with(self.site.seen)));
        is_ours.then_some(ino)
    }

    /// The entry, present or not, that a path inside the directory names.
    pub fn entry(&self, name: &Target) -> Option<Entry> {
        let Target::Path(path) = name else {
            return None;
        };
        let path = path.strip_prefix(self.site.seen).ok()?;
        Some(Entry::new(
            self.image.lookup(path.parent()?).ok()?,
            path.file_name()?,
        ))
    }

    /// A number for a file that the program has just made.
    pub fn adopt(&mut self, real: &Metadata) -> Ino {
        let ino = self.image.next_ino();
        self.inodes.insert((real.dev(), real.ino()), ino);
        ino
    }

    /// Refuses a call that would take the recording past its limit, before the call is made.
    pub fn make_room(&self, bytes: u64) -> Result<(), NoVerdict> {
        if self.bytes.saturating_add(bytes) > RECORDED_BYTES_MAX {
            let limit = RECORDED_BYTES_MAX >> 20;
            return Err(NoVerdict::TooLarge(format!(
                "the program writes more than the limit of {limit} MiB"
            )));
        }
        Ok(())
    }

    pub fn push(&mut self, kind: OpKind) -> Result<(), NoVerdict> {
        if self.point() >= RECORDED_OPS_MAX {
            let excess =
                format!("the program makes more than the limit of {RECORDED_OPS_MAX} operations");
            return Err(NoVerdict::TooLarge(excess));
        }
        let growth = |ino, end: u64| end.saturating_sub(self.len_of(ino));
        let bytes = match &kind {
            OpKind::Write { ino, offset, data } => growth(*ino, *offset) + data.len() as u64,
            OpKind::Truncate { ino, len } => growth(*ino, *len),
            OpKind::Fallocate {
                ino, offset, len, ..
            } => growth(*ino, offset.saturating_add(*len)),
            _ => 0,
        };
        self.make_room(bytes)?;
        self.bytes += bytes;
        let time = crate::Timestamp::now();
        let op = Op { time, kind };
        self.image.apply(&op).map_err(|cause| {
            NoVerdict::MissedWrite(format!(
                "operation #{} cannot follow those before it: {cause}",
                self.point() + 1
            ))
        })?;
        self.trace.ops.push(op);
        Ok(())
    }

    pub fn push_output(&mut self, length: usize) -> Result<(), NoVerdict> {
        // Output with nothing between is one mark: the files are the same, and only the last promise is new.
        match self.printed.last_mut() {
            Some((position, total)) if *position + 1 == self.trace.ops.len() => *total += length,
            _ => {
                self.printed.push((self.point(), length));
                self.push(OpKind::Mark(Mark::Output(Default::default())))?;
            }
        }
        Ok(())
    }

    pub fn watch_mapped(&mut self, ino: Ino, file: File) {
        self.mapped.insert(ino, file);
    }

    pub fn mapped_paths(&self) -> Vec<PathBuf> {
        self.mapped
            .keys()
            .flat_map(|ino| self.image.paths(*ino))
            .collect()
    }

    /// Records the stores made through shared mappings since the last look.
    pub fn collect_stores(&mut self) -> Result<(), NoVerdict> {
        let mapped = std::mem::take(&mut self.mapped);
        mapped
            .iter()
            .try_for_each(|(ino, file)| self.catch_up(*ino, file))?;
        self.mapped = mapped;
        Ok(())
    }

    /// Records whatever differs between our inode and the real file: a write for each run of changed pages.
    pub fn catch_up(&mut self, ino: Ino, file: &File) -> Result<(), NoVerdict> {
        let len = file.metadata()?.len();
        self.make_room(len.saturating_sub(self.len_of(ino)))?;
        if len < self.len_of(ino) {
            self.push(OpKind::Truncate { ino, len })?;
        }
        let known = self.image[ino].content().map_or(&[][..], |content| content);
        let mut runs: Vec<(usize, Vec<u8>)> = Vec::new();
        let mut chunk = vec![0; len.min(CHUNK_BYTES) as usize];
        for start in (0..len).step_by(CHUNK_BYTES as usize) {
            let chunk = &mut chunk[..(len - start).min(CHUNK_BYTES) as usize];
            file.read_exact_at(chunk, start)?;
            for (page, at) in chunk
                .chunks(PAGE_BYTES as usize)
                .zip((start as usize..).step_by(PAGE_BYTES as usize))
            {
                match runs.last_mut() {
                    _ if known.get(at..at + page.len()) == Some(page) => {}
                    Some((from, run)) if *from + run.len() == at => run.extend(page),
                    _ => runs.push((at, page.to_vec())),
                }
            }
        }
        let trim = |(from, run): (usize, Vec<u8>)| {
            let differs = |index: &usize| known.get(from + index) != Some(&run[*index]);
            let (first, last) = (
                (0..run.len()).find(differs)?,
                (0..run.len()).rfind(differs)?,
            );
            Some(OpKind::Write {
                ino,
                offset: (from + first) as u64,
                data: run[first..=last].into(),
            })
        };
        let writes: Vec<_> = runs.into_iter().filter_map(trim).collect();
        writes.into_iter().try_for_each(|write| self.push(write))
    }

    /// The whole trace, if replaying it gives the files that are really there.
    pub fn finish(mut self, mut stdout: &[u8]) -> Result<Trace, NoVerdict> {
        self.collect_stores()?;
        let marked: usize = self.printed.iter().map(|(_, length)| length).sum();
        if stdout.len() > marked {
            self.push_output(stdout.len() - marked)?;
        }
        for &(position, length) in &self.printed {
            let text = stdout
                .split_off(..length.min(stdout.len()))
                .unwrap_or_default();
            self.trace.ops[position].kind = OpKind::Mark(Mark::Output(text.into()));
        }
        match first_difference(&self.image, &Image::load(self.site.real)?) {
            None => Ok(self.trace),
            Some(path) => Err(NoVerdict::MissedWrite(format!(
                "{} changed in a way that was not seen, perhaps through a process that the program did not start",
                path.display()
            ))),
        }
    }
}

fn first_difference(replayed: &Image, real: &Image) -> Option<PathBuf> {
    // A write may clear the set-id bits without a call of its own.
    fn look<'a>(image: &'a Image, path: &Path) -> Option<(u32, &'a crate::Body)> {
        image
            .lookup(path)
            .ok()
            .map(|ino| (image[ino].mode & 0o777, &image[ino].body))
    }
    let mut paths = replayed
        .walk()
        .into_iter()
        .chain(real.walk())
        .map(|(path, _)| path);
    paths.find(|path| look(replayed, path) != look(real, path))
}
