//! Keeps each traced call within the [`Places`](super::places::Places) where commands may write.
//!
//! In a namespace the mounts do that, and the guard only learns which writes they refuse. Without one,
//! the guard redirects or refuses each call itself, with the errors that the mounts would give.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{MutexGuard, PoisonError};

use libc::{O_ACCMODE, O_CREAT, O_EXCL, O_RDONLY, O_TMPFILE, O_TRUNC};
use rustix::io::Errno;

use super::call::{Action, Call, Target};
use super::network::Network;
use super::places::Place;
use super::shadow::Shadow;
use super::site::Site;
use super::stopped::StoppedCall;
use super::strays::{Lookout, Subject};
use super::tasks::{JobId, Role};
use super::tracee::Tracee;
use crate::NoVerdict;
use crate::outside::{self, Changes};

/// What the guard has seen. Paths are as commands know them.
#[derive(Default)]
pub struct GuardLog {
    /// Paths that could not be changed, since they are read-only.
    pub refused: BTreeSet<PathBuf>,
    /// What the program changed outside the data, or tried to.
    pub strays: Changes,
    pub notes: BTreeSet<String>,
    pub doubts: BTreeSet<String>,
}

pub struct Guard<'a> {
    site: Site<'a>,
    shadow: Option<MutexGuard<'a, Shadow>>,
    lookout: Option<Lookout<'a>>,
    /// Whether there is a server, and its first client. Those two are then the program, and other jobs only look.
    has_server: bool,
    first_command: Option<JobId>,
    /// Absent if commands may reach any server.
    pub network: Option<Network<'a>>,
    pub log: GuardLog,
}

impl<'a> Guard<'a> {
    pub fn new(site: Site<'a>) -> Self {
        let shadow = site.shadow();
        Self {
            site,
            shadow: shadow.map(|it| it.lock().unwrap_or_else(PoisonError::into_inner)),
            lookout: site.watched.map(Lookout::new),
            has_server: false,
            first_command: None,
            network: None,
            log: GuardLog::default(),
        }
    }

    /// All that it has seen, unless the commands have looked at a change that is in no crash state.
    pub fn finish(self) -> Result<GuardLog, NoVerdict> {
        match self.lookout.filter(|it| !it.seen.is_empty()) {
            Some(lookout) => {
                let why = "a command that judges the crash states looks there";
                Err(NoVerdict::Unjudgeable(outside::refusal(&lookout.seen, why)))
            }
            None => Ok(self.log),
        }
    }

    pub fn is_of_program(&mut self, job: JobId) -> bool {
        self.has_server |= job.role == Role::Server;
        match job.role {
            Role::Server => true,
            Role::Command => *self.first_command.get_or_insert(job) == job || !self.has_server,
            Role::Probe => false,
        }
    }

    /// Shows the lookout each path that a call names, and each link that it passes through.
    fn look_out(&mut self, tracee: Tracee, call: &Call) {
        let Some(mut lookout) = self.lookout.take() else {
            return;
        };
        for (position, file) in call.files.iter().enumerate() {
            match (file, &call.action) {
                (Target::Path(argument), action) => {
                    for link in &argument.links {
                        lookout.note(&Action::Stat, &self.apparent(link.clone()), false);
                    }
                    lookout.note(action, &self.apparent(argument.path.clone()), position == 1);
                }
                (Target::Descriptor(_), Action::List) => {
                    if let Ok(dir) = tracee.path_of(file) {
                        lookout.note_listing(&self.apparent(dir));
                    }
                }
                // It was judged when it was opened.
                (Target::Descriptor(_), _) => {}
            }
        }
        self.lookout = Some(lookout);
    }

    /// Notes a write through a descriptor, once the program has opened some file outside the data.
    fn note_write(&mut self, tracee: Tracee, call: &Call) {
        let writes = call.action.is_change() || matches!(call.action, Action::Map { .. });
        if let [file @ Target::Descriptor(_)] = &call.files[..]
            && writes
            && !self.log.strays.0.is_empty()
            && let Ok(location) = tracee.path_of(file)
        {
            let apparent = self.apparent(location);
            self.log.strays.note_write(&apparent);
        }
    }

    /// Shared memory, a semaphore or a queue outlives a kill, as a file outside the data does. We do not see what a
    /// program does to it, so to ask for it counts as changing it.
    fn note_ipc(&mut self, tracee: Tracee, call: &Call, is_of_program: bool) {
        let Action::GetIpc {
            name: Some(name), ..
        } = &call.action
        else {
            return;
        };
        // Its segment only tells whether the last server is still running, and is made anew if not.
        if std::fs::read(tracee.proc("comm")).is_ok_and(|it| it == b"postgres\n") {
            return;
        }
        if let Some(lookout) = &mut self.lookout {
            lookout.note(&call.action, name, false);
        }
        if is_of_program {
            self.log
                .strays
                .0
                .entry(name.clone())
                .or_default()
                .is_written = true;
        }
    }

    pub fn shadow(&self) -> Option<&Shadow> {
        self.shadow.as_deref()
    }

    /// Lets the call through, redirects it or refuses it. Doing so twice for one call does no harm.
    pub fn admit(
        &mut self,
        stopped: &mut StoppedCall,
        call: &mut Call,
        job: JobId,
    ) -> Result<(), NoVerdict> {
        let is_of_program = self.is_of_program(job);
        self.look_out(stopped.tracee, call);
        self.note_ipc(stopped.tracee, call, is_of_program);
        if is_of_program {
            self.note_write(stopped.tracee, call);
        }
        let refusal = match call.action {
            Action::Unseen { interface } => {
                self.log.notes.insert(format!(
                    "{interface} was refused, since its writes cannot be seen; the program ran as it does on a \
                     host without it"
                ));
                Some(Errno::NOSYS)
            }
            Action::Unknown { number } => {
                self.log.notes.insert(format!(
                    "system call {number} is newer than this recorder, and was refused as an older kernel would"
                ));
                Some(Errno::NOSYS)
            }
            _ if needs_vetting(call) => self.vet_change(stopped.tracee, call, is_of_program)?,
            _ => self.vet_look(call),
        };
        let refusal = refusal.or_else(|| {
            let network = self.network.as_mut()?;
            network.vet(stopped.tracee, call, self.shadow.as_deref())
        });
        match refusal {
            Some(errno) => stopped.refuse(errno),
            None => self.redirect(stopped, call)?,
        }
        Ok(())
    }

    /// Whether the file lies on the file system of the user's data directory, which a `syncfs` of it covers.
    pub fn is_beside_data(&self, tracee: Tracee, file: &Target) -> bool {
        let path = tracee.path_of(file);
        path.is_ok_and(|path| self.shares_file_system(&self.apparent(path)))
    }

    /// Asks the host, since our mounts split what is one file system for the user.
    fn shares_file_system(&self, apparent: &Path) -> bool {
        let places = self.site.places;
        let device = |path: &Path| {
            let nearest = path.ancestors().find_map(|above| above.metadata().ok());
            nearest.map(|metadata| metadata.dev())
        };
        let data = places.original.as_deref().unwrap_or(self.site.real);
        places.of(apparent) == Place::Data
            || (apparent.is_absolute() && device(apparent) == device(data))
    }

    fn apparent(&self, location: PathBuf) -> PathBuf {
        match &self.shadow {
            Some(shadow) => shadow.apparent(&location),
            None => location,
        }
    }

    fn vet_look(&mut self, call: &Call) -> Option<Errno> {
        let shadow = self.shadow.as_mut()?;
        let Target::Path(argument) = call.files.first()? else {
            return None;
        };
        let apparent = shadow.apparent(&argument.path);
        match call.action {
            Action::Open { .. } => shadow.complete_listing(&apparent).err().map(errno_of),
            // Programs ask this to choose a folder for their temporary files.
            Action::TestWritable if self.site.places.of(&apparent) == Place::ReadOnly => {
                let real = apparent.metadata().ok()?;
                holds_data(&real).then_some(Errno::ROFS)
            }
            _ => None,
        }
    }

    fn vet_change(
        &mut self,
        tracee: Tracee,
        call: &mut Call,
        is_of_program: bool,
    ) -> Result<Option<Errno>, NoVerdict> {
        let mut subjects = Vec::new();
        for file in &call.files {
            // With a bad descriptor, the kernel refuses the call.
            let Ok(location) = tracee.path_of(file) else {
                return Ok(None);
            };
            let apparent = self.apparent(location);
            let place = self.site.places.of(&apparent);
            let is_plain = place == Place::Data && call.files.len() == 1;
            let lies_in_data = |link: &PathBuf| self.site.places.of(link) == Place::Data;
            subjects.push(Subject {
                is_linked: matches!(file, Target::Path(it) if it.links.iter().any(lies_in_data)),
                real: (!is_plain).then(|| tracee.metadata(file).ok()).flatten(),
                place,
                apparent,
            });
        }
        if let Some(errno) = self.vet_data_directory(&call.action, &subjects)? {
            return Ok(Some(errno));
        }
        let first = &subjects[0];
        let crosses = subjects.iter().any(|it| it.place != first.place);
        if crosses {
            self.note_crossing(&subjects);
            return Ok(Some(Errno::XDEV));
        }
        if first.place == Place::Data || !would_change(&call.action, first) {
            return Ok(None);
        }
        if is_of_program {
            self.log.strays.note(&call.action, &subjects);
        }
        if first.place == Place::ReadOnly {
            self.log.refused.insert(first.apparent.clone());
            return Ok(self.shadow.is_some().then_some(Errno::ROFS));
        }
        if first.place == Place::Private {
            for (file, subject) in call.files.iter_mut().zip(&subjects) {
                if let Err(errno) = self.make_private(&call.action, file, subject, tracee) {
                    return Ok(Some(errno));
                }
            }
        }
        Ok(None)
    }

    /// The data directory itself stays where it is, as a mount point does.
    fn vet_data_directory(
        &self,
        action: &Action,
        subjects: &[Subject],
    ) -> Result<Option<Errno>, NoVerdict> {
        let places = self.site.places;
        let top = places.original.as_ref().unwrap_or(&places.data);
        let Some(subject) = subjects.iter().find(|it| top.starts_with(&it.apparent)) else {
            return Ok(None);
        };
        match action {
            Action::Rename { .. } if places.original.is_some() => {
                Err(NoVerdict::TouchesOriginal(subject.apparent.clone()))
            }
            Action::Rename { .. } | Action::Remove => Ok(Some(Errno::BUSY)),
            _ => Ok(None),
        }
    }

    /// A file that moved in from outside would bring a history that we have not seen, so the call fails as
    /// it does across file systems.
    fn note_crossing(&mut self, subjects: &[Subject]) {
        let [source, destination] = subjects else {
            unreachable!("only a link or a rename names two files");
        };
        let involves_data = source.place == Place::Data || destination.place == Place::Data;
        if !involves_data || source.real.is_none() {
            return;
        }
        let remark = "a file was renamed or linked into or out of the data directory, which failed as it does \
                      across file systems (EXDEV); to check that step, choose a directory that holds both paths";
        // Where the call would have worked, the program would not have taken the path that we record.
        let may_work_elsewhere =
            self.site.places.original.is_none() || self.shares_file_system(&source.apparent);
        let brings_new_data = destination.place == Place::Data && source.place != Place::ReadOnly;
        if brings_new_data && may_work_elsewhere {
            self.log.doubts.insert(remark.into());
        } else {
            self.log.notes.insert(remark.into());
        }
    }

    /// Points `file` at a stand-in that the call may change.
    fn make_private(
        &mut self,
        action: &Action,
        file: &mut Target,
        subject: &Subject,
        tracee: Tracee,
    ) -> Result<(), Errno> {
        let Some(shadow) = &mut self.shadow else {
            return Ok(());
        };
        let Target::Path(argument) = file else {
            // A descriptor of the real file cannot be pointed elsewhere.
            let is_real = tracee.path_of(file).is_ok_and(|it| it == subject.apparent);
            return if is_real { Err(Errno::ROFS) } else { Ok(()) };
        };
        let is_dir = subject.real.as_ref().is_some_and(Metadata::is_dir);
        if is_dir && matches!(action, Action::Rename { .. }) && !shadow.owns(&subject.apparent) {
            // An overlay mount says the same, and programs then copy the directory.
            return Err(Errno::XDEV);
        }
        let keep_bytes = match action {
            Action::Remove => false,
            Action::Open { flags } => flags & O_TRUNC == 0,
            _ => true,
        };
        let location = shadow
            .claim(&subject.apparent, keep_bytes)
            .map_err(errno_of)?;
        if matches!(action, Action::Remove) {
            shadow
                .complete_listing(&subject.apparent)
                .map_err(errno_of)?;
        }
        argument.is_diverted |= argument.path != location;
        argument.path = location;
        Ok(())
    }

    fn redirect(&self, stopped: &mut StoppedCall, call: &Call) -> Result<(), NoVerdict> {
        for file in &call.files {
            let Target::Path(argument) = file else {
                continue;
            };
            if !argument.is_diverted || stopped.redirect(argument)? {
                continue;
            }
            let apparent = self.apparent(argument.path.clone());
            match self.site.places.of(&apparent) {
                Place::Data if call.action.is_change() => {
                    return Err(NoVerdict::TouchesOriginal(apparent));
                }
                Place::Data => return Err(NoVerdict::ReadsOriginal(apparent)),
                // Programs fall back from `openat2` to calls that we can redirect.
                _ if matches!(call.action, Action::Open { .. }) => stopped.refuse(Errno::NOSYS),
                _ => stopped.refuse(Errno::NAMETOOLONG),
            }
        }
        Ok(())
    }
}

/// A descriptor that can write bytes was vetted when it was opened.
fn needs_vetting(call: &Call) -> bool {
    match (&call.action, call.files.first()) {
        (_, None) => false,
        (
            Action::Write(_) | Action::Clone | Action::Allocate { .. } | Action::Truncate { .. },
            Some(Target::Descriptor(_)),
        ) => false,
        (action, Some(_)) => action.is_change(),
    }
}

/// Whether the call would change stored data if we let it. If not, the kernel has the better answer:
/// `mkdir -p` relies on `EEXIST`, and `rm -f` on `ENOENT`.
fn would_change(action: &Action, subject: &Subject) -> bool {
    let Some(real) = &subject.real else {
        let creates = matches!(action, Action::Open { flags } if flags & O_CREAT != 0);
        return creates || matches!(action, Action::Make { .. } | Action::Bind { .. });
    };
    match action {
        Action::Make { .. } | Action::Bind { .. } => false,
        Action::Link | Action::Remove | Action::Rename { .. } => true,
        Action::Open { flags } if flags & O_TMPFILE == O_TMPFILE => true,
        Action::Open { flags } if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => false,
        Action::Open { flags } if flags & (O_ACCMODE | O_TRUNC) == O_RDONLY => false,
        Action::Open { .. } => real.is_file() && real.nlink() > 0,
        _ => subject.apparent.is_absolute() && real.nlink() > 0 && !is_terminal(&subject.apparent),
    }
}

/// Devices, pipes and sockets can be written on a read-only file system.
fn holds_data(real: &Metadata) -> bool {
    real.is_file() || real.is_dir()
}

fn is_terminal(path: &Path) -> bool {
    path.starts_with("/dev/pts")
}

fn errno_of(cause: std::io::Error) -> Errno {
    Errno::from_io_error(&cause).unwrap_or(Errno::IO)
}
