//! What surrounds a trial: the program that runs it, the planted bug, and the count of places reached.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crashgate_vfs::{Action, Layer, OnStep, Step, Vfs};
use serde::Serialize;

use crate::bugs::PlantedBug;
use crate::child::{Child, Launcher, Work, WorkKind};
use crate::env::{Env, Reached};
use crate::mount::Mount;
use crate::signature::Scope;
use crate::violation::Stop;

/// What the gate needs from the program that it runs in.
#[derive(Clone, Default)]
pub struct Host {
    /// Without it, each check that needs a child process is skipped.
    pub launcher: Option<Launcher>,
    /// Setting this ends the run, which then reports how far it got.
    pub interrupted: Arc<AtomicBool>,
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub host: Host,
    /// The name by which a child finds the same row of the matrix.
    pub layout: String,
    /// The test that the gate runs in, which is how its findings are replayed.
    pub test: Option<String>,
    /// How long one call into a recorded store may take, if the default is not wanted.
    pub call_timeout: Option<Duration>,
    pub bug: Option<PlantedBug>,
    pub scope: Scope,
    pub reached: Reached,
    /// Whether a store for the simulated disk is recorded as a real process, on the real `Vfs`.
    pub is_real_process: bool,
    /// Whether to search for the cause of a failing state. That is done once for each finding.
    pub diagnoses: bool,
}

impl Context {
    /// How long a real process of a race may take for one call.
    pub(crate) fn patience_for_a_call(&self) -> Duration {
        // Far above any real call, so that only a hang reaches it on a loaded machine.
        self.call_timeout.unwrap_or(Duration::from_secs(60))
    }

    pub(crate) fn new(host: &Host, layout: &str) -> Context {
        Context {
            host: host.clone(),
            layout: layout.into(),
            ..Context::default()
        }
    }

    pub(crate) fn bug_name(&self) -> Option<String> {
        self.bug.as_ref().map(|bug| bug.name.clone())
    }

    pub(crate) fn has_bug(&self, name: &str) -> bool {
        self.bug.as_ref().is_some_and(|bug| bug.name == name)
    }

    /// For runs that may take another course each time, whose places must not reach the report's counts.
    pub(crate) fn uncounted(&self) -> Context {
        Context {
            reached: Reached::default(),
            ..self.clone()
        }
    }

    /// Call this between any two pieces of work, so that an interrupt is obeyed soon.
    pub(crate) fn go_on(&self) -> Result<(), Stop> {
        if self.host.interrupted.load(Ordering::Relaxed) {
            return Err(Stop::Interrupted);
        }
        Ok(())
    }

    pub(crate) fn launcher(&self) -> Result<&Launcher, Stop> {
        let launcher = self.host.launcher.as_ref();
        launcher.ok_or_else(|| Stop::unable("this program cannot start itself as a child process"))
    }

    /// A child process that works on the same layout, with the same bug.
    pub(crate) fn child(
        &self,
        kind: WorkKind,
        details: &impl Serialize,
    ) -> Result<Child<'_>, Stop> {
        let work = Work {
            layout: self.layout.clone(),
            bug: self.bug_name(),
            kind,
            details: serde_json::to_value(details).map_err(Stop::unable)?,
        };
        Child::new(self.launcher()?, &work).map_err(Stop::unable)
    }

    /// A new process on `mount`.
    pub(crate) fn env(&self, mount: &Mount) -> Env {
        self.env_through(mount.new_process(), mount)
    }

    /// A process that reaches `mount` through `vfs`.
    pub(crate) fn env_through(&self, vfs: Arc<dyn Vfs>, mount: &Mount) -> Env {
        Env {
            is_simulated: mount.is_simulated(),
            ..self.env_on_real_files(vfs, &mount.root())
        }
    }

    pub(crate) fn env_on_real_files(&self, vfs: Arc<dyn Vfs>, root: &Path) -> Env {
        let vfs = match &self.bug {
            Some(bug) => bug.wrap(vfs),
            None => vfs,
        };
        let reached = self.reached.clone();
        let count_protocols = OnStep(move |step: Step| {
            if step.action == Action::Begin {
                reached.add(step.site, 1);
            }
            false
        });
        Env {
            vfs: count_protocols.over(vfs),
            root: root.into(),
            is_simulated: false,
            bug: self.bug_name(),
            patience: None,
            reached: self.reached.clone(),
        }
    }
}
