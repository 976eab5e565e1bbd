//! Finds the last checkpoint that a function reaches before anything that it does can depend on the state.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use enumset::EnumSet;

use super::Function;
use crate::NoVerdict;
use crate::outside::Changes;
use crate::program::Input;
use crate::record::builder::TraceBuilder;
use crate::record::call::{Action, Target};
use crate::record::observer::{Examined, Observer};
use crate::record::places::Place;
use crate::record::schedule::{Request, Scheduler};
use crate::record::site::Site;
use crate::record::syscalls::Group;
use crate::record::tasks::Tasks;
use crate::record::{on_own_thread, trace};

/// A runner announces a checkpoint by asking for a file of that name in this folder.
const ANNOUNCEMENTS: &str = "/.crashgate";

/// Where a function can be copied.
pub struct Checkpoint {
    pub name: String,
    /// The paths that the probe looked at, and of those the ones that it opened.
    looked_at: BTreeSet<PathBuf>,
    opened: BTreeSet<PathBuf>,
}

impl Checkpoint {
    /// Whether a new process might have met one of these changes on its way here. No tracer sees a server do so.
    pub fn may_depend_on(&self, changes: &Changes) -> bool {
        let is_changed = |path: &PathBuf| changes.covering(path).is_some();
        let lists_a_change = |path: &PathBuf| changes.entries_of(path).next().is_some();
        self.looked_at.iter().any(is_changed) || self.opened.iter().any(lists_a_change)
    }
}

/// Holds the first call that touches anything for ever, so the probe changes nothing.
struct Probe<'a> {
    site: Site<'a>,
    /// The folders whose files depend on the state.
    varying: &'a [PathBuf],
    /// Whether each call has a standard input of its own.
    has_input: bool,
    checkpoint: Option<String>,
    has_touched: bool,
    looked_at: BTreeSet<PathBuf>,
    opened: BTreeSet<PathBuf>,
}

/// `None` if the runner never started.
pub fn last_checkpoint(
    site: Site,
    function: &Function,
    varying: &[PathBuf],
) -> Result<Option<Checkpoint>, NoVerdict> {
    let script = function.for_copying(site, "CRASHGATE_PROBE", "1").into();
    let site = Site {
        node_hook: None,
        watched: None,
        ..site
    };
    let mut probe = Probe {
        site,
        varying,
        has_input: matches!(function.program.input, Input::Bytes(_)),
        checkpoint: None,
        has_touched: false,
        looked_at: BTreeSet::new(),
        opened: BTreeSet::new(),
    };
    on_own_thread(|| {
        trace(
            site,
            &script,
            &mut Observer::new(site, None, None),
            &mut probe,
        )
    })?;
    Ok(probe.checkpoint.map(|name| Checkpoint {
        name,
        looked_at: probe.looked_at,
        opened: probe.opened,
    }))
}

impl Probe<'_> {
    fn touches(&self, action: &Action, path: &Path) -> bool {
        let places = self.site.places;
        // Runtimes ask where they are, and the top folder is always there.
        if path == places.data && matches!(action, Action::Stat | Action::Visit) {
            return false;
        }
        if self.has_input && (path == Path::new("/dev/stdin") || path.ends_with("fd/0")) {
            return true;
        }
        let is_kernels = path.starts_with("/proc") || path == Path::new("/dev/null");
        let varies = matches!(places.of(path), Place::Data | Place::Writable)
            || self.varying.iter().any(|folder| path.starts_with(folder));
        !is_kernels && (varies || action.is_change())
    }
}

impl Scheduler for Probe<'_> {
    fn groups(&self) -> EnumSet<Group> {
        match self.has_input {
            true => Group::Lookups | Group::Network | Group::Reads,
            false => Group::Lookups | Group::Network,
        }
    }

    fn holds(&mut self, examined: &Examined, _: Option<&TraceBuilder>) -> bool {
        let action = &examined.call.action;
        let arguments = examined.call.files.iter().filter_map(|file| match file {
            Target::Path(argument) => Some(argument),
            Target::Descriptor(_) => None,
        });
        let mut touches = matches!(action, Action::Bind { .. } | Action::Reach { .. });
        let is_input = |file: &Target| matches!(file, Target::Descriptor(0));
        touches |= self.has_input && examined.call.files.iter().any(is_input);
        for path in arguments.flat_map(|it| it.links.iter().chain([&it.path])) {
            match path.strip_prefix(ANNOUNCEMENTS) {
                Ok(name) if !self.has_touched => self.checkpoint = name.to_str().map(Into::into),
                _ => touches |= self.touches(action, path),
            }
            self.looked_at.insert(path.clone());
            if matches!(action, Action::Open { .. }) {
                self.opened.insert(path.clone());
            }
        }
        // Before the runner starts, a launcher such as pyenv's looks for its settings in the working directory.
        self.has_touched |= touches && self.checkpoint.is_some();
        self.has_touched
    }

    fn gives_up(&mut self, _: &Tasks) -> bool {
        self.has_touched
    }

    fn choose(&mut self, _: &[Request], _: &Tasks) -> Option<usize> {
        None
    }
}
