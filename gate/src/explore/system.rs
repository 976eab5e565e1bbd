//! A [`Layout`] as a [`System`]: it runs one action, and judges where each move lands.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crash_replay::explore::{
    Crashed, Cuts, Disk, Ending, Explorer, Failures, Key, Landing, Move, NamedFault, Offer, Role,
    Run, System, Version,
};
use crash_replay::{
    FaultKind, Model, ModelSet, Options, SideFiles, SideMode, State, StateSpace, Tears,
};

use super::diagnosis;
use super::dropped_pages::DroppedPages;
use super::node::{Node, Use};
use super::runs::{self, Outcome};
use super::story::Story;
use crate::action::{Action, Process};
use crate::case::Case;
use crate::context::Context;
use crate::judge::{Judge, Phase, Rigour, Timeline};
use crate::keys::{self, FileKeys, Sameness, key_of};
use crate::layout::{Backend, Layout, is_side_path};
use crate::report::Property;
use crate::signature::Signature;
use crate::suites::tally::{Tally, digest_within};
use crate::violation::Stop;

/// Far above the states that one operation of a small store leaves.
const STATES_PER_MOVE: usize = 2000;

/// The errors that a call on the simulated disk can meet.
pub(super) const ERRORS: [FaultKind; 6] = [
    FaultKind::NoSpace,
    FaultKind::Io,
    FaultKind::ShortWrite,
    FaultKind::FailedSync,
    FaultKind::ReadError,
    FaultKind::TooManyFiles,
];

type Offers<'a, L> = Box<dyn Fn(&Node<L>) -> Vec<Offer<Action>> + 'a>;

/// How the nodes of a search are kept and told apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// A few moves of whole cases. Every node keeps its whole trace, leases included.
    Script,
    /// A path of single operations. Nodes differ by every byte, and only those that are kept are settled.
    Path,
    /// Nodes are merged by their keys, and keep no story. One with more unsynced changes is out of bounds.
    Closure { unsynced_max: usize },
}

/// What a search counts as its cases.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    CrashStates,
    Faults,
    Nothing,
}

pub(super) struct Store<'a, L: Layout> {
    pub judge: Judge<'a, L>,
    mode: Mode,
    pub unit: Unit,
    /// Whether faults that had one effect on the same files are run only once.
    pub shares_runs: bool,
    /// Whether it may pass over a state that cannot be judged, as a walk may. Any other search stops there.
    pub is_a_sample: bool,
    offers: Offers<'a, L>,
    /// The file systems that a finding may name.
    models: ModelSet,
    pub tally: Tally,
    /// The key of the disk of each node that a closure has kept.
    pub kept: Vec<u64>,
    /// How long the operations themselves have taken.
    pub time_in_operations: Duration,
    case_digest: u64,
}

/// How single operations are crashed. POSIX allows all that the other models do, so it stands for them.
pub(super) fn power_cuts<L: Layout>(models: ModelSet, cuts: Cuts) -> Failures {
    let mut failures = Failures::default();
    failures.cuts = cuts;
    failures.states_max = usize::MAX;
    failures.search = search_options::<L>(match models.contains(Model::Posix) {
        true => Model::Posix.into(),
        false => models,
    });
    failures
}

fn search_options<L: Layout>(models: ModelSet) -> Options {
    let mut options = Options::default();
    options.models = models;
    options.tears = Tears::None;
    options.budget = STATES_PER_MOVE;
    options.side_files = Some(SideFiles::new(SideMode::EveryVariant, is_side_path::<L>));
    options
}

impl<'a, L: Layout> Store<'a, L> {
    /// Runs the case's setup. `offers` gives the actions that may follow at a node.
    pub(super) fn explorer(
        case: &'a Case<L>,
        context: &'a Context,
        mode: Mode,
        models: ModelSet,
        offers: impl Fn(&Node<L>) -> Vec<Offer<Action>> + 'a,
    ) -> Result<Explorer<Self>, Stop> {
        let mut judge = Judge::new(case, context)?;
        judge.rigour = match mode {
            Mode::Script => Rigour::Repeats,
            Mode::Path => Rigour::Reads,
            Mode::Closure { .. } => Rigour::Settles,
        };
        Ok(Explorer::new(Store {
            judge,
            mode,
            unit: Unit::Nothing,
            shares_runs: false,
            is_a_sample: false,
            offers: Box::new(offers),
            models,
            tally: Tally::default(),
            kept: Vec::new(),
            time_in_operations: Duration::ZERO,
            case_digest: case.digest(),
        }))
    }

    /// The node that the case's setup leaves, and its key.
    pub(super) fn start(&self) -> (Node<L>, Key) {
        let disk = Disk::durable(self.judge.start.clone(), 0);
        let (files, disk_key, _) = self.keys(&disk);
        let node = Node {
            disk,
            files,
            disk_key,
            phase: self.judge.first_phase.clone(),
            interrupted: None,
            moves: 0,
            handles: Default::default(),
            story: None,
        };
        let key = self.key(&node);
        (node, key)
    }

    /// The keys of what a process sees and of the whole disk, and how many changes to data are unsynced.
    fn keys(&self, disk: &Disk) -> (FileKeys, Key, usize) {
        let mut older = disk.older_versions(keys::role::<L>);
        let unsynced = older.len();
        let Sameness::Renamed { sees_leases } = self.judge.sameness else {
            let files = self.judge.keys(disk.files());
            let at_risk = keys::sum(&older, |version| Some(version.key()));
            return (files, files.all.wrapping_add(at_risk), unsynced);
        };
        let mut versions = Version::list(disk.files(), keys::role::<L>);
        // A counter must be renamed alike wherever the disk has it, and the judge sees only the files.
        let unrenamed = (!older.is_empty()).then(|| versions.clone());
        L::rename(&mut versions);
        let files = keys::keys_of_renamed(&versions, sees_leases);
        if let Some(unrenamed) = unrenamed {
            versions = unrenamed;
            versions.append(&mut older);
            L::rename(&mut versions);
        }
        L::merge(&mut versions);
        (files, keys::key_of_disk(&versions), unsynced)
    }

    fn key(&self, node: &Node<L>) -> Key {
        let handles = (node.handles.each_ref())
            .map(|handle| handle.as_ref().map(|it| (it.key, node.moves - it.moves)));
        let promise = (
            node.phase.world.key,
            node.interrupted,
            node.phase.has_orphaned_pages,
        );
        match (self.mode, self.judge.sameness) {
            // The model follows from the files, and every state that they may leave has been judged.
            (Mode::Closure { .. }, Sameness::Renamed { .. }) => {
                key_of((node.disk_key, handles, node.phase.has_orphaned_pages))
            }
            (Mode::Closure { .. }, _) => key_of((node.disk_key, promise)),
            (Mode::Script | Mode::Path, _) => key_of((node.disk_key, handles, promise, node.moves)),
        }
    }

    /// The handles that are open after a move.
    fn handles_after(&self, node: &Node<L>, step: &Move<Action>) -> [Option<Arc<Use>>; 2] {
        let has_lost_power = !matches!(step.ending, Ending::Completed | Ending::Killed { .. });
        // A format may let a handle overlook damage.
        if has_lost_power || matches!(step.action, Action::Damage(_)) {
            return Default::default();
        }
        let mut handles = node.handles.clone();
        if let Some(Process::Handle { number, stays_open }) = step.action.by()
            && let Some(handle) = handles.get_mut(number)
        {
            let earlier = handle.take();
            let earlier_key = earlier.as_ref().map(|it| it.key);
            *handle = (stays_open && step.ending == Ending::Completed).then(|| {
                Arc::new(Use {
                    key: key_of((earlier_key, node.files.all, &step.action, &step.fault)),
                    earlier,
                    files: node.disk.files().clone(),
                    now_ms: node.disk.now_ms(),
                    action: step.action.clone(),
                    fault: step.fault.as_deref().cloned(),
                    moves: node.moves + 1,
                })
            });
        }
        handles
    }

    /// Moves a violation to the simplest crash state that shows one, and finds its causes if they are wanted.
    fn simplest(&mut self, crashed: &Crashed, timeline: &Timeline<L>, stop: Stop) -> (State, Stop) {
        let mut crashed = crashed.clone();
        if self.mode != Mode::Script {
            self.name_every_model(&mut crashed);
        }
        let phase = timeline.after_marks(diagnosis::marks_before(&crashed.state, &crashed));
        // A black box may have several bugs, and a simpler state must not trade this one for another.
        let is_alike = |other: &Stop| match (&stop, other) {
            (Stop::Violation(ours), Stop::Violation(theirs)) => {
                !L::IS_BLACK_BOX || Signature::of(ours).is_same_symptom(&Signature::of(theirs))
            }
            _ => false,
        };
        let mut violation_in = |state: &State| {
            let stop = self.judge.state(phase, &state.image()).err();
            stop.filter(is_alike)
        };
        let simplest = crash_replay::shrink(&crashed.state, |it| violation_in(it).is_some());
        let mut stop = violation_in(&simplest).unwrap_or(stop);
        if self.judge.context.diagnoses {
            let causes = diagnosis::causes(&mut self.judge, timeline, &crashed);
            stop = stop.amend(|violation| violation.causes = causes);
        }
        (simplest, stop)
    }

    /// Finds the same state in a search of every selected model, so that it says which of them leave it.
    fn name_every_model(&self, crashed: &mut Crashed) {
        let mut options = Options::clone(&crashed.options);
        options.models = self.models;
        let identity = |state: &State| (state.phase(), state.digest());
        let Ok(space) = StateSpace::new(crashed.state.trace(), &options) else {
            return;
        };
        if let Some(same) = (space.states()).find(|it| identity(it) == identity(&crashed.state)) {
            (crashed.state, crashed.options) = (same, Arc::new(options));
        }
    }

    fn count_fault(&mut self, action: &Action, fault: Option<&NamedFault>) {
        let has_a_failed_step = matches!(
            action,
            Action::Write {
                failed_step: Some(_),
                ..
            }
        );
        if self.unit == Unit::Faults && (fault.is_some() || has_a_failed_step) {
            let identity = key_of((action, fault, self.judge.context.is_real_process));
            let digest = digest_within(self.case_digest, identity.to_le_bytes());
            self.tally.add_case(digest);
        }
    }
}

impl<L: Layout> System for Store<'_, L> {
    type Node = Node<L>;
    type Action = Action;
    type Outcome = Outcome<L>;
    type Stop = Stop;

    fn disk(node: &Node<L>) -> &Disk {
        &node.disk
    }

    fn role(&self, path: &Path) -> Role {
        match keys::role::<L>(path) {
            // A script's power cuts vary the leases too.
            Role::Lease if self.mode == Mode::Script => Role::Side,
            role => role,
        }
    }

    fn enter(&mut self, node: &mut Node<L>) -> Result<(), Stop> {
        if self.mode == Mode::Script {
            return Ok(());
        }
        node.disk.fold()?;
        // Any other model finds what a lost operation leaves from that operation alone.
        let reads_any_files = L::BACKEND == Backend::Simulated && !L::IS_BLACK_BOX;
        match node.disk.at_risk() {
            None => node.phase = Phase::at_rest(node.phase.world.clone()),
            Some(trace) if reads_any_files => {
                let mut options = power_cuts::<L>(self.models, Cuts::AtTheEnd).search;
                options.side_files = Some(SideFiles::new(SideMode::OneVariant, is_side_path::<L>));
                node.phase.put_at_risk(trace, options);
            }
            Some(_) => {}
        }
        if node.handles.iter().all(Option::is_none) {
            node.disk.free_unnamed_files();
        }
        Ok(())
    }

    fn offers(&self, node: &Node<L>) -> Vec<Offer<Action>> {
        let skipped = &self.judge.context.scope.skipped_faults;
        let mut offers = (self.offers)(node);
        for offer in &mut offers {
            (offer.failures.fault_kinds).retain(|kind| !skipped.contains(kind));
        }
        offers
    }

    fn passes_over(&mut self, stop: &Stop) -> bool {
        self.tally.passes_over(stop, &self.judge.context.scope)
    }

    fn failures_like(&self, step: &Move<Action>) -> Failures {
        let mut failures = power_cuts::<L>(self.models, Cuts::Never);
        match step.ending {
            Ending::Killed { .. } => {
                (failures.kills_max, failures.kills_at_leases) = (usize::MAX, true)
            }
            Ending::Torn { .. } => failures.torn_writes_max = usize::MAX,
            Ending::PowerCut { .. } => failures.cuts = Cuts::Anywhere,
            _ => {}
        }
        if let Some(fault) = &step.fault {
            failures.fault_kinds = vec![fault.numbered.kind];
            failures.lasting_faults = fault.numbered.lasting;
            failures.faults_max = usize::MAX;
        }
        failures
    }

    fn record(
        &mut self,
        node: &Node<L>,
        action: &Action,
        fault: Option<&NamedFault>,
        lists_calls: bool,
    ) -> Result<Run<Outcome<L>>, Stop> {
        let Judge { case, context, .. } = self.judge;
        context.go_on()?;
        let story = |trace, remark| Story {
            earlier: node.story.clone(),
            action: action.clone(),
            fault: fault.cloned(),
            ending: Ending::Completed,
            trace: Arc::new(trace),
            remark,
            notes: Vec::new(),
            state: None,
        };
        let started = Instant::now();
        let acted = runs::act(case, node, action, fault, lists_calls, context);
        self.time_in_operations += started.elapsed();
        let acted = acted.map_err(|stop| story(Default::default(), None).tell(case, stop))?;
        let timeline = acted.judge(&mut self.judge, node, action, fault);
        let timeline = timeline
            .map_err(|stop| story(acted.run.trace.clone(), acted.error()).tell(case, stop))?;
        self.count_fault(action, fault.filter(|_| acted.run.has_struck));
        Ok(acted.into_run(action, timeline))
    }

    fn land(
        &mut self,
        node: &Node<L>,
        step: &Move<Action>,
        run: &Run<Outcome<L>>,
        landing: Landing,
    ) -> Result<Option<(Node<L>, Key)>, Stop> {
        let Outcome {
            timeline,
            error,
            view,
            notes,
            damaged,
        } = &run.outcome;
        let Landing {
            mut disk,
            marks,
            crashed,
            ..
        } = landing;
        let story = |state| Story {
            earlier: node.story.clone(),
            action: step.action.clone(),
            fault: step.fault.as_deref().cloned(),
            ending: step.ending,
            trace: run.trace.clone(),
            remark: (error.clone()).or_else(|| damaged.as_ref().map(|(_, what)| what.clone())),
            notes: notes.clone(),
            state,
        };
        let after_damage;
        let mut phase = timeline.after_marks(marks);
        if let Some((files, _)) = damaged {
            // What damage destroys is not the store's fault, so the model starts again from the files.
            disk = Disk::durable(files.clone(), disk.now_ms());
            after_damage = Phase::at_rest(self.judge.loaded(files)?);
            phase = &after_damage;
        }

        let (files, disk_key, unsynced) = self.keys(&disk);
        let judged = self.judge.state_with_keys(phase, disk.files(), files);
        let judged = judged.and_then(|world| {
            if let Some(view) = view.as_ref().filter(|_| step.ending == Ending::Completed) {
                let accepted = self.judge.case.layout.accepts(&world.model, view);
                accepted.map_err(|why| Property::Readable.broken(why))?;
            }
            Ok(world)
        });
        let world = match (judged, &crashed) {
            (Ok(world), _) => world,
            (Err(Stop::Unable(_)), Some(_)) if self.is_a_sample && phase.has_too_much_at_risk() => {
                return Ok(None);
            }
            (Err(stop), Some(crashed)) if stop.is_violation() => {
                // Shrinking is dear, and a known finding needs none.
                let (told, case) = (story(Some(crashed.state.clone())), self.judge.case);
                let stop = stop
                    .needing(told.needs(case))
                    .among(|| told.operations(case));
                if self.judge.context.scope.recognise(&stop).is_some() {
                    return Err(stop);
                }
                let (simplest, stop) = self.simplest(crashed, timeline, stop);
                return Err(story(Some(simplest)).tell(self.judge.case, stop));
            }
            (Err(stop), _) => return Err(story(None).tell(self.judge.case, stop)),
        };

        let state = crashed.map(|crashed| crashed.state);
        if let Some(state) = state.as_ref().filter(|_| self.unit == Unit::CrashStates) {
            self.tally.add_crash_state(state);
        }
        let dropped_pages = DroppedPages::after(&node.disk, step, &run.trace);
        if dropped_pages == DroppedPages::Abandoned {
            return Ok(None);
        }
        let keeps_stories = match self.mode {
            Mode::Closure { unsynced_max } if unsynced > unsynced_max => return Ok(None),
            Mode::Closure { .. } => false,
            Mode::Script | Mode::Path => true,
        };
        let has_lost_power = !matches!(step.ending, Ending::Completed | Ending::Killed { .. });
        let mut next = Node {
            disk,
            files,
            disk_key,
            phase: match has_lost_power {
                true => Phase::at_rest(world),
                false => phase.ended_in(world),
            },
            interrupted: phase.in_flight,
            moves: node.moves + 1,
            handles: self.handles_after(node, step),
            story: keeps_stories.then(|| Arc::new(story(state))),
        };
        next.phase.has_orphaned_pages = next.disk.unsynced_changes() > 0
            && (next.phase.has_orphaned_pages || dropped_pages == DroppedPages::Unsettled);
        let key = self.key(&next);
        Ok(Some((next, key)))
    }

    fn keep(&mut self, node: &Node<L>) -> Result<(), Stop> {
        match self.mode {
            Mode::Script => {}
            Mode::Closure { .. } => self.kept.push(node.disk_key as u64),
            Mode::Path => {
                self.judge.rigour = Rigour::Settles;
                let at_rest = Phase::at_rest(node.phase.world.clone());
                let judged = (self.judge).state_with_keys(&at_rest, node.disk.files(), node.files);
                self.judge.rigour = Rigour::Reads;
                judged.map_err(|stop| match &node.story {
                    Some(story) => story.tell(self.judge.case, stop),
                    None => stop,
                })?;
            }
        }
        Ok(())
    }

    fn run_key(&self, node: &Node<L>) -> Option<Key> {
        let has_no_handle = node.handles.iter().all(Option::is_none);
        (self.shares_runs && has_no_handle).then_some(node.files.all)
    }
}
