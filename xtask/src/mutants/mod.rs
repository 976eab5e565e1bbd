//! Mutation testing of the store, and of the code that decides verdicts. cargo-mutants proposes the changes, and a
//! [`bench`] tries them.
//!
//! A mutant is tried once. A test that is written for a survivor shows in the next sample, not in this one.

mod area;
mod bench;
mod mutant;
mod score;
mod trial;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, ensure};
use crashgate_gate::report::evidence::Evidence;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use self::bench::{Baseline, Bench};
use self::mutant::{Fate, Mutant};
use crate::{checkout, root};

#[derive(clap::Args)]
pub struct Args {
    /// Try a random sample of this many viable mutants, shared evenly among the areas [default: all]
    #[arg(long, value_name = "N")]
    sample: Option<NonZero<usize>>,
    /// Decides the sample
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Only the mutants whose names contain this. The verdict is then at best incomplete
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Go on with a run that was interrupted on this commit
    #[arg(long)]
    resume: bool,
    /// How many mutants to try at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

/// A line of the journal of one commit.
#[derive(Serialize, Deserialize)]
struct Entry {
    mutant: String,
    fate: Fate,
    seconds: f64,
}

/// Hands out mutants in their shuffled order, so that the sample does not depend on timing.
struct Queue<'a> {
    mutants: &'a [Mutant],
    wanted: usize,
    fates: BTreeMap<String, Fate>,
    /// How many have been handed out, or were known.
    taken: usize,
    journal: fs::File,
}

impl<'a> Queue<'a> {
    /// One that is still being tried counts as viable. If it is not, its bench comes back for another.
    fn take(&mut self) -> Option<&'a Mutant> {
        let is_viable = |it: &&Mutant| self.fates.get(&it.name) != Some(&Fate::Unviable);
        while self.mutants[..self.taken].iter().filter(is_viable).count() < self.wanted {
            let mutant = self.mutants.get(self.taken)?;
            self.taken += 1;
            if !self.fates.contains_key(&mutant.name) {
                return Some(mutant);
            }
        }
        None
    }

    fn record(&mut self, entry: Entry) -> anyhow::Result<()> {
        eprintln!(
            "{:>4} {:>5.1} s  {}: {:?}",
            self.fates.len() + 1,
            entry.seconds,
            entry.mutant,
            entry.fate
        );
        self.journal
            .write_all((serde_json::to_string(&entry)? + "\n").as_bytes())?;
        self.fates.insert(entry.mutant, entry.fate);
        Ok(())
    }
}

pub fn run(args: &Args) -> anyhow::Result<Evidence> {
    let reasons = score::Reasons::read()?;
    let mut mutants = mutant::list()?;
    let commit = checkout::commit(root()).context("git cannot name the commit")?;
    ensure!(
        !(args.resume && commit.ends_with("-dirty")),
        "--resume needs a checkout with no uncommitted change"
    );
    mutants.retain(|it| args.only.as_ref().is_none_or(|only| it.name.contains(only)));
    mutants.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(args.seed));
    let mutants = area_by_area(mutants);
    let (home, jobs) = (
        root().join("target/mutants"),
        args.jobs
            .map_or_else(std::thread::available_parallelism, Ok)?,
    );
    fs::create_dir_all(&home)?;
    let (journal, earlier) = open_journal(home.join(format!("{commit}.jsonl")), args.resume)?;
    let earlier_seconds = earlier.iter().map(|it| it.seconds).sum::<f64>() / jobs.get() as f64;
    let fates: BTreeMap<_, _> = earlier.into_iter().map(|it| (it.mutant, it.fate)).collect();
    let wanted = args.sample.map_or(usize::MAX, NonZero::get);
    let queue = Mutex::new(Queue {
        mutants: &mutants,
        wanted,
        fates,
        taken: 0,
        journal,
    });

    let groups = mutants.iter().flat_map(Mutant::groups).collect();
    let baseline = Baseline::default();
    let work = |number: usize| {
        let (mut bench, take) = (None, || queue.lock().unwrap().take());
        while let Some(mutant) = take() {
            let bench = match &mut bench {
                Some(bench) => bench,
                none => none.insert(Bench::prepare(&home, number, &groups, &baseline)?),
            };
            let started = Instant::now();
            let (fate, seconds) = (bench.try_mutant(mutant)?, started.elapsed().as_secs_f64());
            queue.lock().unwrap().record(Entry {
                mutant: mutant.name.clone(),
                fate,
                seconds,
            })?;
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let stop_the_others = |_: &_| queue.lock().unwrap().wanted = 0;
        let start = |number| scope.spawn(move || work(number).inspect_err(stop_the_others));
        let threads: Vec<_> = (0..jobs.get()).map(start).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("a bench panicked"))
    })?;

    let Queue { fates, taken, .. } = queue.into_inner().expect("no bench panicked");
    let tried: Vec<_> = mutants[..taken]
        .iter()
        .map(|it| (it, &fates[&it.name]))
        .collect();
    let mut evidence = score::evidence(args, mutants.len(), &tried, &reasons);
    evidence.seconds = earlier_seconds;
    Ok(evidence)
}

/// Lets the areas take turns, so that a small one has as much of a sample as a large one.
fn area_by_area(mutants: Vec<Mutant>) -> Vec<Mutant> {
    let mut seen = BTreeMap::<&str, usize>::new();
    let with_turn = |mutant: Mutant| {
        let turn = seen.entry(mutant.area().name).or_default();
        *turn += 1;
        (*turn, mutant)
    };
    let mut turns: Vec<_> = mutants.into_iter().map(with_turn).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    turns.into_iter().map(|(_, mutant)| mutant).collect()
}

fn open_journal(path: PathBuf, resume: bool) -> anyhow::Result<(fs::File, Vec<Entry>)> {
    let open = || {
        let file = fs::File::options().create(true).append(true).open(&path)?;
        if !resume {
            file.set_len(0)?;
        }
        let entries = fs::read_to_string(&path)?
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?;
        anyhow::Ok((file, entries))
    };
    open().with_context(|| format!("cannot use {}", path.display()))
}
