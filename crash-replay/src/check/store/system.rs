//! A program's commands as a [`System`], for the explorer to search.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::calls::Kind;
use super::model::{Arrival, Halt, Model, Rule, Violation};
use super::node::{Node, Novelty, Step, Trail};
use super::odd_values::Oddity;
use super::runner::{Recorded, Request};
use crate::explore::{
    Cuts, Disk, Ending, Failures, Key, Landing, NamedFault, Offer, Role, Run, System, Version,
};
use crate::site::{Site, site_of};
use crate::{Digest, FaultKind, Harm, ModelSet, NoVerdict, Options, Tears, Trace};

/// With more changes than this unsynced, a path goes on as if the kernel had written them all out.
pub(super) const UNSYNCED_MAX: usize = 6;
/// With more results than this in doubt, a node is judged and leads nowhere.
pub(super) const WORLDS_MAX: usize = 8;
/// A power cut in one run has a sample of this many states for each model, besides those of each shape.
const STATES_PER_CUT: usize = 64;
/// A search ends when it has found so many kinds of violation, and is then no pass whatever the baseline knows.
pub(super) const VIOLATIONS_MAX: usize = 64;
const FAULT_KINDS: [FaultKind; 7] = [
    FaultKind::NoSpace,
    FaultKind::Io,
    FaultKind::ShortWrite,
    FaultKind::FailedSync,
    FaultKind::ReadError,
    FaultKind::TooManyFiles,
    FaultKind::FailedClose,
];

/// Violations that are probably one bug: the same rule, at the same operation, after the same kind of mishap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Class {
    rule: Rule,
    harm: Harm,
    operation: usize,
    /// The shape of that run, since a rotation may fail for another reason than an append.
    shape: Site,
    /// The kind of the last fault, if that came after the last crash.
    fault: Option<FaultKind>,
    oddity: Option<Oddity>,
    /// Present for a result that the user's model does not expect, which may be due to one value.
    pub call: Option<usize>,
    pub has_mishap: bool,
}

impl Class {
    /// Whether a simpler path with this class still shows the other's bug.
    fn is_like(self, other: Self) -> bool {
        (self.rule, self.harm, self.call) == (other.rule, other.harm, other.call)
    }
}

/// A violation, and the path to it.
pub(super) struct Found {
    pub violation: Violation,
    pub trail: Arc<Trail>,
    pub class: Class,
}

/// Why a search ends early.
pub(super) enum Stop {
    Found(Box<Found>),
    Spent,
    NoVerdict(NoVerdict),
}

impl<Cause: Into<NoVerdict>> From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self::NoVerdict(cause.into())
    }
}

/// What may go wrong on the paths of one search.
#[derive(Clone, Default)]
pub(super) struct Mishaps {
    pub failures: Failures,
    /// If given, the node at this depth has only this action, and no other node has any failure.
    pub only: Option<(usize, usize)>,
    /// Whether the nodes after that one have only the same action too.
    pub repeats: bool,
}

pub(super) struct StoreSystem<'a> {
    pub model: Model<'a>,
    pub models: ModelSet,
    pub mishaps: Mishaps,
    /// Whether the first violation ends the search. Otherwise it is noted, and its node leads nowhere.
    pub stops_at_violation: bool,
    /// If given, a violation that is not like this one only ends its own path.
    pub sought: Option<Class>,
    pub found: Vec<Found>,
    pub moves_left: u64,
    pub novelties: Vec<Novelty>,
    ways: HashSet<(Site, bool)>,
    /// For each state of the disk, the sets of worlds with which it was reached.
    reached: HashMap<Key, Vec<BTreeSet<Digest>>>,
    pub longest: usize,
}

/// Kills after every call.
pub(super) fn kills() -> Failures {
    Failures {
        kills_max: usize::MAX,
        ..Failures::default()
    }
}

/// Kills, and power cuts at these places under these models.
pub(super) fn with_cuts(failures: Failures, cuts: Cuts, models: ModelSet) -> Failures {
    if !can_cut_power(models) {
        return failures;
    }
    Failures {
        cuts,
        search: cut_search(models),
        states_max: usize::MAX,
        ..failures
    }
}

/// How the states of a power cut are searched for.
pub(super) fn cut_search(models: ModelSet) -> Options {
    Options {
        models,
        budget: STATES_PER_CUT,
        simple_states_max: STATES_PER_CUT,
        tears: Tears::None,
        by_shapes: true,
        ..Options::default()
    }
}

/// Faults, once and lasting, and a power cut once the command has ended.
pub(super) fn faults(faults_max: usize, models: ModelSet) -> Failures {
    let failures = Failures {
        fault_kinds: FAULT_KINDS.into(),
        lasting_faults: true,
        faults_max,
        ..Failures::default()
    };
    with_cuts(failures, Cuts::AtTheEnd, models)
}

pub(super) fn can_cut_power(models: ModelSet) -> bool {
    !models.without(crate::Model::Kill.into()).is_empty()
}

impl<'a> StoreSystem<'a> {
    pub fn new(model: Model<'a>, models: ModelSet, mishaps: Mishaps) -> Self {
        Self {
            model,
            models,
            mishaps,
            stops_at_violation: false,
            sought: None,
            found: Vec::new(),
            moves_left: u64::MAX,
            novelties: Vec::new(),
            ways: HashSet::default(),
            reached: HashMap::default(),
            longest: 0,
        }
    }

    pub fn states(&self) -> usize {
        self.reached.values().map(Vec::len).sum()
    }

    /// A node that allows more results than an earlier one with the same disk can show nothing new, so it gets the
    /// key of that one.
    pub fn key(&mut self, node: &Node) -> Key {
        let role = |path: &Path| self.role(path);
        let of_version = |version: &Version| match version.role {
            Role::Data => version.key(),
            _ => version.key_of_name(),
        };
        let mut versions = Version::list(node.disk.files(), role);
        // Where the power never fails, it makes no difference what is unsynced.
        if self.mishaps.failures.cuts != Cuts::Never {
            versions.extend(node.disk.older_versions(role));
        }
        let runner = self.model.runner;
        let counts = node
            .begun
            .iter()
            .enumerate()
            .filter(|it| runner.is_counted(it.0));
        // Unless they are allowed, they only give a violation its name.
        let allowed = node
            .fallbacks
            .iter()
            .filter(|_| self.model.claims.allows_undone);
        let fallbacks: Vec<Digest> = allowed.map(|it| it.key).collect();
        let promised = site_of((
            Vec::from_iter(counts),
            node.resuming,
            &node.made,
            fallbacks,
            runner.data_digest(node.disk.files()),
        ));
        let disk = versions
            .iter()
            .map(of_version)
            .fold(promised.into(), Key::wrapping_add);

        let worlds: BTreeSet<Digest> = node.worlds.iter().map(|it| it.key).collect();
        let known = self.reached.entry(disk).or_default();
        let stricter = known.iter().position(|it| it.is_subset(&worlds));
        let position = stricter.unwrap_or(known.len());
        if stricter.is_none() {
            known.push(worlds);
        }
        Digest(disk).joined(Digest(0), position as u64).0
    }

    fn stop(&self, halt: Halt, trail: &Arc<Trail>) -> Stop {
        let violation = match halt {
            Halt::Violated(violation) => *violation,
            Halt::Spent => return Stop::Spent,
            Halt::NoVerdict(cause) => return Stop::NoVerdict(cause),
        };
        // What a plain run does wrong is its own doing, whatever came before.
        let is_of_plain_run = matches!(
            violation.rule,
            Rule::Keeps | Rule::Expected | Rule::KeepsValue | Rule::Readable | Rule::FailsCleanly
        );
        let moves = trail.moves();
        let mishap = moves.iter().rfind(|it| it.is_mishap() && !is_of_plain_run);
        let at_fault = mishap.copied().unwrap_or(trail);
        let class = Class {
            rule: violation.rule,
            harm: violation.failure.kind,
            operation: self.model.runner.calls[at_fault.request.call].number,
            // A fault changes the calls that follow it in many ways, and is told apart by its kind.
            shape: if at_fault.step.fault.is_none() {
                at_fault.run.shape
            } else {
                Site::default()
            },
            fault: mishap
                .and_then(|it| it.step.fault.as_ref())
                .map(|it| it.numbered.kind),
            oddity: trail.oddity(self.model.runner),
            call: (violation.rule == Rule::Expected).then_some(trail.request.call),
            has_mishap: mishap.is_some(),
        };
        Stop::Found(Box::new(Found {
            violation,
            trail: trail.clone(),
            class,
        }))
    }

    fn note_if_novel(&mut self, trail: &Trail, next: &Node) {
        let ([before], [after], false) = (&*trail.before.worlds, &*next.worlds, trail.is_mishap())
        else {
            return;
        };
        let [before, after] = [before, after].map(|it| &it.look.reading);
        // An empty store has nothing to lose, so an operation is also tried on one that has.
        let keeps_a_line = before.lines_missing_from(after).count() < before.lines().count();
        let call = trail.request.call;
        let way_of = |shape| site_of((self.model.runner.calls[call].number, shape, keeps_a_line));
        let way = way_of(trail.run.shape);
        let changes_read = before != after;
        if self.ways.insert((way, changes_read)) {
            let node = trail.before.clone();
            self.novelties.push(Novelty {
                way,
                rough_way: way_of(trail.run.trace.rough_shape()),
                changes_read,
                node,
                call,
            });
        }
    }

    /// Judges a move that `trail` ends in.
    pub fn arrive(&mut self, trail: &Arc<Trail>, arrival: Arrival) -> Result<Node, Stop> {
        self.longest = self.longest.max(trail.length);
        self.model
            .arrive(trail, arrival)
            .map_err(|halt| self.stop(halt, trail))
    }
}

/// For what a model gives while it only runs a command, which can break no rule.
fn without_violation(halt: Halt) -> Stop {
    match halt {
        Halt::NoVerdict(cause) => Stop::NoVerdict(cause),
        Halt::Spent | Halt::Violated(_) => Stop::Spent,
    }
}

impl System for StoreSystem<'_> {
    type Node = Node;
    type Action = usize;
    type Outcome = Arc<Recorded>;
    type Stop = Stop;

    fn disk(node: &Node) -> &Disk {
        &node.disk
    }

    fn role(&self, path: &Path) -> Role {
        match self.model.runner.ignored.contains(path) {
            true => Role::Side,
            false => Role::Data,
        }
    }

    fn enter(&mut self, node: &mut Node) -> Result<(), Stop> {
        // Listing the power cuts of a run is work, even if none of them is then judged.
        if self.moves_left == 0 {
            return Err(Stop::Spent);
        } else if self.model.runner.watch.is_some_and(|it| it.is_stopped()) {
            return Err(NoVerdict::Cancelled.into());
        }
        node.disk.fold()?;
        if !(1..=UNSYNCED_MAX).contains(&node.disk.unsynced_changes()) {
            node.disk = Disk::durable(node.disk.files().clone(), 0);
            node.fallbacks.clear();
        }
        node.disk.free_unnamed_files();

        let runner = self.model.runner;
        let calls = &runner.calls;
        let only = self
            .mishaps
            .only
            .filter(|(depth, _)| *depth == node.depth());
        let repeated = self.mishaps.only.filter(|_| self.mishaps.repeats);
        let mut actions: Vec<usize> = match node
            .resuming
            .or(only.or(repeated).map(|(_, action)| action))
        {
            Some(action) => vec![action],
            None => (0..=runner.read).collect(),
        };
        if actions.len() > 1 {
            let look = self
                .model
                .look(node.disk.files())
                .map_err(without_violation)?;
            actions.retain(|action| calls[*action].kind != Kind::Read || look.has_recovered);
        }
        let may_fail = self.mishaps.only.is_none() || only.is_some();
        self.mishaps.failures.lasting_faults &= !self.model.runner.waits_out_faults();
        let offer = |action: usize| Offer {
            action,
            failures: match may_fail && calls[action].kind != Kind::Outside {
                true => self.mishaps.failures.clone(),
                false => Failures::default(),
            },
        };
        node.offers = actions.into_iter().map(offer).collect();
        Ok(())
    }

    fn offers(&self, node: &Node) -> Vec<Offer<usize>> {
        node.offers.clone()
    }

    fn failures_like(&self, step: &Step) -> Failures {
        let mut failures = match step.ending {
            Ending::Completed => Failures::default(),
            Ending::Killed { .. } => kills(),
            _ => with_cuts(kills(), Cuts::Anywhere, self.models),
        };
        if let Some(fault) = &step.fault {
            failures.fault_kinds = vec![fault.numbered.kind];
            failures.lasting_faults = fault.numbered.lasting;
            failures.faults_max = usize::MAX;
        }
        failures
    }

    fn record(
        &mut self,
        node: &Node,
        action: &usize,
        fault: Option<&NamedFault>,
        lists_calls: bool,
    ) -> Result<Run<Arc<Recorded>>, Stop> {
        let files = node.disk.files();
        let request = Request {
            fault: fault.map(|it| it.numbered),
            lists_calls,
            ..node.request(self.model.runner, *action)
        };
        let is_lasting = request.fault.is_some_and(|it| it.lasting);
        let is_left_out = is_lasting && self.model.runner.waits_out_faults();
        let request = Request {
            fault: request.fault.filter(|_| !is_left_out),
            ..request
        };
        let run = self.model.run(files, request).map_err(without_violation)?;
        // A program may rightly wait for a lasting fault to pass, which shows nothing.
        let has_waited = is_lasting && run.exit.is_at_limit();
        Ok(Run {
            trace: Arc::new(Trace::new(files.clone()).followed_by(run.trace.clone())?),
            calls: run.calls.clone(),
            has_struck: run.has_struck && !has_waited,
            now_ms: 0,
            is_remembered: false,
            outcome: run,
        })
    }

    fn land(
        &mut self,
        node: &Node,
        step: &Step,
        run: &Run<Arc<Recorded>>,
        landing: Landing,
    ) -> Result<Option<(Node, Key)>, Stop> {
        self.moves_left = self.moves_left.checked_sub(1).ok_or(Stop::Spent)?;
        let runner = self.model.runner;
        // A simpler path may leave out the move that a resumed one finishes, or put another in between.
        if node.resuming.is_some_and(|call| call != step.action) {
            return Ok(None);
        }
        let earlier_fs = node.trail.as_ref().map_or(self.models, |it| it.fs);
        let trail = Arc::new(Trail {
            fs: landing
                .crashed
                .as_ref()
                .map_or(earlier_fs, |it| it.state.models() & earlier_fs),
            before: Node {
                offers: Vec::new(),
                ..node.clone()
            },
            step: step.clone(),
            request: node.request(runner, step.action),
            run: run.outcome.clone(),
            length: node.depth() + 1,
        });
        let arrival = Arrival {
            has_exited: landing.marks > 0,
            is_power_cut: !matches!(step.ending, Ending::Completed | Ending::Killed { .. }),
            disk: landing.disk,
        };
        match self.arrive(&trail, arrival) {
            Ok(next) if next.worlds.len() > WORLDS_MAX => Ok(None),
            Ok(next) => {
                self.note_if_novel(&trail, &next);
                let key = self.key(&next);
                Ok(Some((next, key)))
            }
            Err(Stop::Found(found)) if self.sought.is_some_and(|it| !it.is_like(found.class)) => {
                Ok(None)
            }
            Err(Stop::Found(found)) if !self.stops_at_violation => {
                runner.watch.iter().for_each(|it| it.note_violation());
                if self.found.iter().all(|known| known.class != found.class) {
                    self.found.push(*found);
                }
                match self.found.len() < VIOLATIONS_MAX && !runner.commands.has_given_up() {
                    true => Ok(None),
                    false => Err(Stop::Spent),
                }
            }
            Err(stop) => Err(stop),
        }
    }

    fn keep(&mut self, _: &Node) -> Result<(), Stop> {
        Ok(())
    }
}
