//! Decides what becomes of each watched call: recorded, refused, made to fail, or let pass.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::sys::uio::RemoteIoVec;

use super::builder::TraceBuilder;
use super::call::Call;
use super::effect::Effect;
use super::outside::Outside;
use super::tracee::{Target, Tracee};
use crate::recording::Site;
use crate::{
    Exit, FallibleCall, Fault, FaultKind, Image, Ino, Mark, NoVerdict, OpKind, Output, Recording,
};

pub enum Decision {
    Ignore,
    /// Skip the call, and return this error from it.
    Refuse(Errno),
    /// Let it run, and tell us if it succeeds.
    Watch(Pending),
    /// As `Watch`, for a write that is to take only part of its bytes.
    Shorten(Pending),
}

/// What to do when a call succeeds.
pub enum Pending {
    Record(Effect),
    MarkOutput,
    /// List these paths as changed outside, with whether each existed.
    ListOutside(Vec<(PathBuf, bool)>),
}

impl Pending {
    /// Whether other calls must wait for this one. One that may wait for them must not hold them up.
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Record(Effect::Write(write)) => !write.may_block,
            Self::Record(_) | Self::MarkOutput => true,
            Self::ListOutside(_) => false,
        }
    }

    pub fn buffers(&self) -> &[RemoteIoVec] {
        match self {
            Self::Record(Effect::Write(write)) => &write.buffers,
            _ => &[],
        }
    }
}

pub struct Observer<'a> {
    site: &'a Site<'a>,
    /// Absent when we only guard the original.
    journal: Option<TraceBuilder<'a>>,
    /// The device and inode number of the pipe that is the program's stdout.
    stdout: (u64, u64),
    /// Paths that must not be read in the original, relative to it.
    copied: &'a [PathBuf],
    /// Files mapped shared but read-only so far.
    dormant: BTreeMap<Ino, File>,
    fault: Option<Fault>,
    injected: bool,
    calls: Vec<FallibleCall>,
    outside: Outside,
    notes: Vec<String>,
}

impl<'a> Observer<'a> {
    pub fn guarding(site: &'a Site, copied: &'a [PathBuf]) -> Self {
        let (stdout, dormant, calls, outside, notes) = Default::default();
        Self {
            site,
            copied,
            journal: None,
            stdout,
            dormant,
            fault: None,
            injected: false,
            calls,
            outside,
            notes,
        }
    }

    pub fn recording(site: &'a Site, start: Image, fault: Option<Fault>) -> io::Result<Self> {
        Ok(Self {
            journal: Some(TraceBuilder::new(site, start)?),
            fault,
            ..Self::guarding(site, &[])
        })
    }

    pub fn is_recording(&self) -> bool {
        self.journal.is_some()
    }

    pub fn set_stdout(&mut self, pipe: BorrowedFd) -> io::Result<()> {
        let status = rustix::fs::fstat(pipe)?;
        self.stdout = (status.st_dev, status.st_ino);
        Ok(())
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn begin(&mut self, tracee: Tracee, call: Call) -> Result<Decision, NoVerdict> {
        self.guard(tracee, &call)?;
        match &call {
            Call::AsyncSetup { interface } => {
                self.note(format!(
                    "{interface} was refused, since its writes cannot be seen; the program ran without it"
                ));
                return Ok(Decision::Refuse(Errno::ENOSYS));
            }
            Call::Unknown { number } => {
                self.note(format!(
                    "system call {number} is newer than this recorder; if it syncs, that is not counted"
                ));
            }
            _ => {}
        }
        let Some(journal) = &mut self.journal else {
            return Ok(Decision::Ignore);
        };
        let real = match call.subject().map(|file| tracee.metadata(file)) {
            Some(Err(cause))
                if cause.kind() == io::ErrorKind::PermissionDenied && tracee.is_opaque() =>
            {
                return Err(opaque());
            }
            found => found.and_then(Result::ok),
        };
        let ino = call
            .subject()
            .zip(real.as_ref())
            .and_then(|(file, real)| journal.inode(tracee, file, real));
        if matches!(call, Call::Write { .. })
            && real
                .as_ref()
                .is_some_and(|it| (it.dev(), it.ino()) == self.stdout)
        {
            journal.collect_stores()?;
            return Ok(Decision::Watch(Pending::MarkOutput));
        }
        if let Some(refusal) = self.refuse_crossing(tracee, &call, ino) {
            return Ok(refusal);
        }
        self.watch_mappings(tracee, &call, ino)?;
        if ino.is_some() && matches!(call, Call::StartWriteback { .. }) {
            self.note("sync_file_range promises nothing about a crash, and was counted as no sync");
        }
        match self.changes_outside(tracee, &call, ino, real.as_ref()) {
            paths if paths.is_empty() => self.decide(tracee, call, ino),
            paths => Ok(Decision::Watch(Pending::ListOutside(paths))),
        }
    }

    /// Stops a call that would change the original directory, or move it.
    fn guard(&self, tracee: Tracee, call: &Call) -> Result<(), NoVerdict> {
        let Some(original) = self.site.original else {
            return Ok(());
        };
        let is_exposed = self.site.exposed_original().is_some();
        if let Call::Open {
            file: Target::Path(path),
            ..
        } = call
            && call.changes().is_empty()
            && path
                .strip_prefix(original)
                .is_ok_and(|inner| self.copied.iter().any(|it| it == inner))
        {
            return Err(NoVerdict::ReadsOriginal(path.clone()));
        }
        for file in call.changes() {
            // A descriptor that can write was checked when it was opened.
            let is_vetted = matches!(call, Call::Write { .. });
            let Some(path) = (!is_vetted).then(|| tracee.path_of(file).ok()).flatten() else {
                continue;
            };
            let is_inside =
                is_exposed && path.starts_with(original) && !path.starts_with(self.site.seen);
            if is_inside || (matches!(call, Call::Rename { .. }) && original.starts_with(&path)) {
                return Err(NoVerdict::TouchesOriginal(path));
            }
        }
        Ok(())
    }

    /// A file that moved in from outside would bring a history that we have not seen. A mount refuses such
    /// moves by itself; without one, we do the same.
    fn refuse_crossing(
        &mut self,
        tracee: Tracee,
        call: &Call,
        ino: Option<Ino>,
    ) -> Option<Decision> {
        let (Call::Link { file, name }
        | Call::Rename {
            from: file,
            to: name,
            ..
        }) = call
        else {
            return None;
        };
        let is_inside = |target| {
            tracee
                .path_of(target)
                .is_ok_and(|path| path.starts_with(self.site.seen))
        };
        if (ino.is_some() || is_inside(file)) == is_inside(name) {
            return None;
        }
        self.note(
            "a file was renamed or linked into or out of the data directory, which failed as it does across \
             file systems (EXDEV); to check that step, choose a directory that holds both paths",
        );
        Some(Decision::Refuse(Errno::EXDEV))
    }

    fn watch_mappings(
        &mut self,
        tracee: Tracee,
        call: &Call,
        ino: Option<Ino>,
    ) -> Result<(), NoVerdict> {
        let Some(journal) = &mut self.journal else {
            return Ok(());
        };
        match (call, ino) {
            (
                Call::Map {
                    file: file @ Target::Descriptor(fd),
                    writable,
                },
                Some(ino),
            ) if tracee.cursor(*fd)?.flags & libc::O_ACCMODE == libc::O_RDWR => {
                let file = File::open(tracee.reach(file))?;
                if *writable {
                    journal.watch_mapped(ino, file);
                } else {
                    self.dormant.insert(ino, file);
                }
            }
            (Call::AllowStores { addresses }, _) if !self.dormant.is_empty() => {
                for mapping in tracee.shared_mappings(addresses)? {
                    let ino = journal.by_number(mapping.device, mapping.inode);
                    if let Some((ino, file)) = ino.and_then(|ino| self.dormant.remove_entry(&ino)) {
                        journal.watch_mapped(ino, file);
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn changes_outside(
        &self,
        tracee: Tracee,
        call: &Call,
        ino: Option<Ino>,
        real: Option<&Metadata>,
    ) -> Vec<(PathBuf, bool)> {
        let holds_no_data =
            real.is_some_and(|real| !real.is_file() && !real.is_dir() && !real.is_symlink());
        let only_opens = matches!(call, Call::Open { flags, .. } if real.is_some() && flags & libc::O_TRUNC == 0);
        if ino.is_some() || holds_no_data || only_opens {
            return Vec::new();
        }
        let paths = call
            .changes()
            .into_iter()
            .filter_map(|file| tracee.path_of(file).ok());
        let is_news =
            |path: &Path| !path.starts_with(self.site.seen) && self.outside.would_list(path);
        let with_presence = |path: PathBuf| {
            let exists = tracee.reach_path(&path).symlink_metadata().is_ok();
            (path, exists)
        };
        paths
            .filter(|path| is_news(path))
            .map(with_presence)
            .collect()
    }

    fn decide(
        &mut self,
        tracee: Tracee,
        call: Call,
        ino: Option<Ino>,
    ) -> Result<Decision, NoVerdict> {
        let Some(journal) = &mut self.journal else {
            return Ok(Decision::Ignore);
        };
        let Some(effect) = Effect::of(call, ino, tracee, journal)? else {
            return Ok(Decision::Ignore);
        };
        journal.collect_stores()?;
        let faults = effect.faults();
        let mut strikes = None;
        if !faults.is_empty() {
            let (class, verb) = match faults {
                _ if matches!(effect, Effect::Write(_)) => (crate::CallClass::Write, "write"),
                [FaultKind::FailedSync] => (crate::CallClass::Sync, "fsync"),
                [FaultKind::Io] => (crate::CallClass::Remove, "remove"),
                _ => (crate::CallClass::Allocate, "create"),
            };
            strikes = self
                .fault
                .and_then(|fault| fault.at(self.calls.len(), class));
            self.calls.push(FallibleCall {
                point: journal.point(),
                faults: faults.into(),
                class,
                verb,
                path: ino
                    .and_then(|ino| journal.image.paths(ino).pop())
                    .unwrap_or_default(),
            });
        }
        self.injected |= strikes.is_some();
        Ok(match strikes {
            None => Decision::Watch(Pending::Record(effect)),
            Some(FaultKind::ShortWrite) => Decision::Shorten(Pending::Record(effect)),
            Some(kind) => {
                effect.record_failure(journal)?;
                Decision::Refuse(if kind == FaultKind::NoSpace {
                    Errno::ENOSPC
                } else {
                    Errno::EIO
                })
            }
        })
    }

    pub fn succeeded(
        &mut self,
        tracee: Tracee,
        pending: Pending,
        result: u64,
    ) -> Result<(), NoVerdict> {
        match (pending, &mut self.journal) {
            (Pending::Record(effect), Some(journal)) => effect.record(tracee, result, journal)?,
            (Pending::MarkOutput, Some(journal)) if result > 0 => {
                journal.push_output(result as usize)?
            }
            (Pending::ListOutside(paths), _) => paths
                .into_iter()
                .for_each(|(path, existed)| self.outside.add(path, existed)),
            _ => {}
        }
        Ok(())
    }

    pub fn exited(&mut self, exit: Exit) -> Result<(), NoVerdict> {
        let Some(journal) = &mut self.journal else {
            return Ok(());
        };
        journal.collect_stores()?;
        journal.push(OpKind::Mark(Mark::Exit(match exit {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
            Exit::TimedOut | Exit::Flooded => 128 + libc::SIGKILL,
        })))
    }

    pub fn finish(self, output: Output) -> Result<Recording, NoVerdict> {
        let journal = self.journal.expect("only a recording observer is finished");
        let mapped = journal.mapped_paths();
        Ok(Recording {
            trace: journal.finish(&output.stdout)?,
            run: crate::Run {
                outputs: vec![output],
                ..Default::default()
            },
            doubts: Vec::new(),
            calls: self.calls,
            injected: self.injected,
            outside: self.outside.into_paths(),
            mapped,
            notes: self.notes,
        })
    }
}

pub fn opaque() -> NoVerdict {
    NoVerdict::MissedWrite(
        "a process made itself undumpable, so only root can see its calls".into(),
    )
}
