//! Mutation testing of the store. cargo-mutants proposes the changes, and a [`bench`] tries them.

mod bench;
mod mutant;
mod score;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Context;
use crashgate_gate::report::evidence::Evidence;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use self::bench::{Baseline, Bench};
use self::mutant::{Fate, Mutant};
use crate::root;

#[derive(clap::Args)]
pub struct Args {
    /// Try a random sample of this many viable mutants [default: all]
    #[arg(long, value_name = "N")]
    sample: Option<NonZero<usize>>,
    /// Decides the sample
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Only the mutants whose names contain this. The verdict is then at best incomplete
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// Keep what earlier runs found on the same store code, and try again only the survivors that have no reason
    #[arg(long)]
    resume: bool,
    /// How many mutants to try at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

/// A line of the journal of one version of the store's code.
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
    let digest = mutant::digest(&mutants)?;
    mutants.retain(|it| args.only.as_ref().is_none_or(|only| it.name.contains(only)));
    mutants.shuffle(&mut rand_chacha::ChaCha8Rng::seed_from_u64(args.seed));
    let (home, jobs) = (
        root().join("target/mutants"),
        args.jobs
            .map_or_else(std::thread::available_parallelism, Ok)?,
    );
    fs::create_dir_all(&home)?;
    let (journal, earlier) = open_journal(home.join(format!("{digest:x}.jsonl")), args.resume)?;
    let earlier_seconds = earlier.iter().map(|it| it.seconds).sum::<f64>() / jobs.get() as f64;
    let mut fates: BTreeMap<_, _> = earlier.into_iter().map(|it| (it.mutant, it.fate)).collect();
    let is_explained = |name: &str| {
        mutants
            .iter()
            .any(|it| it.name == name && reasons.of(it).is_some())
    };
    fates.retain(|name, fate| *fate != Fate::Survived || is_explained(name));
    let kept = fates.len();
    let wanted = args.sample.map_or(usize::MAX, NonZero::get);
    let queue = Mutex::new(Queue {
        mutants: &mutants,
        wanted,
        fates,
        taken: 0,
        journal,
    });

    let (layouts, baseline) = (bench::layouts_for(&mutants), Baseline::default());
    let work = |number: usize| {
        let (mut bench, take) = (None, || queue.lock().unwrap().take());
        while let Some(mutant) = take() {
            let bench = match &mut bench {
                Some(bench) => bench,
                none => none.insert(Bench::prepare(&home, number, &layouts, &baseline)?),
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
    if kept > 0 {
        evidence.summary +=
            &format!(" {kept} results were kept from earlier runs on the same store code.");
        evidence.command += " --resume";
    }
    evidence.seconds = earlier_seconds;
    Ok(evidence)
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
