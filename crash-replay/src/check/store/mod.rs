//! A whole store under the gate: its user lists the program's commands, and the explorer finds the sequence that fails.
//!
//! ```text
//! spec ─ calls ─ runner      the commands, each run once on the same files
//! node ─ model ─ system      what each move must leave, as a system for the explorer
//! odd_values                 values that the table does not list
//! jobs, pairs                the searches of each suite
//! blame                      which values a wrong result is due to
//! causes ─ explain ─ story   from the paths that fail to one finding for each cause
//! ```

mod blame;
mod calls;
mod causes;
mod explain;
mod jobs;
mod model;
mod node;
mod odd_values;
mod pairs;
mod runner;
mod spec;
mod story;
mod suites;
mod system;
mod watch;

use globset::{Glob, GlobSet, GlobSetBuilder};
use serde::{Deserialize, Serialize};

use super::commands::Commands;
use super::workers::Workers;
use crate::{Failure, Image, ModelSet, NoVerdict};
use calls::Call;
use explain::found_by;
use jobs::Ground;
use model::{Claims, Halt, Model};
use node::{Node, Step};
use pairs::Pair;
use runner::Runner;
pub use spec::{Effort, Explored, Operation, Store, StoreRuns, Suite, SuiteRuns};
pub(super) use suites::judge;
use watch::Watch;

/// A replay also tries the failures of its path at other places, for so many moves: the program may have changed.
const REPLAY_LEEWAY: u64 = 20_000;

/// All that it takes to run a failing path again. Its serialized form only ever gains members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct SavedPath {
    pub store: Store,
    models: ModelSet,
    allows_undone: bool,
    seed: u64,
    path: Vec<Step>,
    /// The path to the state that the last one is held against.
    twin: Vec<Step>,
    /// The race that follows the path, if it is one that fails.
    pair: Option<Pair>,
}

fn canonical_files(store: &Store) -> Result<Option<GlobSet>, NoVerdict> {
    let refuse = |why: String| NoVerdict::Unjudgeable(why);
    if store.canonical.is_empty() {
        return Ok(None);
    } else if store.settle.is_none() {
        return Err(refuse("`canonical` needs `settle`".into()));
    }
    let bad_pattern = |cause| refuse(format!("bad pattern in `canonical`: {cause}"));
    let mut globs = GlobSetBuilder::new();
    for pattern in &store.canonical {
        let anywhere = if pattern.contains('/') { "" } else { "**/" };
        globs.add(Glob::new(&format!("{anywhere}{pattern}")).map_err(bad_pattern)?);
    }
    globs.build().map(Some).map_err(bad_pattern)
}

/// Sets up all that the searches of a store share, for the length of `work`. When `searching` it also learns how
/// states must be shown to the commands, which a replay knows already.
fn on_ground<T>(
    saved: &SavedPath,
    commands: &Commands,
    searching: Option<(&Workers, &Watch)>,
    start: &Image,
    work: impl FnOnce(&Ground) -> Result<T, NoVerdict>,
) -> Result<T, NoVerdict> {
    let store = &saved.store;
    let Some(read) = &commands.spec.read else {
        return Err(NoVerdict::Unjudgeable(
            "a store needs `read`, a command that prints all that a user can see".into(),
        ));
    };
    if store.operations.is_empty() {
        return Err(NoVerdict::Unjudgeable(
            "a store needs an operation, such as ops.add = \"app add item$n\"".into(),
        ));
    }
    let claims = Claims {
        canonical: canonical_files(store)?,
        any_order: store.any_order,
        allows_undone: saved.allows_undone,
        models: saved.models,
    };
    let (workers, watch) = searching.unzip();
    let mut runner = Runner::new(commands, workers, Call::all_of(store, read)?, start)?;
    runner.watch = watch;
    let world = Model::new(&runner, &claims)
        .world(start.clone())
        .map_err(|halt| match halt {
            Halt::NoVerdict(cause) => cause,
            Halt::Spent | Halt::Violated(_) => {
                unreachable!("a first read has no bound and breaks no rule")
            }
        })?;
    work(&Ground {
        start: Node::first(&runner, world, claims.any_order),
        runner: &runner,
        claims: &claims,
        models: saved.models,
        seed: saved.seed,
    })
}

impl SavedPath {
    /// Runs the path again, with the commands as they are today. `None` if it now breaks no rule.
    pub fn replay(&self, commands: &Commands, start: &Image) -> Result<Option<Failure>, NoVerdict> {
        let workers = Workers::new(1)?;
        workers.on_one(|| self.replay_on(&workers, commands, start))
    }

    fn replay_on(
        &self,
        workers: &Workers,
        commands: &Commands,
        start: &Image,
    ) -> Result<Option<Failure>, NoVerdict> {
        on_ground(self, commands, None, start, |ground| {
            let actions = self.path.iter().chain(&self.twin).map(|it| it.action);
            let mut actions = actions.chain(self.pair.iter().flat_map(|it| it.calls));
            if actions.any(|action| action >= ground.runner.calls.len()) {
                return Err(NoVerdict::Unjudgeable(
                    "the saved path names an operation that the store lacks".into(),
                ));
            }
            let mut explorer = ground.strict_explorer(&self.twin)?;
            if let Some(found) =
                found_by(explorer.follow(&ground.start, &self.path, REPLAY_LEEWAY))?
            {
                if !ground.confirm(&found)? {
                    return Err(NoVerdict::Unjudgeable(ground.runner.doubts().join("; ")));
                }
                return Ok(Some(found.violation.failure));
            }
            let Some(pair) = self.pair else {
                return Ok(None);
            };
            let node = ground.after_plain(&self.path)?;
            let raced = ground.race(workers, &node, pair)?;
            let finding = raced.and_then(|it| it.failing).map(|(finding, _)| finding);
            Ok(finding.map(|it| Failure::new(it.kind, it.symptom)))
        })
    }
}

impl Ground<'_> {
    /// The files and the counts that these moves lead to, none of which has a failure.
    fn after_plain(&self, path: &[Step]) -> Result<Node, NoVerdict> {
        let mut node = self.start.clone();
        for step in path {
            let request = node.request(self.runner, step.action);
            let run = self.runner.run(node.disk.files(), request)?;
            node.disk = crate::explore::Disk::durable(run.after.clone(), 0);
            node.begun[self.runner.calls[step.action].number] = request.count;
        }
        Ok(node)
    }
}
