//! Runs the suites of a store, and gathers what they found.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::causes::Causes;
use super::jobs::{Done, Ground, Job};
use super::model::Seen;
use super::node::{Node, Novelty};
use super::spec::{Effort, Store, StoreRuns, Suite, SuiteRuns};
use super::story::story;
use super::system::{Class, Found};
use super::watch::Watch;
use super::{SavedPath, on_ground};
use crate::check::budget::Budget;
use crate::check::builder::Check;
use crate::check::commands::Commands;
use crate::check::findings::Findings;
use crate::check::outcome::Outcome;
use crate::check::session::unless_cancelled;
use crate::check::workers::Workers;
use crate::text::printable;
use crate::{Coverage, Image, NoVerdict};

/// Once a store has failed, each stage ends when this part of `max-time` has passed. The rest is for finding causes.
const SHORT_SEARCHES_END: f64 = 0.3;
const WALKS_END: f64 = 0.4;
const SHAPES_END: f64 = 0.7;
const RACES_END: f64 = 0.8;

/// What the jobs have come to so far.
#[derive(Default)]
struct Tally {
    runs: StoreRuns,
    /// The shortest path of each class, and whether none can be shorter.
    found: BTreeMap<Class, (Found, bool)>,
    seen: Seen,
    is_cut_short: bool,
}

struct Run<'a> {
    check: &'a Check,
    effort: &'a Effort,
    ground: &'a Ground<'a>,
    workers: &'a Workers,
    tally: Tally,
    watch: &'a Watch<'a>,
    causes: Causes<'a>,
}

/// Runs every suite that was asked for. The outcome has no findings and no verdict yet.
pub(in crate::check) fn judge(
    check: &Check,
    (store, effort): &(Store, Effort),
    commands: &Commands,
    (workers, budget): (&Workers, &Budget),
    start: &Image,
    findings: &mut Findings,
) -> Result<Outcome, NoVerdict> {
    let saved = SavedPath {
        store: store.clone(),
        models: check.models,
        allows_undone: check.allow_undone,
        seed: check.seed,
        path: Vec::new(),
        twin: Vec::new(),
        pair: None,
    };
    let watch = Watch::new(check, budget);
    on_ground(&saved, commands, Some((workers, &watch)), start, |ground| {
        commands.end_clean_runs();
        let mut run = Run {
            check,
            effort,
            ground,
            workers,
            tally: Tally::default(),
            watch: &watch,
            causes: Causes::new(ground, &saved),
        };
        let mut outcome = Outcome::new(check, commands);
        let has_ended = unless_cancelled(run.all_suites(&mut outcome))?.is_some();
        watch.end_stage();
        let found = std::mem::take(&mut run.tally.found).into_values().collect();
        let is_explained = unless_cancelled(run.causes.explain(found, check, workers))?.is_some();
        findings.add(run.causes.take());

        let is_whole =
            has_ended && is_explained && !run.tally.is_cut_short && !commands.has_given_up();
        outcome.coverage = if is_whole {
            Coverage::Sampled
        } else {
            Coverage::CutShort
        };
        if !is_explained {
            let why = "the time ran out before every failing sequence had been examined, so there may be more findings";
            outcome.warnings.push(why.into());
        }
        outcome.clean_states.push(start.clone());
        outcome.warnings.extend(ground.runner.notes());
        if ground.runner.waits_out_faults() {
            let why = "an operation waits for a lasting fault to pass, so such faults were left out from then on";
            outcome.warnings.push(why.into());
        }
        outcome.doubts.extend(ground.runner.doubts());
        outcome.doubts.extend(run.blind_spot().filter(|_| is_whole));
        let mut runs = run.tally.runs;
        (runs.shards, runs.shard_count) = (vec![effort.shard.0], effort.shard.1);
        runs.fs = check.models;
        if let Some(explored) = &mut runs.explored {
            explored.bounds = ground.bounds(effort);
        }
        outcome.store = Some(runs);
        Ok(outcome)
    })
}

impl Run<'_> {
    fn is_ours(&self, position: usize) -> bool {
        let (shard, shards) = self.effort.shard;
        position % shards == shard - 1
    }

    fn all_suites(&mut self, outcome: &mut Outcome) -> Result<(), NoVerdict> {
        let (ground, effort) = (self.ground, self.effort);
        let nothing_yet = |&suite| SuiteRuns {
            suite,
            moves: 0,
            longest: 0,
            has_failed: false,
        };
        // A server takes its clients in an order that no scheduler of ours decides.
        let can_run = |suite: &&Suite| **suite != Suite::Locks || self.check.spec.serve.is_none();
        self.tally.runs.suites = effort
            .suites
            .iter()
            .filter(can_run)
            .map(nothing_yet)
            .collect();

        let mut novelties = Vec::new();
        let stage = "running commands in short sequences";
        self.watch.begin(Some(stage), SHORT_SEARCHES_END);
        let mut walks = ground.walks(effort);
        match effort.suites.contains(&Suite::Model) {
            true => self.run_walks(&[ground.every_order(effort)], &mut novelties)?,
            false => walks.insert(0, ground.every_order(effort)),
        }
        let short_searches = ground.short_searches(effort);
        let shared_out = short_searches.len();
        self.run_our_share(short_searches, 0)?;

        // The walks are most of the work, and the fuzz suite has no use for the shapes that they find.
        if effort.suites == [Suite::Fuzz] && self.blind_spot().is_none() {
            return Ok(());
        }
        let stage = "running commands in long sequences";
        self.watch.begin(Some(stage), WALKS_END);
        self.run_walks(&walks, &mut novelties)?;
        if self.tally.found.is_empty() && self.blind_spot().is_some() {
            // Whatever else was tried, there would be no verdict.
            return Ok(());
        }
        let (novelties, is_all) = ground.distinct(novelties, effort);
        self.tally.runs.shapes = novelties.len();
        if !is_all {
            let count = novelties.len();
            outcome.warnings.push(format!(
                "the operations run in more than {count} shapes, and only {count} of them were crashed, faulted and raced; \
                 a larger profile tries more"
            ));
        }
        let stage = "running commands with crashes and faults";
        self.watch.begin(Some(stage), SHAPES_END);
        self.run_our_share(ground.of_shapes(effort, &novelties), shared_out)?;
        if self
            .tally
            .runs
            .suites
            .iter()
            .any(|it| it.suite == Suite::Locks)
        {
            self.race_pairs(&novelties, outcome)?;
        }
        Ok(())
    }

    /// Every shard needs the shapes that these come upon, and only the first counts them.
    fn run_walks(&mut self, jobs: &[Job], novelties: &mut Vec<Novelty>) -> Result<(), NoVerdict> {
        let is_counted = self.effort.suites.contains(&Suite::Model) && self.is_ours(0);
        for mut done in self.run_jobs(jobs)? {
            novelties.append(&mut done.novelties);
            self.tally.add(done, is_counted);
        }
        Ok(())
    }

    /// Runs those jobs that fall to this shard, after so many `earlier` ones were shared out.
    fn run_our_share(&mut self, jobs: Vec<Job>, earlier: usize) -> Result<(), NoVerdict> {
        let ours = (earlier..).zip(jobs).filter(|it| self.is_ours(it.0));
        for done in self.run_jobs(&Vec::from_iter(ours.map(|it| it.1)))? {
            self.tally.add(done, true);
        }
        Ok(())
    }

    fn run_jobs(&self, jobs: &[Job]) -> Result<Vec<Done>, NoVerdict> {
        let mut all = Vec::new();
        let keep = |done| {
            all.push(done);
            ControlFlow::Continue(())
        };
        self.workers
            .in_order(jobs.iter(), |job| self.ground.run(job), keep)?;
        Ok(all)
    }

    fn race_pairs(
        &mut self,
        novelties: &[(Node, usize)],
        outcome: &mut Outcome,
    ) -> Result<(), NoVerdict> {
        let ground = self.ground;
        let pairs = ground.pairs(self.effort, novelties);
        let mut failed = Vec::new();
        self.watch.begin(None, RACES_END);
        for (position, &(node, pair)) in pairs.iter().enumerate() {
            let mut operations = pair.calls.map(|call| ground.runner.calls[call].number);
            operations.sort_unstable();
            if !self.is_ours(position) || failed.contains(&operations) {
                continue;
            } else if self.watch.is_stopped() {
                return Err(NoVerdict::Cancelled);
            }
            self.check
                .report_progress("racing pairs", position, pairs.len());
            let [first, second] = pair
                .calls
                .map(|call| printable(&ground.runner.calls[call].name));
            let raced = match ground.race(self.workers, node, pair) {
                Ok(Some(raced)) => raced,
                Ok(None) => continue,
                // Another suite may have found why, and its finding must not be lost.
                Err(NoVerdict::Unjudgeable(why)) => {
                    outcome
                        .doubts
                        .push(format!("cannot race {first} and {second}: {why}"));
                    failed.push(operations);
                    continue;
                }
                Err(other) => return Err(other),
            };
            let of_pair = SuiteRuns {
                suite: Suite::Locks,
                moves: raced.schedules as u64,
                longest: node.depth() + 1,
                has_failed: raced.failing.is_some(),
            };
            self.tally.runs.absorb(StoreRuns {
                suites: vec![of_pair],
                ..StoreRuns::default()
            });
            let Some((mut finding, files)) = raced.failing else {
                continue;
            };
            failed.push(operations);
            self.watch.note_violation();
            finding.path = node
                .trail
                .iter()
                .flat_map(|it| story(ground.runner, it))
                .collect();
            let [first, second] = ground
                .requests(node, pair)
                .map(|it| ground.runner.calls[it.call].typed(it.count));
            finding
                .path
                .push(format!("`{first}` and `{second}` at the same time"));
            self.causes.add_race(finding, files, node, pair);
        }
        Ok(())
    }

    /// Why nothing could have failed, if so.
    fn blind_spot(&self) -> Option<String> {
        let Seen {
            has_changed_read,
            has_canonical_file,
            failures,
        } = &self.tally.seen;
        let calls = &self.ground.runner.calls;
        let mut never_succeeding = calls
            .iter()
            .filter_map(|call| Some((call, failures.get(&call.number)?.as_ref()?)));
        let read_at_start = &self.ground.start.worlds[0].look.reading;
        if let Some((call, how)) = never_succeeding.next() {
            Some(format!(
                "`{}` fails wherever it is run: it {how}",
                call.typed(1)
            ))
        } else if !has_changed_read {
            Some(format!(
                "no operation ever changes the read, which {}, so nothing could fail; \
                 have it print all that a user can see, one record a line",
                read_at_start.brief()
            ))
        } else if self.ground.claims.canonical.is_some() && !has_canonical_file {
            Some("`canonical` matches no file after any settle".into())
        } else {
            None
        }
    }
}

impl Tally {
    fn add(&mut self, done: Done, is_counted: bool) {
        if is_counted {
            self.runs.absorb(done.runs);
        }
        self.is_cut_short |= done.is_cut_short;
        self.seen.has_changed_read |= done.seen.has_changed_read;
        self.seen.has_canonical_file |= done.seen.has_canonical_file;
        for (operation, failure) in done.seen.failures {
            let known = self
                .seen
                .failures
                .entry(operation)
                .or_insert(failure.clone());
            known.take_if(|_| failure.is_none());
        }
        for found in done.found {
            let is_shorter = |(known, is_shortest): &(Found, bool)| {
                (found.trail.length, !done.is_shortest) < (known.trail.length, !is_shortest)
            };
            if self.found.get(&found.class).is_none_or(is_shorter) {
                self.found.insert(found.class, (found, done.is_shortest));
            }
        }
    }
}
