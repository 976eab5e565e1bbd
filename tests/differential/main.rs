//! The differential test of `crashgate check`.
//!
//! Each seed gives a tiny program, an oracle and options. The real binary checks it, and the judge
//! in [`naive`] works the verdict out in memory. They must agree on the exit code and on the worst
//! state of each model. Where `check` says that it sampled, it may find less, but never more.
//!
//! `DIFFERENTIAL_SEEDS=0..10000` chooses the seeds, for a longer run or to repeat one.
//! `CRASHGATE` gives the whole path of another binary to check with, such as a release.

mod case;
mod child;
mod commands;
mod files;
mod naive;
mod oracle;
mod program;
mod random_program;
mod real_kills;
mod search_alone;
mod whole_check;

use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use itertools::Itertools;
use libtest_mimic::{Arguments, Failed, Trial};
use rayon::prelude::*;

const SEEDS_VARIABLE: &str = "DIFFERENTIAL_SEEDS";
const DISAGREEMENTS_SHOWN_MAX: usize = 10;
const SCRATCH_BYTES: u64 = 64 << 20;

/// Tries one seed in an empty folder. It returns words to be counted, or the disagreement.
type Comparison = fn(u64, &Path) -> anyhow::Result<Vec<&'static str>>;

/// Each with the number of seeds in an ordinary run.
const TESTS: [(&str, Comparison, u64); 3] = [
    ("check_agrees_with_the_judge", whole_check::compare, 300),
    ("search_finds_the_same_states", search_alone::compare, 1000),
    ("real_kills_leave_the_same_states", real_kills::compare, 100),
];

fn main() -> ExitCode {
    if let [_, flag, role] = &env::args().collect_vec()[..]
        && flag == child::FLAG
    {
        let role: child::Role = serde_json::from_str(role).unwrap();
        return role.play();
    }
    // `check` records programs only on this platform.
    let is_supported = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    let trials = TESTS.map(|(name, comparison, seeds)| {
        Trial::test(name, move || run(name, comparison, seeds)).with_ignored_flag(!is_supported)
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit_code()
}

fn seeds(ordinary: u64) -> Result<Range<u64>, Failed> {
    let Ok(text) = env::var(SEEDS_VARIABLE) else {
        return Ok(0..ordinary);
    };
    let parse = || {
        let (start, end) = text.split_once("..")?;
        Some(start.parse().ok()?..end.parse().ok()?)
    };
    let seeds = parse().filter(|seeds| !seeds.is_empty());
    seeds.ok_or_else(|| format!("{SEEDS_VARIABLE} is {text:?}, not a range like 0..500").into())
}

fn run(name: &str, comparison: Comparison, ordinary_seeds: u64) -> Result<(), Failed> {
    let seeds = seeds(ordinary_seeds)?;
    let try_seed = |seed| {
        let folder = tempfile::tempdir_in(crash_replay::scratch_dir(SCRATCH_BYTES)).unwrap();
        fs::create_dir(folder.path().join("home")).unwrap();
        comparison(seed, folder.path()).map_err(|disagreement| (seed, disagreement))
    };
    let results: Vec<_> = seeds.clone().into_par_iter().map(try_seed).collect();
    let (agreements, disagreements): (Vec<_>, Vec<_>) = results.into_iter().partition_result();

    println!("{name}: {} of seeds {seeds:?} agree", agreements.len());
    let tally = agreements.into_iter().flatten().counts();
    for (note, count) in tally.into_iter().sorted() {
        println!("{count:>8} {note}");
    }
    if disagreements.is_empty() {
        return Ok(());
    }
    let shown = disagreements.iter().take(DISAGREEMENTS_SHOWN_MAX);
    let accounts = shown.map(|(seed, disagreement)| {
        let repeat = format!("{SEEDS_VARIABLE}={seed}..{}", seed + 1);
        format!(
            "seed {seed}\n{}\nrepeat: {repeat} cargo test --test differential {name}",
            disagreement.chain().format("\n")
        )
    });
    let all_seeds = disagreements.iter().map(|(seed, _)| seed).join(" ");
    Err(format!(
        "{}\n\nseeds that disagree: {all_seeds}",
        accounts.format("\n\n")
    )
    .into())
}
