//! Turns the calls that a program makes on its data into a trace.
//!
//! Each call is [planned](Recorder::plan) before it runs and [recorded](Recorder::record) once it has
//! succeeded. Every operation carries the modification time that the real file got, so that a crash
//! state shows the times that the program could have seen.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use rustix::io::Errno;

use super::builder::{TraceBuilder, identity};
use super::call::{Action, Call, Target, WriteRequest};
use super::effect::{Context, Effect, Write, WriteSync, entries_of, synced_files};
use super::mappings::Mappings;
use super::site::Site;
use super::stopped::StoppedCall;
use super::stores::Stores;
use super::tasks::JobId;
use super::tracee::{Tracee, opaque_process};
use crate::real_files::{as_owner, open_as_owner, set_mtime};
use crate::{
    Attributes, Caller, Entry, Exit, Image, Ino, Mark, Name, NoVerdict, OpKind, Special, Syscall,
    Timestamp, Trace,
};

pub struct Recorder<'a> {
    pub builder: TraceBuilder<'a>,
    pub mappings: Mappings,
    pub stores: Stores,
    /// The stdout of each running command, by device and inode number.
    outputs: BTreeMap<(u64, u64), JobId>,
}

/// A call on the data that is about to run.
pub struct Plan {
    pub effect: Effect,
    /// Our inode for the first file that the call names, if that exists.
    pub ino: Option<Ino>,
}

/// All that a recorder has gathered.
pub struct Recorded {
    pub trace: Trace,
    /// The files that the trace leaves.
    pub end: Image,
    pub mapped: Vec<PathBuf>,
}

impl<'a> Recorder<'a> {
    pub fn new(site: Site<'a>, start: Image) -> io::Result<Self> {
        Ok(Self {
            builder: TraceBuilder::new(site, start)?,
            mappings: Mappings::default(),
            stores: Stores::default(),
            outputs: BTreeMap::new(),
        })
    }

    pub fn builder(&self) -> &TraceBuilder<'a> {
        &self.builder
    }

    /// Names the call behind the operations that are recorded from now on.
    pub fn set_call(&mut self, caller: Caller, syscall: Syscall) {
        self.builder.caller = caller;
        self.builder.syscall = syscall;
    }

    /// What the call would do, if it concerns the data or a command's stdout.
    pub fn plan(&self, tracee: Tracee, call: &Call) -> Result<Option<Plan>, NoVerdict> {
        let context = Context {
            tracee,
            builder: &self.builder,
            mappings: &self.mappings,
        };
        let mut ino = None;
        let effect = match call.files.first().map(|file| tracee.metadata(file)) {
            None => context.of_fileless(&call.action)?,
            Some(Err(cause))
                if cause.kind() == io::ErrorKind::PermissionDenied && tracee.is_opaque() =>
            {
                return Err(opaque_process());
            }
            Some(Err(_)) => context.of_missing(call),
            Some(Ok(real)) => {
                ino = self.builder.inode(tracee, &call.files[0], &real);
                match (ino, &call.action) {
                    (Some(ino), _) => context.of_existing(call, ino)?,
                    (None, Action::Write(_)) => {
                        let job = self.outputs.get(&identity(&real));
                        job.copied().map(Effect::Print)
                    }
                    (None, _) => None,
                }
            }
        };
        Ok(effect.map(|effect| Plan { effect, ino }))
    }

    /// To be called just before a planned call runs. Stores made before it are recorded before it.
    pub fn begin(&mut self, effect: &Effect) -> Result<(), NoVerdict> {
        match effect {
            Effect::Look => Ok(()),
            _ => self.mappings.collect_stores(&mut self.builder),
        }
    }

    /// Makes the copy answer as the user's disk would, and spares it work that changes nothing for us.
    pub fn adapt(&self, stopped: &mut StoppedCall, call: &Call, effect: &Effect) {
        match effect {
            Effect::Write(write) if write.is_misaligned => stopped.refuse(Errno::INVAL),
            // A tmpfs would fill the reserved space with real memory.
            Effect::Resize(
                ino,
                OpKind::Fallocate {
                    offset,
                    len,
                    keep_size: false,
                    ..
                },
            ) if offset + len > self.builder.len_of(*ino) => {
                stopped.truncate_instead(offset + len);
            }
            // A real one would wait for every disk of the machine.
            Effect::SyncAll if call.files.is_empty() => stopped.answer(0),
            _ => {}
        }
    }

    /// Records a call that has returned `result`. Its task is still stopped inside it.
    pub fn record(
        &mut self,
        tracee: Tracee,
        call: &Call,
        effect: &Effect,
        result: u64,
    ) -> Result<(), NoVerdict> {
        let path = || tracee.reach(&call.files[0]);
        let real = || tracee.metadata(&call.files[0]);
        match effect {
            Effect::Look | Effect::Close(_) => Ok(()),
            Effect::Print(_) | Effect::Write(_) if result == 0 => Ok(()),
            Effect::Print(job) => self.builder.push_output(*job, result as usize),
            Effect::Create(at) => {
                let file = Target::Descriptor(result as i32);
                self.record_creation(at.as_ref(), &tracee.reach(&file), &tracee.metadata(&file)?)
            }
            Effect::Make(at) => self.record_creation(Some(at), &path(), &real()?),
            Effect::Rebind(op) => self.record_rebinding(op),
            Effect::Resize(_, op) => self.builder.push(op.clone(), Timestamp::modified(&real()?)),
            Effect::Write(write) => {
                self.record_write(tracee, call, write, result)?;
                let Some(sync) = write.sync else {
                    return Ok(());
                };
                self.builder.push_untimed(OpKind::Sync {
                    ino: write.ino,
                    data_only: sync == WriteSync::Data,
                    range: Some(write.offset..write.offset + result),
                })
            }
            Effect::Rewrite(ino) => {
                let file = open_as_owner(&path())?;
                self.builder.catch_up(*ino, &file)?;
                self.record_time(*ino, &real()?)
            }
            Effect::SetMode(ino) => self.record_attributes(*ino, &path(), &real()?),
            Effect::SetTime(ino) => self.record_time(*ino, &real()?),
            Effect::Sync(syncs) => {
                let mut syncs = syncs.iter().cloned();
                syncs.try_for_each(|sync| self.builder.push_untimed(sync))
            }
            Effect::SyncAll => self.builder.push_untimed(OpKind::SyncAll),
            Effect::Map { ino, writable } => {
                let image = &self.builder.image;
                self.mappings
                    .add(tracee, &call.files[0], *ino, result, image)?;
                if *writable {
                    self.mappings.allow_stores(*ino);
                }
                Ok(self
                    .stores
                    .note_mapping(tracee, Some(result), &self.mappings)?)
            }
            Effect::AllowStores(files) => {
                files
                    .iter()
                    .for_each(|ino| self.mappings.allow_stores(*ino));
                Ok(self.stores.note_mapping(tracee, None, &self.mappings)?)
            }
        }
    }

    /// Makes and records the store at which a task is stopped. Gives the signal with which it is to go on, or 0.
    pub fn record_store(&mut self, task: Pid, caller: Caller) -> Result<i32, NoVerdict> {
        self.builder.caller = caller;
        let signal = self
            .stores
            .make(task, &mut self.mappings, &mut self.builder);
        self.builder.caller = Caller::default();
        signal
    }

    /// As [`record`](Self::record), for a call whose pages we say have failed to reach the disk.
    pub fn record_dropped_pages(
        &mut self,
        tracee: Tracee,
        call: &Call,
        effect: &Effect,
        result: u64,
    ) -> Result<(), NoVerdict> {
        let files = match effect {
            Effect::Write(write) => {
                self.record_write(tracee, call, write, result)?;
                vec![write.ino]
            }
            Effect::Close(ino) => vec![*ino],
            Effect::Sync(syncs) => synced_files(syncs),
            Effect::SyncAll if self.builder.unsynced.is_empty() => vec![Ino::ROOT],
            Effect::SyncAll => self.builder.unsynced.iter().copied().collect(),
            _ => unreachable!("no other call writes pages back"),
        };
        let mut failures = files.into_iter().map(|ino| OpKind::SyncFailed { ino });
        failures.try_for_each(|failure| self.builder.push_untimed(failure))
    }

    /// Records what the files show of a call whose task was killed before it could report a result, as
    /// when another thread exits the process. A sync that never returned counts for nothing.
    pub fn salvage(&mut self, effect: &Effect) -> Result<(), NoVerdict> {
        match effect {
            Effect::Write(Write { ino, .. })
            | Effect::Resize(ino, _)
            | Effect::Rewrite(ino)
            | Effect::SetMode(ino) => {
                let Some(path) = self.builder.real_path(*ino) else {
                    return Ok(());
                };
                let real = path.symlink_metadata()?;
                if real.is_file() {
                    self.builder.catch_up(*ino, &open_as_owner(&path)?)?;
                }
                self.record_attributes(*ino, &path, &real)
            }
            Effect::Create(Some(at)) | Effect::Make(at) if self.has_come_or_gone(at) => {
                let path = self.builder.real_path_of_entry(at).unwrap_or_default();
                self.record_creation(Some(at), &path, &path.symlink_metadata()?)
            }
            Effect::Rebind(op) if self.has_come_or_gone(entries_of(op)[0]) => {
                self.record_rebinding(op)
            }
            _ => Ok(()),
        }
    }

    fn has_come_or_gone(&self, entry: &Entry) -> bool {
        let path = self.builder.real_path_of_entry(entry);
        let exists = path.is_some_and(|path| path.symlink_metadata().is_ok());
        exists != self.builder.image.child(entry.dir, &entry.name).is_some()
    }

    fn record_creation(
        &mut self,
        at: Option<&Entry>,
        path: &Path,
        real: &Metadata,
    ) -> Result<(), NoVerdict> {
        let mode = real.mode() & 0o7777;
        let op = match at.cloned() {
            at if real.is_file() => OpKind::Create {
                ino: self.builder.adopt(real),
                at,
                mode,
            },
            Some(at) if real.is_dir() => OpKind::Mkdir {
                ino: self.builder.adopt(real),
                at,
                mode,
            },
            Some(at) if real.is_symlink() => OpKind::Symlink {
                ino: self.builder.adopt(real),
                at,
                target: Name::new(fs::read_link(path)?),
            },
            Some(at) => OpKind::Mknod {
                special: Special::of(real).ok_or_else(|| {
                    NoVerdict::MissedWrite(
                        "the program makes a device, which no crash state can hold".into(),
                    )
                })?,
                ino: self.builder.adopt(real),
                at,
                mode,
            },
            None => unreachable!("only a regular file is made without a name"),
        };
        let time = Timestamp::modified(real);
        let attributes = as_owner(path, || Attributes::read(path, real))?;
        self.builder.push_creation(op, time, attributes)?;
        if let Some(at) = at {
            self.align_time(at.dir, time);
        }
        Ok(())
    }

    fn record_rebinding(&mut self, op: &OpKind) -> Result<(), NoVerdict> {
        let entries = entries_of(op);
        let dir = entries[0].dir;
        let real = self
            .builder
            .real_path(dir)
            .and_then(|it| it.metadata().ok());
        let time = real
            .as_ref()
            .map_or_else(Timestamp::now, Timestamp::modified);
        self.builder.push(op.clone(), time)?;
        for other in entries.iter().filter(|entry| entry.dir != dir) {
            self.align_time(other.dir, time);
        }
        Ok(())
    }

    /// An operation has one time, but the kernel stamps each inode apart, some nanoseconds later. We set
    /// the real directory to the operation's time before the program can see the difference.
    fn align_time(&self, dir: Ino, time: Timestamp) {
        if let Some(path) = self.builder.real_path(dir) {
            // It fails only for a directory of somebody else's, outside any sandbox.
            let _ = set_mtime(&path, time);
        }
    }

    fn record_write(
        &mut self,
        tracee: Tracee,
        call: &Call,
        write: &Write,
        count: u64,
    ) -> Result<(), NoVerdict> {
        self.builder.check_room(count)?;
        let file = &call.files[0];
        let bytes = match &call.action {
            Action::Write(WriteRequest { buffers, .. }) if !buffers.is_empty() => {
                tracee.gather(buffers, count as usize)?
            }
            // The bytes never passed through the program's memory.
            _ => {
                let mut bytes = vec![0; count as usize];
                open_as_owner(&tracee.reach(file))?.read_exact_at(&mut bytes, write.offset)?;
                bytes
            }
        };
        let op = OpKind::Write {
            ino: write.ino,
            offset: write.offset,
            data: bytes.into(),
        };
        let time = Timestamp::modified(&tracee.metadata(file)?);
        self.builder.push(op, time)
    }

    fn record_attributes(
        &mut self,
        ino: Ino,
        path: &Path,
        real: &Metadata,
    ) -> Result<(), NoVerdict> {
        let mode = real.mode() & 0o7777;
        let attributes = as_owner(path, || Attributes::read(path, real))?;
        let known = &self.builder.image[ino];
        if attributes != known.attributes {
            self.builder.push_untimed(OpKind::SetAttributes {
                ino,
                mode,
                attributes,
            })
        } else if mode != known.mode {
            self.builder.push_untimed(OpKind::Chmod { ino, mode })
        } else {
            Ok(())
        }
    }

    fn record_time(&mut self, ino: Ino, real: &Metadata) -> Result<(), NoVerdict> {
        let mtime = Timestamp::modified(real);
        if mtime == self.builder.image[ino].mtime {
            return Ok(());
        }
        self.builder.push_untimed(OpKind::Touch { ino, mtime })
    }

    /// From now on, writes to `stdout` are marked as the output of this command.
    pub fn command_started(&mut self, job: JobId, stdout: (u64, u64)) {
        self.outputs.insert(stdout, job);
    }

    /// The command's main process has exited. Its children may go on.
    pub fn command_exited(&mut self, job: JobId, exit: Exit) -> Result<(), NoVerdict> {
        self.mappings.collect_stores(&mut self.builder)?;
        let code = match exit {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
            Exit::TimedOut | Exit::Flooded => 128 + libc::SIGKILL,
        };
        self.builder.push_mark(job, Mark::Exit(code))
    }

    /// All of the command's tasks are gone, and this is what they printed.
    pub fn command_ended(&mut self, job: JobId, stdout: &[u8]) -> Result<(), NoVerdict> {
        self.outputs.retain(|_, owner| *owner != job);
        self.builder.fill_output(job, stdout)
    }

    pub fn finish(mut self) -> Result<Recorded, NoVerdict> {
        self.mappings.collect_stores(&mut self.builder)?;
        let (trace, end) = self.builder.finish();
        Ok(Recorded {
            mapped: self.mappings.unordered.into_iter().collect(),
            trace,
            end,
        })
    }
}
