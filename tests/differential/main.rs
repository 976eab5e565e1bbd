//! The differential test of `crashgate check`.
//!
//! Each seed gives a program, an oracle and options. The real binary checks it, and the judge in
//! [`naive`] works the verdict out in memory, from what the generator says that the program means.
//! They must agree on the exit code and on the worst state of each model. `check` may give no verdict
//! only for a reason that the manual names, and may never pass a program that the judge convicts.
//!
//! `DIFFERENTIAL_SEEDS=0..5000` chooses the seeds, for a longer run or to repeat one.
//! `CRASHGATE` gives the whole path of another binary to check with, such as a release.

mod case;
mod child;
mod commands;
mod files;
mod naive;
mod oracle;
mod places;
mod program;
mod random_program;
mod random_store;
mod real_kills;
mod search_alone;
mod whole_check;

use std::env;
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;

use itertools::Itertools;
use libtest_mimic::{Arguments, Failed, Trial};
use rayon::prelude::*;

const SEEDS_VARIABLE: &str = "DIFFERENTIAL_SEEDS";
/// A test with this many seeds or more takes all that the variable gives. A slower one takes its share.
const SEEDS_OF_WHOLE_RANGE: u64 = 200;
const DISAGREEMENTS_SHOWN_MAX: usize = 10;
const SCRATCH_BYTES: u64 = 64 << 20;

/// Tries one seed in an empty folder. It returns words to be counted, or the disagreement.
type Comparison = fn(u64, &Path) -> anyhow::Result<Vec<String>>;

#[derive(Clone, Copy)]
struct Test {
    name: &'static str,
    comparison: Comparison,
    /// The number of seeds in an ordinary run.
    seeds: u64,
    /// Words that the ordinary seeds must earn, or the generator has stopped drawing something.
    expected: &'static [&'static str],
}

const TESTS: [Test; 6] = [
    Test {
        name: "check_agrees_with_the_judge",
        comparison: whole_check::compare_tiny,
        seeds: 200,
        expected: &[
            "pass",
            "finding",
            "no verdict (BlindOracle)",
            "no verdict (UnmatchedAcks)",
        ],
    },
    Test {
        name: "stores_keep_what_they_acknowledge",
        comparison: whole_check::compare_store,
        seeds: 150,
        expected: &[
            "a batch, --ack with items: finding",
            "a batch, --ack with items: pass",
            "a batch, plain --ack: no verdict (UnmatchedAcks)",
            "a cache behind a symbolic link: pass",
            "a cache in the home folder: pass",
            "a hard link: finding",
            "a hard link: pass",
            "a missing sync: finding",
            "a rewrite in place: finding",
            "a thread that is not waited for: finding",
            "a thread that is waited for: pass",
            "an ack before its sync, --ack with items: finding",
            "an ack before its sync, plain --ack: finding",
            "an ack before its write, --ack with items: finding",
            "an ack before its write, plain --ack: finding",
            "data behind a symbolic link: no verdict (OutsideData)",
            "data in the home folder: no verdict (OutsideData)",
            "input behind a symbolic link: pass",
            "input in the home folder: pass",
        ],
    },
    Test {
        name: "required_part_finds_the_odd_step",
        comparison: whole_check::compare_long_twins,
        seeds: 10,
        expected: &[
            "odd twin, a missing sync: finding",
            "odd twin, a rewrite in place: finding",
            "odd twin, a thread that is not waited for: finding",
            "odd twin, finding",
            "right twin, pass",
        ],
    },
    Test {
        name: "a_weakened_check_is_caught",
        comparison: whole_check::catch_weakened_check,
        seeds: 10,
        expected: &["caught with only --fs kill", "caught with --allow undone"],
    },
    Test {
        name: "search_finds_the_same_states",
        comparison: search_alone::compare,
        seeds: 1000,
        expected: &[],
    },
    Test {
        name: "real_kills_leave_the_same_states",
        comparison: real_kills::compare,
        seeds: 100,
        expected: &["kill"],
    },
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
    let trials = TESTS
        .map(|test| Trial::test(test.name, move || run(test)).with_ignored_flag(!is_supported));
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
    let seeds: Option<Range<u64>> = parse().filter(|seeds| !seeds.is_empty());
    let seeds =
        seeds.ok_or_else(|| format!("{SEEDS_VARIABLE} is {text:?}, not a range like 0..500"))?;
    let share = (seeds.end - seeds.start)
        .saturating_mul(ordinary)
        .div_ceil(SEEDS_OF_WHOLE_RANGE);
    Ok(seeds.start..seeds.end.min(seeds.start.saturating_add(share)))
}

fn run(test: Test) -> Result<(), Failed> {
    let Test {
        name, comparison, ..
    } = test;
    let seeds = seeds(test.seeds)?;
    let try_seed = |seed| {
        let folder = tempfile::tempdir_in(crash_replay::scratch_dir(SCRATCH_BYTES)).unwrap();
        comparison(seed, folder.path()).map_err(|disagreement| (seed, disagreement))
    };
    let results: Vec<_> = seeds.clone().into_par_iter().map(try_seed).collect();
    let (agreements, disagreements): (Vec<_>, Vec<_>) = results.into_iter().partition_result();

    println!("{name}: {} of seeds {seeds:?} agree", agreements.len());
    let tally = agreements.into_iter().flatten().counts();
    for (note, count) in tally.iter().sorted() {
        println!("{count:>8} {note}");
    }
    if disagreements.is_empty() {
        // Other seeds may lack a kind by chance.
        let has_ordinary_seeds = seeds.start == 0 && seeds.end >= test.seeds;
        let is_missing = |note: &&&str| has_ordinary_seeds && !tally.contains_key(**note);
        return match test.expected.iter().filter(is_missing).collect_vec()[..] {
            [] => Ok(()),
            ref missing => Err(format!("no seed gave {missing:?}").into()),
        };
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
