//! The commands that a mutant is put to.

use std::time::Duration;

use super::area::Group;

/// The other crates stay optimised, and as they are in the checkout's own build.
pub const UNOPTIMISED: &str = "--config=profile.dev.package.crashgate.opt-level=0";
const SUITES: [&str; 5] = ["model", "fuzz", "faults", "crash", "locks"];

/// Trials run in this order, and within a stage the cheapest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Tests that are built once, since they reach a mutant through the binary.
    CommandLine,
    Unit,
    Rest,
}

pub struct Trial {
    pub name: String,
    pub stage: Stage,
    pub group: Group,
    pub words: Vec<String>,
    /// How long it takes with no mutant.
    pub cost: Duration,
}

impl Trial {
    /// Cargo's arguments, if it has to build tests anew.
    pub fn build(&self) -> Option<impl Iterator<Item = &String>> {
        let (program, arguments) = self.words.split_first()?;
        (program == env!("CARGO")).then(|| arguments.iter().take_while(|word| *word != "--"))
    }
}

/// The tests on golden files are ignored unless they are told where those are.
pub fn has_golden_files() -> bool {
    std::env::var_os("CRASHGATE_SHARED").is_some()
}

/// `build_tests` gives the name and the program of each test that cargo's option selects.
pub fn trials_of(
    group: Group,
    build_tests: impl Fn(&str) -> anyhow::Result<Vec<(String, String)>>,
) -> anyhow::Result<Vec<Trial>> {
    let trial = |name: String, stage, words: &[&[&str]]| Trial {
        name,
        stage,
        group,
        words: words.concat().into_iter().map(String::from).collect(),
        cost: Duration::ZERO,
    };
    let cargo_test = |name: &str, stage, arguments: &[&[&str]]| {
        let start = [env!("CARGO"), "test", UNOPTIMISED, "--quiet"];
        trial(name.into(), stage, &[&start, &arguments.concat()])
    };
    let through_the_binary = |patterns: &[&str], options: &[&str]| {
        let mut trials = Vec::new();
        for pattern in patterns {
            for (name, program) in build_tests(&format!("--test={pattern}"))? {
                let words = [&[&program, "--quiet"], options];
                trials.push(trial(format!("tests/{name}"), Stage::CommandLine, &words));
            }
        }
        anyhow::Ok(trials)
    };
    let golden = has_golden_files().then_some("--include-ignored");
    let golden = golden.as_slice();

    Ok(match group {
        Group::Layout(layout) => {
            let mut trials = through_the_binary(&[&format!("{layout}*")], golden)?;
            let name = format!("the library tests of {layout}");
            let targets = format!("--test={layout}*");
            trials.push(cargo_test(&name, Stage::Rest, &[&[&targets, "--"], golden]));
            trials
        }
        Group::Store => {
            let tests = ["hostile_hosts", "store_defaults", "upgrades"];
            let mut trials = through_the_binary(&tests, &[])?;
            let unit = ["--lib", "--", "store::"];
            trials.push(cargo_test("unit tests", Stage::Unit, &[&unit]));
            trials
        }
        Group::Verify(layout) => {
            let gate = [
                "target/debug/crashgate",
                "verify",
                "--jobs=1",
                "--out=tmp/out",
            ];
            let of_suite = |suite| {
                let name = format!("the gate's {suite} suite on {layout}");
                trial(
                    name,
                    Stage::Rest,
                    &[&gate, &["--layout", layout, "--suite", suite]],
                )
            };
            SUITES.map(of_suite).into()
        }
        Group::Search => {
            let tests = ["--package=crash-replay", "--lib", "--test=engine"];
            vec![cargo_test("the search's tests", Stage::Unit, &[&tests])]
        }
        Group::Check => {
            let tests = [
                "check",
                "check_commits",
                "check_false_passes",
                "check_verdicts",
                "differential",
            ];
            let mut trials = through_the_binary(&tests, &[])?;
            // These take minutes, and the search's own tests seconds.
            trials.iter_mut().for_each(|it| it.stage = Stage::Rest);
            trials
        }
        Group::UserStores => {
            let mut trials = through_the_binary(&["verify_stores"], &[])?;
            let naive = [
                "python3",
                "tests/naive_explorer/compare.py",
                "target/debug/crashgate",
            ];
            trials.push(trial(
                "the naive explorer".into(),
                Stage::CommandLine,
                &[&naive],
            ));
            trials
        }
        Group::Closures => {
            let tests = ["--test=verify_closures"];
            vec![cargo_test("the closures' tests", Stage::Rest, &[&tests])]
        }
        Group::Model => {
            let tests = ["--package=crashgate-model", "--"];
            vec![cargo_test(
                "the model's tests",
                Stage::Unit,
                &[&tests, golden],
            )]
        }
        Group::Gate => {
            let mut trials = through_the_binary(&["soak", "verify", "verify_events"], &[])?;
            let tests = ["--package=crashgate-gate"];
            trials.push(cargo_test("the gate's tests", Stage::Rest, &[&tests]));
            trials
        }
    })
}
