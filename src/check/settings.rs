//! The options of one check or store. The command line and `crashgate.toml` spell them alike.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use crash_replay::check::{Check, Suite};
use crash_replay::{Model, ModelSet, Program};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::operation::OperationTable;

#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Settings {
    /// Start from a copy of this directory, which is never changed [default: an empty one]
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Make the starting files with this command
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// All or nothing: after any crash, this must exit and print as before the program or as after it
    #[arg(long, value_name = "CMD")]
    read: Option<String>,
    /// After any crash, this must exit 0; it gets $CRASHGATE_STDOUT and $CRASHGATE_EXITED
    #[arg(long, value_name = "CMD")]
    assert: Option<String>,
    /// After the read, write again with this command, and read again
    #[arg(long, value_name = "CMD")]
    then: Option<String>,
    /// Each line of the program's stdout that matches this acknowledges a commit, which no crash may undo
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    ack: Option<String>,
    /// The read must show the same before and after the program, as for a compaction or a migration
    #[arg(long)]
    unchanged: bool,
    /// Start this server first, and again on each state; the program is its client, and $CRASHGATE_PORT is free
    #[arg(long, value_name = "CMD")]
    serve: Option<String>,
    /// This exits 0 once the server answers [default: once it listens]
    #[arg(long, value_name = "CMD")]
    ready: Option<String>,
    #[arg(long, value_name = "M,…", value_delimiter = ',')]
    #[arg(help = format!("Only these models: {} [default: all]", Model::ALL.map(Model::name).join(", ")))]
    pub fs: Vec<Model>,
    /// With 2, what an oracle or a server changes as it opens a state is crashed too; 1 turns that off [default: 2]
    #[arg(long, value_name = "N")]
    crashes: Option<usize>,
    /// Also run the program with each I/O error and signal at each call in turn, and crash those runs
    #[arg(long)]
    faults: bool,
    /// Also flip a bit, or zero a block, at each place in the finished files; the read must notice
    #[arg(long)]
    damage: bool,
    /// Also run this at the same time as the program, in each order of their calls; may be repeated
    #[arg(long, value_name = "CMD")]
    #[serde(deserialize_with = "one_or_more")]
    race: Vec<String>,
    /// Also try the orders of the program's own threads and children
    #[arg(long)]
    race_threads: bool,
    /// In a race, a command whose output matches this has given way: it may fail, and must have had no effect
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    busy: Option<String>,
    /// In a race, also hold one for this long while the others wait or poll
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "duration")]
    pause: Option<Duration>,
    /// In a race, interrupt commands at most this often in one order [default: 2]
    #[arg(long, value_name = "N")]
    preemptions: Option<usize>,
    /// In a race, also try the orders that differ only in calls that do not conflict
    #[arg(long)]
    no_prune: bool,
    /// Accept that a crash brings back an earlier state than the program had promised
    #[arg(long, value_name = "WHAT")]
    allow: Vec<Allowance>,
    /// Fail only on findings that this earlier report.json lacks
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Let commands really change this path outside the data directory; may be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_write: Vec<PathBuf>,
    /// Let the program and every command reach servers that they did not start
    #[arg(long)]
    allow_network: bool,
    /// How long after a crash the next command starts, for locks that expire by their age [default: at once]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "duration")]
    restart_after: Option<Duration>,
    /// Leave what this matches out of each line that the read prints; may be repeated
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    #[serde(deserialize_with = "one_or_more")]
    ignore: Vec<String>,
    /// These paths are not data, such as locks and logs; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_more")]
    ignore_path: Vec<String>,
    /// The time limit of the program and of each command [default: scaled from the clean run]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "duration")]
    timeout: Option<Duration>,
    /// Cut the search short at this many states; with no finding by then, there is no verdict
    #[arg(long, value_name = "N")]
    max_states: Option<NonZero<usize>>,
    /// Cut the check short after this long; with no finding by then, there is no verdict
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "duration")]
    max_time: Option<Duration>,
    /// The time for samples, after each shape of step has been tried [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[serde(deserialize_with = "duration")]
    budget: Option<Duration>,
    /// Sample a model that has more states than this, however long that takes [default: 1000, or what fits the budget]
    #[arg(long, value_name = "N")]
    sample: Option<NonZero<usize>>,
    /// Decides every sample [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many states to judge at once [default: one for each core]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZero<usize>>,
    /// Work as on a host that forbids mount namespaces
    #[arg(long)]
    no_namespace: bool,
    /// Set a variable for the program and every command; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    #[serde(deserialize_with = "variables", serialize_with = "names_only")]
    env: Vec<(String, String)>,
    /// What a pass shows, in a sentence that the report puts beside the verdict
    #[arg(long, value_name = "TEXT")]
    pub claim: Option<String>,
    /// The operations of a store. This key and the next four belong to a store alone.
    #[arg(skip)]
    pub(super) ops: BTreeMap<String, OperationTable>,
    #[arg(skip)]
    pub(super) settle: Option<String>,
    #[arg(skip)]
    #[serde(deserialize_with = "one_or_more")]
    pub(super) canonical: Vec<String>,
    #[arg(skip)]
    pub(super) any_order: bool,
    #[arg(skip)]
    pub skip: Vec<Suite>,
    /// The program. On the command line it follows `--`.
    #[arg(skip)]
    #[serde(skip_serializing)]
    pub run: Option<Run>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Allowance {
    Undone,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "a command line, or a list of a program and its arguments"
)]
pub(crate) enum Run {
    Shell(String),
    Words(Vec<String>),
}

impl Run {
    pub(crate) fn program(&self) -> Option<Program> {
        match self {
            Run::Shell(line) => Some(Program::shell(line)),
            Run::Words(words) => words
                .split_first()
                .map(|(name, rest)| Program::new(name).args(rest)),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    humantime::parse_duration(&String::deserialize(deserializer)?)
        .map(Some)
        .map_err(serde::de::Error::custom)
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a string, or a list of them")]
    enum Lines {
        One(String),
        More(Vec<String>),
    }
    Ok(match Lines::deserialize(deserializer)? {
        Lines::One(line) => vec![line],
        Lines::More(lines) => lines,
    })
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn variables<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, String)>, D::Error> {
    BTreeMap::deserialize(deserializer).map(Vec::from_iter)
}

/// A report is passed round, and a value may be a secret.
fn names_only<S: Serializer>(
    variables: &[(String, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(variables.iter().map(|(name, _)| format!("{name}=…")))
}

impl Settings {
    /// The options that are set, by name and as a user writes them. The seed is always among them.
    pub(crate) fn given(&self) -> Map<String, Value> {
        let seeded = Settings {
            seed: Some(self.seed.unwrap_or_default()),
            ..self.clone()
        };
        // Only a path that is not UTF-8 fails here.
        let Ok(Value::Object(mut options)) = serde_json::to_value(seeded) else {
            return Map::new();
        };
        options.retain(|_, value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Array(values) => !values.is_empty(),
            Value::Object(members) => !members.is_empty(),
            _ => true,
        });
        for value in options.values_mut().filter(|value| value.is_object()) {
            if let Ok(time) = Duration::deserialize(&*value) {
                *value = humantime::format_duration(time).to_string().into();
            }
        }
        options
    }

    /// Whether the program runs more than once.
    pub(crate) fn runs_again(&self) -> bool {
        self.faults || self.race_threads || !self.race.is_empty()
    }

    /// These settings, with `saved` for those that are not given. Patterns add up.
    pub(crate) fn over(self, saved: Settings) -> Settings {
        Settings {
            dir: self.dir.or(saved.dir),
            baseline: self.baseline.or(saved.baseline),
            setup: self.setup.or(saved.setup),
            read: self.read.or(saved.read),
            assert: self.assert.or(saved.assert),
            then: self.then.or(saved.then),
            ack: self.ack.or(saved.ack),
            unchanged: self.unchanged || saved.unchanged,
            serve: self.serve.or(saved.serve),
            ready: self.ready.or(saved.ready),
            crashes: self.crashes.or(saved.crashes),
            damage: self.damage || saved.damage,
            race: [saved.race, self.race].concat(),
            race_threads: self.race_threads || saved.race_threads,
            busy: self.busy.or(saved.busy),
            allow_network: self.allow_network || saved.allow_network,
            restart_after: self.restart_after.or(saved.restart_after),
            pause: self.pause.or(saved.pause),
            preemptions: self.preemptions.or(saved.preemptions),
            no_prune: self.no_prune || saved.no_prune,
            budget: self.budget.or(saved.budget),
            max_time: self.max_time.or(saved.max_time),
            fs: if self.fs.is_empty() {
                saved.fs
            } else {
                self.fs
            },
            faults: self.faults || saved.faults,
            allow: [saved.allow, self.allow].concat(),
            allow_write: [saved.allow_write, self.allow_write].concat(),
            ignore: [saved.ignore, self.ignore].concat(),
            ignore_path: [saved.ignore_path, self.ignore_path].concat(),
            timeout: self.timeout.or(saved.timeout),
            max_states: self.max_states.or(saved.max_states),
            sample: self.sample.or(saved.sample),
            seed: self.seed.or(saved.seed),
            jobs: self.jobs.or(saved.jobs),
            no_namespace: self.no_namespace || saved.no_namespace,
            env: [saved.env, self.env].concat(),
            claim: self.claim.or(saved.claim),
            ops: saved.ops.into_iter().chain(self.ops).collect(),
            settle: self.settle.or(saved.settle),
            canonical: [saved.canonical, self.canonical].concat(),
            any_order: self.any_order || saved.any_order,
            skip: [saved.skip, self.skip].concat(),
            run: self.run.or(saved.run),
        }
    }

    /// Gives a new check these settings.
    pub(crate) fn apply(&self, check: Check) -> Check {
        fn set<T>(
            check: Check,
            values: impl IntoIterator<Item = T>,
            setter: fn(Check, T) -> Check,
        ) -> Check {
            values.into_iter().fold(check, setter)
        }
        let mut check = check
            .models(if self.fs.is_empty() {
                ModelSet::ALL
            } else {
                self.fs.iter().copied().collect()
            })
            .faults(self.faults)
            .damage(self.damage)
            .race_threads(self.race_threads)
            .prune(!self.no_prune)
            .unchanged(self.unchanged)
            .allow_undone(self.allow.contains(&Allowance::Undone))
            .allow_network(self.allow_network)
            .namespace(!self.no_namespace);
        check = set(check, &self.env, |check, (name, value)| {
            check.env(name, value)
        });
        check = set(check, &self.dir, Check::dir);
        check = set(check, &self.baseline, Check::baseline);
        check = set(check, &self.allow_write, Check::allow_write);
        check = set(check, &self.setup, Check::setup);
        check = set(check, &self.read, Check::read);
        check = set(check, &self.assert, Check::assert);
        check = set(check, &self.then, Check::then);
        check = set(check, &self.ack, Check::ack);
        check = set(check, &self.serve, Check::serve);
        check = set(check, &self.ready, Check::ready);
        check = set(check, &self.race, Check::race);
        check = set(check, &self.busy, Check::busy);
        check = set(check, self.restart_after, Check::restart_after);
        check = set(check, self.pause, Check::pause);
        check = set(check, self.preemptions, Check::preemptions);
        check = set(check, self.crashes, Check::crashes);
        check = set(check, self.budget, Check::budget);
        check = set(check, self.max_time, Check::max_time);
        check = set(check, &self.ignore, Check::ignore);
        check = set(check, &self.ignore_path, Check::ignore_path);
        check = set(check, self.timeout, Check::timeout);
        check = set(check, self.max_states.map(NonZero::get), Check::max_states);
        check = set(check, self.sample.map(NonZero::get), Check::sample);
        check = set(check, self.jobs.map(NonZero::get), Check::jobs);
        set(check, self.seed, Check::seed)
    }
}
