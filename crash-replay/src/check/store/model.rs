//! What a store must show after each move.
//!
//! The program is its own model. After any crashes, faults and maintenance, the read must be that of the same
//! operations with none of them. Those *plain* runs are held in turn against what the user said of each operation.

use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use globset::GlobSet;
use serde::{Deserialize, Serialize};

use super::calls::Kind;
use super::node::{Made, Node, Trail, World};
use super::odd_values::OddValue;
use super::runner::{Look, Recorded, Request, Runner};
use super::system::{UNSYNCED_MAX, cut_search};
use crate::check::oracle::Reading;
use crate::explore::Disk;
use crate::text::{printable, shown_path};
use crate::{Digest, Failure, Harm, Image, ModelSet, NoVerdict, search};

/// The rule that a path breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Rule {
    /// A plain run takes away no line that its operation may not.
    Keeps,
    /// A plain run gives what the user's model expects.
    Expected,
    /// A plain run does with an odd value what it does with a listed one.
    KeepsValue,
    /// A plain run leaves files that can be read.
    Readable,
    /// A plain run that fails changes no read.
    FailsCleanly,
    /// The read is that of the plain runs.
    SameRead,
    /// An operation fails only where its plain run does, and it ends.
    Works,
    /// A second settle changes nothing.
    Settles,
    Canonical,
    AnyOrder,
}

pub(super) struct Violation {
    pub rule: Rule,
    pub failure: Failure,
    /// The files in which it shows, and those that they are held against.
    pub files: Image,
    pub expected: Image,
    /// The path to the files that they are held against, if those are no plain run of the same path.
    pub twin: Option<Arc<Trail>>,
    /// The first line that a plain run took away.
    pub lost_line: Option<String>,
}

/// Why a move leads to no node.
pub(super) enum Halt {
    Violated(Box<Violation>),
    /// The search has had its runs.
    Spent,
    NoVerdict(NoVerdict),
}

impl<Cause: Into<NoVerdict>> From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::NoVerdict(cause.into())
    }
}

/// How a move ends.
pub(super) struct Arrival {
    pub disk: Disk,
    /// Whether the command had exited by then.
    pub has_exited: bool,
    pub is_power_cut: bool,
}

/// What the user said of the whole store.
pub(super) struct Claims {
    pub canonical: Option<GlobSet>,
    pub any_order: bool,
    pub allows_undone: bool,
    /// The file systems on which it must hold.
    pub models: ModelSet,
}

/// What the runs so far have shown. A check in which one of these never happens could not have failed.
#[derive(Default)]
pub(super) struct Seen {
    pub has_changed_read: bool,
    pub has_canonical_file: bool,
    /// For each operation that ran plainly: `None` once it has succeeded, and else how it first failed.
    pub failures: HashMap<usize, Option<String>>,
}

pub(super) struct Model<'a> {
    pub runner: &'a Runner<'a>,
    pub claims: &'a Claims,
    pub seen: Seen,
    /// The runs and reads that were asked for, whether or not another job had made them.
    asked: HashSet<(Digest, Option<Request>)>,
    pub runs_max: usize,
    /// For each reading: the canonical files of the first settled state that showed it, and the path there.
    settled: HashMap<Digest, (Image, Arc<Trail>)>,
    /// For each set of requests: the first state that they led to, and the path there.
    by_made: HashMap<Made, (Arc<World>, Arc<Trail>)>,
}

fn violation(rule: Rule, symptom: String, files: &Image, expected: &Image) -> Violation {
    Violation {
        rule,
        failure: Failure::new(Harm::Corrupt, symptom),
        files: files.clone(),
        expected: expected.clone(),
        twin: None,
        lost_line: None,
    }
}

impl From<Violation> for Halt {
    fn from(violation: Violation) -> Self {
        Self::Violated(Box::new(violation))
    }
}

/// The files without those that have no name, which a long path would gather.
fn without_unnamed(files: &Image) -> Image {
    let mut disk = Disk::durable(files.clone(), 0);
    disk.free_unnamed_files();
    disk.files().clone()
}

/// How a reading differs from another, or how it failed.
fn departure(found: &Reading, expected: &Reading) -> String {
    match found.exit.success() {
        true => found.difference_from(expected),
        false => found.failure(),
    }
}

impl<'a> Model<'a> {
    pub fn new(runner: &'a Runner, claims: &'a Claims) -> Self {
        Self {
            runner,
            claims,
            seen: Seen::default(),
            asked: HashSet::default(),
            runs_max: usize::MAX,
            settled: HashMap::default(),
            by_made: HashMap::default(),
        }
    }

    pub fn runs(&self) -> usize {
        self.asked.len()
    }

    fn ask(&mut self, files: &Image, request: Option<Request>) -> Result<(), Halt> {
        let request = request.map(|it| self.runner.essential(it));
        match self.asked.insert((self.runner.fingerprint(files), request))
            && self.asked.len() > self.runs_max
        {
            true => Err(Halt::Spent),
            false => Ok(()),
        }
    }

    pub fn run(&mut self, files: &Image, request: Request) -> Result<Arc<Recorded>, Halt> {
        self.ask(files, Some(request))?;
        Ok(self.runner.run(files, request)?)
    }

    pub fn look(&mut self, files: &Image) -> Result<Arc<Look>, Halt> {
        self.ask(files, None)?;
        Ok(self.runner.look(files)?)
    }

    pub fn world(&mut self, files: Image) -> Result<Arc<World>, Halt> {
        Ok(Arc::new(World {
            look: self.look(&files)?,
            key: self.runner.data_digest(&files),
            files,
        }))
    }

    /// The world after a plain run of a call.
    fn advance(&mut self, world: &World, request: Request) -> Result<Arc<World>, Halt> {
        let call = &self.runner.calls[request.call];
        let run = self.run(&world.files, request)?;
        let next = self.world(without_unnamed(&run.after))?;
        let [before, after] = [&world.look.reading, &next.look.reading];
        let broken = |rule, symptom| violation(rule, symptom, &next.files, &world.files);
        let how = || format!("read {}", departure(after, before));
        self.seen.has_changed_read |= before != after;

        if !run.exit.success() {
            return match before == after {
                true => Ok(next),
                false => Err(broken(
                    Rule::FailsCleanly,
                    format!("it {}, and {}", run.ending, how()),
                )
                .into()),
            };
        } else if !after.exit.success() && before != after {
            return Err(broken(Rule::Readable, how()).into());
        } else if let Some(odd) = &call.odd {
            return match self.objection_to(odd, world, request, after)? {
                None => Ok(next),
                Some(symptom) => Err(broken(Rule::KeepsValue, symptom).into()),
            };
        } else if let Some(model) = &call.operation.expect {
            let expected = self.runner.expectation(model, before, request)?;
            return match *after == *expected {
                true => Ok(next),
                false => Err(broken(
                    Rule::Expected,
                    format!("read {}", after.contrast(&expected)),
                )
                .into()),
            };
        }
        let mut lost = before
            .lines_missing_from(after)
            .filter(|_| before.exit.success())
            .peekable();
        if lost.peek().is_none() {
            return Ok(next.clone());
        }
        let is_removable = self.runner.removable(request)?;
        match lost.find(|line| !is_removable(line)) {
            None => Ok(next.clone()),
            Some(line) => Err(Halt::from(Violation {
                lost_line: Some(String::from_utf8_lossy(line).into_owned()),
                ..broken(
                    Rule::Keeps,
                    format!("read loses {}", Reading::excerpt(line)),
                )
            })),
        }
    }

    /// What is wrong with the read `after` a plain run that was given an odd value.
    fn objection_to(
        &mut self,
        odd: &OddValue,
        world: &World,
        request: Request,
        after: &Reading,
    ) -> Result<Option<String>, Halt> {
        let before = &world.look.reading;
        let twin = Request::plain(odd.twin, request.count);
        let of_twin = self.run(&world.files, twin)?;
        let of_twin = self.look(&of_twin.after)?;
        let is_removable = self.runner.removable(twin)?;
        let objection = odd.objection([before, &of_twin.reading, after], is_removable);
        let model = &self.runner.calls[request.call].operation.expect;
        let (Some(_), Some(model)) = (&objection, model) else {
            return Ok(objection);
        };
        match self.runner.expectation(model, before, request) {
            Ok(expected) if *expected == *after => Ok(None),
            Ok(_) | Err(NoVerdict::Unjudgeable(_)) => Ok(objection),
            Err(other) => Err(other.into()),
        }
    }

    fn advance_all(
        &mut self,
        worlds: &[Arc<World>],
        request: Request,
    ) -> Result<Vec<Arc<World>>, Halt> {
        worlds
            .iter()
            .map(|world| self.advance(world, request))
            .collect()
    }

    /// Judges where the last move of `trail` arrives, and gives the node there.
    pub fn arrive(&mut self, trail: &Arc<Trail>, arrival: Arrival) -> Result<Node, Halt> {
        let Trail {
            before,
            request,
            run,
            ..
        } = &**trail;
        let call = &self.runner.calls[request.call];
        let mut node = Node {
            disk: arrival.disk,
            resuming: None,
            made: before.made.clone().filter(|_| !trail.is_mishap()),
            trail: Some(trail.clone()),
            offers: Vec::new(),
            ..before.clone()
        };
        node.begun[call.number] = request.count;

        let is_faulted = trail.step.fault.is_some();
        let may_undo = arrival.is_power_cut && self.claims.allows_undone;
        let is_acknowledged = arrival.has_exited && run.exit.success();
        if is_acknowledged {
            self.acknowledge(trail, &mut node)?;
        } else if arrival.has_exited && !is_faulted {
            node.worlds = self.worlds_after_failure(trail)?;
        } else if call.operation.resumes {
            node.resuming = Some(request.call);
            // No read tells yet what this power cut has undone, so it may be anything that was at risk.
            for earlier in before.fallbacks.iter().filter(|_| may_undo) {
                let is_known = node.worlds.iter().any(|it| it.key == earlier.key);
                if !is_known && self.was_at_risk(before, &earlier.look)? {
                    node.worlds.insert(0, earlier.clone());
                }
            }
            return Ok(node);
        } else if call.is_modelled() {
            node.worlds
                .extend(self.advance_all(&before.worlds, *request)?);
        }

        let look = self.look(node.disk.files())?;
        let shows = |world: &Arc<World>| world.look.reading == look.reading;
        if !node.worlds.iter().any(shows) {
            let undone: Vec<_> = std::mem::take(&mut node.fallbacks)
                .into_iter()
                .filter(shows)
                .collect();
            let is_undone =
                arrival.is_power_cut && !undone.is_empty() && self.was_at_risk(before, &look)?;
            if is_undone && may_undo {
                node.worlds.splice(..0, undone);
            } else if may_undo && let Some(world) = self.half_undone(trail, node.disk.files())? {
                node.worlds.insert(0, world);
            } else {
                let harm = if is_undone {
                    Harm::Undone
                } else {
                    Harm::Corrupt
                };
                return Err(wrong_read(&node, &look.reading, harm).into());
            }
        }
        for worlds in [&mut node.worlds, &mut node.fallbacks] {
            let mut keys = HashSet::default();
            worlds.retain(|world| keys.insert(world.key));
        }
        if is_acknowledged && !trail.is_mishap() {
            self.hold_to_claims(trail, &mut node, &look)?;
        }
        Ok(node)
    }

    /// An operation that resumes is several changes, so a power cut may undo only some of them. Gives the world that
    /// stands for `files`, if they read as such an operation may leave them. Whether it can go on from there, its kills show.
    fn half_undone(&mut self, last: &Trail, files: &Image) -> Result<Option<Arc<World>>, Halt> {
        let found = self.world(without_unnamed(files))?;
        let reading = &found.look.reading;
        if !reading.exit.success() {
            return Ok(None);
        }
        let mut stages = Vec::new();
        let latest_first = std::iter::successors(Some(last), |it| it.before.trail.as_deref());
        let interrupted = latest_first
            .clone()
            .take_while(|it| it.before.resuming.is_some());
        let runs_of_last = 1 + interrupted.count();
        for (age, trail) in latest_first.enumerate().take(UNSYNCED_MAX + 1) {
            if !self.runner.calls[trail.request.call].operation.resumes {
                continue;
            }
            let trace = &trail.run.trace;
            for point in (0..=trace.ops.len()).rev() {
                stages.insert(0, self.world(without_unnamed(&trace.image_at(point)?))?);
            }
            let half_way = stages.iter().skip(1).find(|it| it.look.reading == *reading);
            let mixed = is_mix_of(reading, &stages).then_some(&found);
            if let Some(world) = half_way.or(mixed) {
                let was_at_risk =
                    age < runs_of_last || self.was_at_risk(&last.before, &found.look)?;
                return Ok(was_at_risk.then(|| world.clone()));
            }
            // The runs that were interrupted belong to the same operation.
            if trail.before.resuming.is_none() {
                stages.clear();
            }
        }
        Ok(None)
    }

    /// Whether a power cut at `node` would have shown this read too. If not, what it lacks had been durable.
    fn was_at_risk(&mut self, node: &Node, look: &Look) -> Result<bool, Halt> {
        if node
            .worlds
            .iter()
            .any(|world| world.look.reading == look.reading)
        {
            return Ok(true);
        }
        let Some(trace) = node.disk.at_risk() else {
            return Ok(false);
        };
        let mut options = cut_search(self.claims.models);
        options.points = trace.ops.len()..=usize::MAX;
        let mut answer = Ok(false);
        search(&trace, &options, |state| {
            answer = self
                .runner
                .look(&state.image())
                .map(|it| it.reading == look.reading);
            match answer {
                Ok(false) => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        })?;
        Ok(answer?)
    }

    /// Gives `node` the worlds that an exit with 0 allows.
    fn acknowledge(&mut self, trail: &Trail, node: &mut Node) -> Result<(), Halt> {
        let Trail {
            before,
            request,
            run,
            ..
        } = trail;
        let call = &self.runner.calls[request.call];
        self.seen.failures.insert(call.number, None);
        if !call.is_modelled() {
            return Ok(());
        }
        node.worlds = self.advance_all(&before.worlds, *request)?;
        if call.kind == Kind::Outside {
            node.fallbacks = self.advance_all(&before.fallbacks, *request)?;
            return Ok(());
        }
        node.fallbacks.extend(before.worlds.iter().cloned());
        // What was in doubt is settled now: it is there for good, or gone for good.
        let shown = self.look(&run.after)?;
        let (kept, others): (Vec<_>, Vec<_>) = node
            .worlds
            .iter()
            .cloned()
            .partition(|it| it.look.reading == shown.reading);
        if !kept.is_empty() {
            node.worlds = kept;
            node.fallbacks.extend(others);
        }
        Ok(())
    }

    /// For a command that fails with no fault.
    fn worlds_after_failure(&mut self, trail: &Trail) -> Result<Vec<Arc<World>>, Halt> {
        let Trail {
            before,
            request,
            run,
            ..
        } = trail;
        let call = &self.runner.calls[request.call];
        let first_failure = || Some(run.ending.clone());
        self.seen
            .failures
            .entry(call.number)
            .or_insert_with(first_failure);
        let (mut failing, mut others) = (Vec::new(), Vec::new());
        for world in before.worlds.iter().filter(|_| !run.exit.is_at_limit()) {
            match self.run(&world.files, *request)?.exit.success() {
                true => others.push(world.clone()),
                false if call.is_modelled() => failing.push(self.advance(world, *request)?),
                false => failing.push(world.clone()),
            }
        }
        // To say "it exists" of a record that the read does not show is to be stuck for good.
        let look = self.look(&run.after)?;
        let shows = |world: &Arc<World>| world.look.reading == look.reading;
        if failing.is_empty() || !failing.iter().any(shows) && others.iter().any(shows) {
            let symptom = format!("{} {}", printable(&call.name), run.ending);
            let expected = &before.worlds[0].files;
            return Err(violation(Rule::Works, symptom, before.disk.files(), expected).into());
        }
        // A failure acknowledges nothing, so what was in doubt stays in doubt.
        others.extend(failing);
        Ok(others)
    }

    /// What the user said of a settle and of the order, for a move in which nothing went wrong.
    fn hold_to_claims(
        &mut self,
        trail: &Arc<Trail>,
        node: &mut Node,
        look: &Look,
    ) -> Result<(), Halt> {
        let call = &self.runner.calls[trail.request.call];
        let files = &node.disk.files().clone();
        if call.kind == Kind::Settle {
            self.hold_settled(trail, files, look)?;
        }
        let Some(made) = node.made.as_mut().filter(|_| call.is_modelled()) else {
            return Ok(());
        };
        let request = self.runner.essential(trail.request);
        made.insert((request.call, request.count));
        let here = || (node.worlds[0].clone(), trail.clone());
        let (first, twin) = self.by_made.entry(made.clone()).or_insert_with(here);
        if first.look.reading == look.reading {
            return Ok(());
        }
        let symptom = format!(
            "beside the other order, read {}",
            departure(&look.reading, &first.look.reading)
        );
        Err(Halt::from(Violation {
            twin: Some(twin.clone()),
            ..violation(Rule::AnyOrder, symptom, files, &first.files)
        }))
    }

    fn hold_settled(&mut self, trail: &Arc<Trail>, files: &Image, look: &Look) -> Result<(), Halt> {
        let again = self.run(files, trail.request)?;
        let is_data = |path: &std::path::Path| !self.runner.ignored.contains(path);
        if !again.exit.success() {
            let symptom = format!("the second settle {}", again.ending);
            return Err(violation(Rule::Settles, symptom, files, files).into());
        } else if let Some(path) = first_difference(&again.after, files, is_data) {
            let symptom = format!("the second settle changes {path}");
            return Err(violation(Rule::Settles, symptom, &again.after, files).into());
        }
        let Some(canonical) = &self.claims.canonical else {
            return Ok(());
        };
        let is_canonical = |path: &std::path::Path| canonical.is_match(path);
        self.seen.has_canonical_file |=
            first_difference(files, &Image::default(), is_canonical).is_some();
        let here = || (files.clone(), trail.clone());
        let (first, twin) = self
            .settled
            .entry(look.reading.digest())
            .or_insert_with(here);
        match first_difference(files, first, is_canonical) {
            None => Ok(()),
            Some(path) => Err(Halt::from(Violation {
                twin: Some(twin.clone()),
                ..violation(
                    Rule::Canonical,
                    format!("both read the same, and {path} differs"),
                    files,
                    first,
                )
            })),
        }
    }
}

/// Changes to separate files reach the disk in any order, so each line may be that of another stage. Still no line may
/// be made up, and none may be missing that every stage has.
fn is_mix_of(reading: &Reading, stages: &[Arc<World>]) -> bool {
    let readable = stages.iter().map(|it| &it.look.reading);
    let readable = Vec::from_iter(readable.filter(|it| it.exit.success()));
    let has = |stage: &Reading, line: &[u8]| stage.lines().any(|it| it == line);
    let Some(first) = readable.first() else {
        return false;
    };
    let mut gained = reading.lines_missing_from(first);
    let mut lost = first.lines_missing_from(reading);
    gained.all(|line| !has(first, line) && readable.iter().any(|it| has(it, line)))
        && lost.all(|line| readable.iter().any(|it| !has(it, line)))
}

/// The first of the files that `counts` accepts whose bytes differ, or that only one side has.
fn first_difference(
    ours: &Image,
    theirs: &Image,
    counts: impl Fn(&std::path::Path) -> bool,
) -> Option<String> {
    let paths = ours
        .walk()
        .into_iter()
        .chain(theirs.walk())
        .map(|(path, _)| path);
    let mut paths = paths.filter(|path| counts(path));
    paths
        .find(|path| ours.file(path) != theirs.file(path))
        .map(|path| shown_path(&path))
}

fn wrong_read(node: &Node, found: &Reading, harm: Harm) -> Violation {
    let distance = |world: &&Arc<World>| {
        let expected = &world.look.reading;
        found.lines_missing_from(expected).count() + expected.lines_missing_from(found).count()
    };
    // Of two that are as near, the first is what had been acknowledged.
    let nearest = node
        .worlds
        .iter()
        .min_by_key(distance)
        .expect("there is a world");
    let symptom = format!("read {}", departure(found, &nearest.look.reading));
    let mut wrong = violation(Rule::SameRead, symptom, node.disk.files(), &nearest.files);
    wrong.failure.kind = harm;
    wrong
}
