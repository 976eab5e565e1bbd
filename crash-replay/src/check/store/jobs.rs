//! The searches that make up each suite. Counts bound them all, so they try the same on any machine.
//!
//! The short searches come first, since they find most bugs soonest. The long walks then cross the thresholds at which a store rotates, splits or compacts, and each shape of
//! run that they come upon is then crashed, faulted and raced where it first showed.

use foldhash::HashSet;

use super::calls::Kind;
use super::model::{Claims, Model, Seen};
use super::node::{Node, Novelty, Step};
use super::runner::Runner;
use super::spec::{Effort, Explored, StoreRuns, Suite, SuiteRuns};
use super::system::{
    Found, Mishaps, Stop, StoreSystem, UNSYNCED_MAX, VIOLATIONS_MAX, WORLDS_MAX, can_cut_power,
    faults, kills, with_cuts,
};
use crate::explore::{Cuts, Dice, Ending, Explorer, Failures, Limits, Seeded, Stopped};
use crate::{ModelSet, NoVerdict};

/// Each of these is for the scale 1.
const REPEATS: usize = 300;
const MIXED_MOVES: usize = 300;
/// A store with maintenance gets so many more walks of that length, in which maintenance follows each burst of writes.
const BURST_WALKS: usize = 2;
const BURST_MOVES_MAX: usize = 3;
const ORDER_RUNS: usize = 400;
const CRASH_RUNS: usize = 500;
/// Every crash and fault of a shape is followed by the same operation. So many runs try the others after them.
const SHAPE_RUNS: usize = 100;
const FAULTS_PER_SHAPE: usize = 40;
const SHAPES_MAX: usize = 24;
const FUZZ_WALKS: usize = 4;
const FUZZ_MOVES: usize = 16;
/// A move on known files runs no command, and still takes time.
const MOVES_PER_RUN_MAX: u64 = 40;

/// What every job of one store shares.
pub(super) struct Ground<'a> {
    pub runner: &'a Runner<'a>,
    pub claims: &'a Claims,
    pub start: Node,
    pub models: ModelSet,
    pub seed: u64,
}

pub(super) struct Job {
    pub suite: Suite,
    search: Search,
    mishaps: Mishaps,
}

enum Search {
    /// These actions, in this order.
    Given(Vec<usize>),
    /// A call with an odd value, after these listed ones, and then all maintenance.
    OddValue {
        earlier: Vec<usize>,
        call: usize,
    },
    Random {
        seed: u64,
        moves: usize,
    },
    /// Every path, the shortest first, for this many runs.
    Every {
        runs: usize,
    },
    /// One action from this node with each of its failures, and then one more action.
    From {
        node: Box<Node>,
        runs: usize,
    },
}

/// What one job came to.
pub(super) struct Done {
    pub runs: StoreRuns,
    pub found: Vec<Found>,
    /// Whether its paths are as short as they can be.
    pub is_shortest: bool,
    pub seen: Seen,
    pub novelties: Vec<Novelty>,
    /// Whether it ran out of time, or gave up for the number of violations.
    pub is_cut_short: bool,
}

/// Chooses given actions, and for each the move in which nothing goes wrong.
struct Script<'a> {
    actions: std::slice::Iter<'a, usize>,
    rolls: usize,
}

impl Dice for Script<'_> {
    fn roll(&mut self, sides: usize) -> Option<usize> {
        // A walk asks for the action, for a seed, and for the way in which the run ends.
        const ROLLS_PER_MOVE: usize = 3;
        let is_for_action = self.rolls.is_multiple_of(ROLLS_PER_MOVE);
        self.rolls += 1;
        let choice = if is_for_action {
            *self.actions.next()?
        } else {
            0
        };
        (choice < sides).then_some(choice)
    }
}

fn job(suite: Suite, search: Search, failures: Failures) -> Job {
    let mishaps = Mishaps {
        failures,
        ..Mishaps::default()
    };
    Job {
        suite,
        search,
        mishaps,
    }
}

impl Ground<'_> {
    /// The paths on which nothing goes wrong: all operations at random, and each over and over.
    pub fn walks(&self, effort: &Effort) -> Vec<Job> {
        let calls = &self.runner.calls;
        let operations = self.runner.calls_by_operation();
        let is_maintenance = |of_one: &&Vec<usize>| !calls[of_one[0]].is_modelled();
        let maintenance = || operations.iter().filter(is_maintenance).map(|it| it[0]);
        let may_remove = |of_one: &Vec<usize>| {
            let operation = &calls[of_one[0]].operation;
            operation.removes.is_some() || operation.expect.is_some()
        };
        let times = |of_one: &Vec<usize>| {
            Vec::from_iter(of_one.iter().copied().cycle().take(REPEATS * effort.scale))
        };
        // An empty store has nothing to take away, so it is filled first.
        let filling = operations
            .iter()
            .find(|it| !may_remove(it) && !is_maintenance(it));
        let repeated = |of_one: &Vec<usize>| {
            let filled = filling
                .filter(|_| may_remove(of_one))
                .map(times)
                .unwrap_or_default();
            filled
                .into_iter()
                .chain(times(of_one))
                .chain(maintenance())
                .collect()
        };
        let mut dice = Seeded::new(self.seed);
        let mut pick = |items: usize| dice.roll(items).expect("there is one");
        let mixed = (0..MIXED_MOVES * effort.scale).map(|_| {
            let of_one = &operations[pick(operations.len())];
            of_one[pick(of_one.len())]
        });
        let mixed = (self.runner.read > 1).then(|| mixed.collect());
        // What maintenance gets wrong often takes a record that has lain still while others were written. An even
        // mix seldom leaves one alone for long enough, and seldom runs maintenance before it is written again.
        let (cleaning, writing): (Vec<_>, Vec<_>) =
            operations.iter().partition(|it| is_maintenance(it));
        let has_bursts = !cleaning.is_empty() && !writing.is_empty();
        let in_bursts = |_| {
            let mut moves = Vec::new();
            while moves.len() < MIXED_MOVES * effort.scale {
                let of_one = writing[pick(writing.len())];
                for _ in 0..=pick(BURST_MOVES_MAX) {
                    moves.push(of_one[pick(of_one.len())]);
                }
                moves.push(cleaning[pick(cleaning.len())][0]);
            }
            moves
        };
        let bursts: Vec<_> = (0..BURST_WALKS)
            .filter(|_| has_bursts)
            .map(in_bursts)
            .collect();
        // Those that begin alike come last, when that beginning is known.
        let (removing, others): (Vec<_>, Vec<_>) = operations.iter().partition(|it| may_remove(it));
        let scripts = (mixed.into_iter().chain(bursts))
            .chain(others.into_iter().chain(removing).map(repeated));
        let walk = |actions| job(Suite::Model, Search::Given(actions), Failures::default());
        scripts.map(walk).collect()
    }

    /// Every order of the operations in which nothing goes wrong, the shortest first.
    pub fn every_order(&self, effort: &Effort) -> Job {
        let runs = ORDER_RUNS * effort.scale;
        job(Suite::Model, Search::Every { runs }, Failures::default())
    }

    fn crashes(&self) -> Failures {
        with_cuts(kills(), Cuts::Anywhere, self.models)
    }

    fn faults(&self, effort: &Effort) -> Failures {
        Failures {
            seed: self.seed,
            ..faults(FAULTS_PER_SHAPE * effort.scale, self.models)
        }
    }

    /// The jobs that need no walk before them, the cheapest first.
    pub fn short_searches(&self, effort: &Effort) -> Vec<Job> {
        let mut jobs = self.odd_values();
        let a_few_of_each = Failures {
            kills_max: 1,
            states_max: 1,
            faults_max: 1,
            ..with_cuts(self.faults(effort), Cuts::Anywhere, self.models)
        };
        jobs.extend((0..(FUZZ_WALKS * effort.scale) as u64).map(|walk| {
            let search = Search::Random {
                seed: self.seed.wrapping_mul(1 << 16).wrapping_add(walk),
                moves: FUZZ_MOVES,
            };
            job(Suite::Fuzz, search, a_few_of_each.clone())
        }));
        let runs = CRASH_RUNS * effort.scale;
        if can_cut_power(self.models) {
            jobs.push(job(Suite::Crash, Search::Every { runs }, self.crashes()));
        }
        // Kills alone have few states, so this search gets deeper than the one before.
        jobs.push(job(Suite::Crash, Search::Every { runs }, kills()));
        jobs.retain(|job| effort.suites.contains(&job.suite));
        jobs
    }

    /// The jobs for the places at which the walks saw something new. They take the places in turn, so that a run
    /// which is cut short has tried some of each suite.
    pub fn of_shapes(&self, effort: &Effort, novelties: &[(Node, usize)]) -> Vec<Job> {
        let mut jobs = Vec::new();
        for (node, action) in novelties {
            let suites = [
                (Suite::Crash, self.crashes()),
                (Suite::Faults, self.faults(effort)),
            ];
            jobs.extend(suites.map(|(suite, failures)| Job {
                suite,
                search: Search::From {
                    node: Box::new(node.clone()),
                    runs: SHAPE_RUNS * effort.scale,
                },
                mishaps: Mishaps {
                    failures,
                    only: Some((node.depth(), *action)),
                    repeats: true,
                },
            }));
        }
        jobs.retain(|job| effort.suites.contains(&job.suite));
        jobs
    }

    /// Each odd value in the store as it is set up, and again with records on both sides of it.
    fn odd_values(&self) -> Vec<Job> {
        let calls = &self.runner.calls;
        let operations = self.runner.calls_by_operation();
        let mut searches = Vec::new();
        for (call, with_value) in calls.iter().enumerate() {
            let Some(odd) = &with_value.odd else { continue };
            let mut others = operations[with_value.number].clone();
            // The twin's value must be as new to the store as the odd one is.
            others.retain(|it| calls[*it].values.iter().all(|it| it.1 != odd.listed));
            if others.len() > 2 {
                others.drain(1..others.len() - 1);
            }
            let neighbours = (!others.is_empty()).then_some(others);
            let starts = [Vec::new()].into_iter().chain(neighbours);
            searches.extend(starts.map(|earlier| Search::OddValue { earlier, call }));
        }
        let in_fuzz = |search| job(Suite::Fuzz, search, Failures::default());
        searches.into_iter().map(in_fuzz).collect()
    }

    /// No moves, unless the read shows the value of the call's twin.
    fn path_with_odd_value(&self, earlier: &[usize], call: usize) -> Result<Vec<Step>, NoVerdict> {
        let runner = self.runner;
        let plain = |action: usize| Step {
            action,
            fault: None,
            ending: Ending::Completed,
        };
        let mut path = Vec::from_iter(earlier.iter().copied().map(plain));
        let odd = runner.calls[call].odd.as_ref().expect("it is such a call");
        let node = self.after_plain(&path)?;
        let files = node.disk.files();
        let of_twin = runner.run(files, node.request(runner, odd.twin))?;
        let [before, after] = [runner.look(files)?, runner.look(&of_twin.after)?];
        if !odd.is_read_back(&before.reading, &after.reading) {
            return Ok(Vec::new());
        }
        let operations = runner.calls_by_operation().into_iter().map(|it| it[0]);
        let maintenance = operations.filter(|it| !runner.calls[*it].is_modelled());
        // Twice over, so that each follows each, as `decrypt` must follow `encrypt`.
        let later = Vec::from_iter(maintenance).repeat(2);
        path.extend([call].into_iter().chain(later).map(plain));
        Ok(path)
    }

    /// The first place of each shape that the walks came upon, the nearest first, and whether that is all of them.
    pub fn distinct(
        &self,
        mut novelties: Vec<Novelty>,
        effort: &Effort,
    ) -> (Vec<(Node, usize)>, bool) {
        novelties.sort_by_key(|it| (!it.changes_read, it.node.depth()));
        let mut ways = HashSet::default();
        novelties
            .retain(|it| self.runner.calls[it.call].kind != Kind::Outside && ways.insert(it.way));
        novelties.sort_by_key(|it| it.node.depth());
        let room = SHAPES_MAX * effort.scale;
        let is_all = novelties.len() <= room;
        // Names that look chosen and are drawn at random must not crowd out a rotation that lies deep.
        let mut rough_ways = HashSet::default();
        let (mut chosen, variants): (Vec<_>, Vec<_>) = novelties
            .into_iter()
            .partition(|it| rough_ways.insert(it.rough_way));
        chosen.extend(variants);
        chosen.truncate(room);
        chosen.sort_by_key(|it| it.node.depth());
        let places = chosen.into_iter().map(|it| (it.node, it.call));
        (places.collect(), is_all)
    }

    pub fn explorer(&self, mishaps: Mishaps) -> Explorer<StoreSystem<'_>> {
        let model = Model::new(self.runner, self.claims);
        Explorer::new(StoreSystem::new(model, self.models, mishaps))
    }

    pub fn run(&self, job: &Job) -> Result<Done, NoVerdict> {
        let mut explorer = self.explorer(job.mishaps.clone());
        let mut breadth_first = |node: &Node, runs: usize, depth_max: usize, repeats: bool| {
            let system = &mut explorer.system;
            system.mishaps.repeats = repeats;
            system.model.runs_max = system.model.runs().saturating_add(runs);
            system.moves_left = (runs as u64).saturating_mul(MOVES_PER_RUN_MAX);
            let key = explorer.system.key(node);
            let limits = Limits {
                depth_max,
                ..Limits::default()
            };
            explorer.breadth_first(node.clone(), key, limits)
        };
        let ended = match &job.search {
            Search::Every { runs } => breadth_first(&self.start, *runs, usize::MAX, false),
            Search::From { node, runs } => {
                let ended = breadth_first(node, usize::MAX, 2, true);
                ended.and_then(|()| breadth_first(node, *runs, 2, false))
            }
            Search::Given(actions) => {
                let mut script = Script {
                    actions: actions.iter(),
                    rolls: 0,
                };
                explorer.walk(self.start.clone(), &mut script, actions.len())
            }
            Search::OddValue { earlier, call } => match self.path_with_odd_value(earlier, *call) {
                Ok(path) => explorer.follow(&self.start, &path, 0),
                Err(cause) => Err(Stopped::here(cause)),
            },
            Search::Random { seed, moves } => {
                explorer.walk(self.start.clone(), &mut Seeded::new(*seed), *moves)
            }
        };
        let is_cancelled = match ended.map_err(|it| it.stop) {
            // What it has found by then must not be lost.
            Err(Stop::NoVerdict(NoVerdict::Cancelled)) => true,
            Err(Stop::NoVerdict(cause)) => return Err(cause),
            _ => false,
        };

        let Explorer {
            system, progress, ..
        } = explorer;
        let is_shortest = matches!(job.search, Search::Every { .. });
        let explored = is_shortest.then(|| Explored {
            bounds: String::new(),
            states: system.states(),
            transitions: progress.transitions,
            depth: progress.depth,
            // A path that breaks a rule leads nowhere, so nothing is known of what lies behind it.
            closed: progress.is_closed && system.found.is_empty(),
        });
        let of_suite = SuiteRuns {
            suite: job.suite,
            moves: progress.transitions,
            longest: system.longest,
            has_failed: !system.found.is_empty(),
        };
        Ok(Done {
            runs: StoreRuns {
                suites: vec![of_suite],
                explored,
                ..StoreRuns::default()
            },
            is_cut_short: is_cancelled || system.found.len() >= VIOLATIONS_MAX,
            found: system.found,
            is_shortest,
            seen: system.model.seen,
            novelties: system.novelties,
        })
    }

    /// The moves of the breadth-first searches, in words.
    pub fn bounds(&self, effort: &Effort) -> String {
        let calls = self.runner.read;
        let mut bounds = match calls {
            1 => "1 operation".into(),
            _ => format!("{calls} combinations of an operation and its values"),
        };
        if effort.suites.contains(&Suite::Crash) {
            bounds +=
                &format!("; kills, until more than {WORLDS_MAX} different reads could be right");
            if can_cut_power(self.models) {
                let models = self.models.without(crate::Model::Kill.into());
                bounds += &format!(
                    "; power cuts on {models}, with at most {UNSYNCED_MAX} earlier changes unsynced"
                );
            }
        }
        bounds
    }
}
