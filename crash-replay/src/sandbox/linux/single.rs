//! One sandbox: a copy of the data, and what confines the commands that run on it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, io};

use globset::GlobSet;

use super::layout::Folders;
use super::mirror::Mirror;
use super::refusals::Refusals;
use super::{port, room};
use crate::origin::{NODE_HOOK, NODE_HOOK_NAME};
use crate::outside::Changes;
use crate::poison::lock;
use crate::race::{Choice, Played, Rules};
use crate::real_files::{Permission, failed};
use crate::record::{
    self, Blueprint, Confinement, Identities, Patience, Places, Scheduler, Shadow, Site, SlowSyncs,
    Turns,
};
use crate::sandbox::Opened;
use crate::script::Script;
use crate::{Faults, Image, Ino, NoVerdict, Recording, Run};

/// What all the sandboxes of a check have in common.
pub struct Shared {
    /// The starting files, whose names come first in every directory.
    pub start: Mutex<Arc<Image>>,
    pub refusals: Mutex<Refusals>,
    /// What the program has changed outside the data, in any of its runs. No other command may depend on that.
    pub strays: Mutex<Arc<Changes>>,
    pub ignored_outside: GlobSet,
    /// The inodes that commands have opened or changed.
    pub opened: Opened,
    /// Whether commands that are not recorded are told the original's inode numbers too.
    pub shows_identities: AtomicBool,
    pub hides_tmpfs: bool,
    pub cancel: Arc<AtomicBool>,
    /// Where commands find the files that we put aside for them.
    pub aside: PathBuf,
    pub takes_stacks: bool,
}

pub(crate) struct Sandbox {
    shared: Arc<Shared>,
    folders: Folders,
    places: Places,
    mirror: Mutex<Mirror>,
    /// Of the state that is shown, once a command has needed them.
    identities: OnceLock<Mutex<Identities>>,
    confinement: Confinement,
    /// How to make a fresh namespace, if there is one.
    blueprint: Option<Blueprint>,
    port: u16,
    /// Whether each state has a loopback network of its own, in which the port is always free.
    has_own_network: bool,
    /// Whether it has shown a state before.
    is_used: bool,
}

impl Sandbox {
    /// Fails if the host forbids the namespace. `own_port` asks for a network of its own.
    pub(super) fn in_namespace(
        shared: Arc<Shared>,
        folders: Folders,
        places: Places,
        staging: &std::path::Path,
        own_port: Option<u16>,
    ) -> io::Result<Self> {
        let binds = [
            (&*folders.data, &*places.data),
            (&*folders.aside, &*shared.aside),
        ];
        let blueprint = Blueprint::new(&places, &binds, staging)?;
        Ok(Self {
            confinement: Confinement::Namespace(blueprint.build()?),
            blueprint: Some(blueprint),
            mirror: Mutex::new(Mirror::new(folders.data.clone())),
            port: own_port.unwrap_or_else(port::pick),
            has_own_network: own_port.is_some(),
            is_used: false,
            identities: OnceLock::new(),
            shared,
            folders,
            places,
        })
    }

    /// Changes to the private places go below `private`.
    pub(super) fn under_tracer(
        shared: Arc<Shared>,
        folders: Folders,
        places: Places,
        private: PathBuf,
    ) -> Self {
        let shadow = Shadow::new(places.clone(), private);
        Self {
            confinement: Confinement::Shadow(Box::new(Mutex::new(shadow))),
            blueprint: None,
            mirror: Mutex::new(Mirror::new(folders.data.clone())),
            port: port::pick(),
            has_own_network: false,
            is_used: false,
            identities: OnceLock::new(),
            shared,
            folders,
            places,
        }
    }

    /// Makes the copy hold `state`, and forgets all else that earlier commands have left.
    pub(super) fn show(&mut self, state: &Image) -> Result<(), NoVerdict> {
        if std::mem::replace(&mut self.is_used, true) {
            self.refresh()?;
        }
        self.identities.take();
        let start = lock(&self.shared.start).clone();
        lock(&self.mirror).show(state, start, &self.shared.cancel)
    }

    fn refresh(&mut self) -> io::Result<()> {
        match &mut self.confinement {
            Confinement::Shadow(shadow) => lock(shadow).clear()?,
            Confinement::Namespace(namespace) if self.has_own_network || !namespace.is_clean() => {
                *namespace = self
                    .blueprint
                    .as_ref()
                    .expect("it was built from one")
                    .build()?;
            }
            Confinement::Namespace(_) => {}
        }
        if !self.has_own_network && !port::is_free(self.port) {
            self.port = port::pick();
        }
        Ok(())
    }

    fn site(&self) -> Site<'_> {
        Site {
            real: &self.folders.data,
            places: &self.places,
            confinement: Some(&self.confinement),
            port: Some(self.port),
            node_hook: None,
            identities: None,
            watched: None,
            cancel: &self.shared.cancel,
        }
    }

    fn identities(&self) -> io::Result<&Mutex<Identities>> {
        if let Some(known) = self.identities.get() {
            return Ok(known);
        }
        let learn = |mirror: &Mirror| {
            Identities::new(&self.folders.data, mirror.shown(), self.shared.hides_tmpfs)
        };
        let learnt = lock(&self.mirror).unobserved(learn)?;
        Ok(self.identities.get_or_init(|| Mutex::new(learnt)))
    }

    /// What commands other than the program must not depend on, if there is anything.
    fn watched(&self) -> Option<Arc<Changes>> {
        Some(lock(&self.shared.strays).clone()).filter(|it| !it.0.is_empty())
    }

    fn confirm_room(&self, run: &Run, has_fault: bool) -> Result<(), NoVerdict> {
        room::confirm(&self.folders.data, run, has_fault, || {
            lock(&self.mirror).shown().bytes()
        })
    }

    /// Adds what has been opened since the state was shown to what all sandboxes know.
    pub(super) fn note_opened(&self) {
        self.shared.opened.add(self.opened());
    }

    /// Runs a script. Scripts that run on one shown state share its files and its private places.
    pub fn run(&self, script: &Script) -> Result<Run, NoVerdict> {
        let shows_identities = self.shared.shows_identities.load(Ordering::Relaxed);
        let watched = self.watched();
        let site = Site {
            identities: shows_identities.then(|| self.identities()).transpose()?,
            watched: watched.as_deref(),
            ..self.site()
        };
        let refusals = &self.shared.refusals;
        // The tracer is what sees a server listen, and which paths a command is refused or looks at.
        let needs_tracer = lock(refusals).is_first_run(&script.commands)
            || site.namespace().is_none()
            || script.server.is_some()
            || shows_identities
            || watched.is_some();
        let run = if needs_tracer {
            let (run, refused) = record::run_guarded(site, script)?;
            lock(refusals).add(refused, &run);
            run
        } else {
            let run = record::run_untraced(site, &script.commands)?;
            lock(refusals).add_complaints(&run);
            run
        };
        self.confirm_room(&run, false)?;
        Ok(run)
    }

    /// Records a script, with its server, as one trace. Nothing else may have run since the state was shown.
    pub fn record(&self, script: &Script, faults: Faults) -> Result<Recording, NoVerdict> {
        let under_test = script.commands.iter().find(|command| command.terminal);
        let patience = match (under_test, faults) {
            (Some(_), Faults::Off | Faults::List) => Patience::FULL,
            _ => Patience::BRIEF,
        };
        let favours_children = under_test.is_some_and(|program| program.favours_children);
        let mut scheduler = SlowSyncs::new(patience, favours_children);
        let mut recording = self.record_with(script, faults, &mut scheduler)?;
        recording.has_overlap = scheduler.has_seen_overlap();
        recording.overtakings = scheduler.overtakings();
        Ok(recording)
    }

    /// Runs the commands of a script against each other, in the order of `schedule`.
    pub fn race(
        &self,
        script: &Script,
        rules: Rules,
        schedule: &[Choice],
    ) -> Result<Played, NoVerdict> {
        let mut turns = Turns::new(rules, schedule);
        let recording = match rules.takes_stacks {
            true => self.record_with(script, Faults::Off, &mut turns)?,
            false => self.record_at(self.site(), script, Faults::Off, &mut turns)?,
        };
        turns.finish(recording)
    }

    /// As [`record`](Self::record), with the calls on the data in the order that `scheduler` chooses.
    pub fn record_with(
        &self,
        script: &Script,
        faults: Faults,
        scheduler: &mut dyn Scheduler,
    ) -> Result<Recording, NoVerdict> {
        let hook = || self.write_aside(NODE_HOOK_NAME, NODE_HOOK.as_bytes()).ok();
        let hook = self.shared.takes_stacks.then(hook).flatten();
        let site = Site {
            node_hook: hook.as_deref(),
            ..self.site()
        };
        self.record_at(site, script, faults, scheduler)
    }

    fn record_at(
        &self,
        site: Site,
        script: &Script,
        faults: Faults,
        scheduler: &mut dyn Scheduler,
    ) -> Result<Recording, NoVerdict> {
        let is_the_program = script.commands.iter().any(|command| command.terminal);
        let watched = self.watched().filter(|_| !is_the_program);
        let site = Site {
            identities: Some(self.identities()?),
            watched: watched.as_deref(),
            ..site
        };
        let start = lock(&self.mirror).shown().clone();
        let unverified = record::record(site, start, script, faults, scheduler)?;
        lock(&self.shared.refusals).add(unverified.refused, &unverified.recording.run);
        self.confirm_room(&unverified.recording.run, unverified.recording.injected)?;
        if is_the_program {
            let strays = unverified
                .recording
                .strays
                .that_matter(|path| self.shared.ignored_outside.is_match(path));
            Arc::make_mut(&mut lock(&self.shared.strays)).add(strays);
        }
        let start = &unverified.recording.trace.start;
        lock(&self.mirror)
            .unobserved(|_| record::verify(start, &unverified.end, &self.folders.data))?;
        Ok(unverified.recording)
    }

    /// Whether what has run since the state was shown may have changed the data, if only for a moment.
    pub fn has_changed(&self) -> bool {
        lock(&self.mirror).has_changed()
    }

    /// The files that commands have read since the state was shown; `None` if any may have been.
    pub fn paths_read(&self) -> Option<BTreeSet<PathBuf>> {
        lock(&self.mirror).paths_read()
    }

    /// The inodes of the state that commands have opened or changed; `None` if any may have been.
    pub fn opened(&self) -> Option<Vec<Ino>> {
        lock(&self.mirror).opened()
    }

    /// The files as they are now, to be the start of the check.
    pub fn load_start(&self) -> Result<Image, NoVerdict> {
        let dir = &self.folders.data;
        crate::sandbox::size::refuse_if_too_large(dir)?;
        let mut identities = lock(self.identities()?);
        let mut mirror = lock(&self.mirror);
        let files = Image::load_with(dir, Permission::Take, &mut |real| Some(identities.of(real)))?;
        mirror.forget();
        *lock(&self.shared.start) = Arc::new(files.clone());
        Ok(files)
    }

    /// Writes a file for commands to read, outside the data directory. Gives the path at which they see it.
    pub fn write_aside(&self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let path = self.folders.aside.join(name);
        fs::write(&path, bytes).map_err(failed("write", &path))?;
        Ok(self.shared.aside.join(name))
    }
}
