//! What a run was asked to do. Runs of one commit with equal selections give equal counts.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crash_replay::ModelSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use shell_words::quote;

/// What a run is asked to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Selection {
    /// How much to do.
    pub profile: Profile,
    /// Decides every random choice.
    pub seed: u64,
    /// The columns of the matrix to run, in their usual order.
    pub suites: Vec<Suite>,
    /// The names of the rows to run.
    pub layouts: Vec<String>,
    /// The file system models to crash under.
    pub fs: ModelSet,
    /// Users' own stores. If there are any, they are rehearsed instead of the usual checks.
    pub from: Vec<Source>,
    /// The members that make a record's key in those stores, for a layout that needs to be told.
    pub key: Vec<String>,
    /// A bug to switch on in every check.
    pub plant: Option<String>,
    /// The test that a [`Gate`](crate::Gate) runs in. It is empty in a program that is no test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) test: Option<String>,
}

/// How much a run does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    /// For every change: about a minute on two cores, for our own store.
    Quick,
    /// About ten times that.
    Ci,
    /// About an hour.
    Nightly,
}

/// A column of the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suite {
    /// Operations and restarts, compared with the model after each step.
    Model,
    /// Junk in the files, and sequences that random bytes spell.
    Fuzz,
    /// An I/O error at each call, a retry, and then a loss of power.
    Faults,
    /// Each state that a crash can leave, crashes in recovery, and kills.
    Crash,
    /// Processes that work at once.
    Locks,
}

/// A user's own store, to rehearse maintenance on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The name of its layout.
    pub layout: String,
    /// Its file or folder, which is only read.
    pub path: PathBuf,
}

/// One of the equal parts of a run. It is parsed from `K/N`, where K counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub(crate) index: usize,
    pub(crate) count: usize,
}

impl Profile {
    /// This profile's value among those for quick, ci and nightly.
    pub fn pick<T: Copy>(self, values: [T; 3]) -> T {
        values[self as usize]
    }
}

impl Suite {
    /// Every suite, in the order of the matrix.
    pub const ALL: [Suite; 5] = [
        Suite::Model,
        Suite::Fuzz,
        Suite::Faults,
        Suite::Crash,
        Suite::Locks,
    ];

    /// What its cases are.
    pub(crate) fn unit(self) -> &'static str {
        ["sequences", "inputs", "faults", "states", "schedules"][self as usize]
    }
}

impl Shard {
    /// K and N.
    pub fn parts(self) -> (usize, usize) {
        (self.index, self.count)
    }

    /// Whether the job at this position, counted from 0, is among its own.
    pub fn has(self, job: usize) -> bool {
        job % self.count + 1 == self.index
    }
}

impl Selection {
    /// The command that makes this run again.
    pub(crate) fn command(&self, shard: Option<Shard>) -> String {
        let Selection { profile, seed, .. } = self;
        if let Some(test) = &self.test {
            let shard = shard.map_or(String::new(), |shard| format!("CRASHGATE_SHARD={shard} "));
            let command = command_of_test(test);
            return format!("CRASHGATE_PROFILE={profile} CRASHGATE_SEED={seed} {shard}{command}");
        }
        let mut words = vec![format!(
            "crashgate verify --profile {profile} --seed {seed}"
        )];
        if self.suites != Suite::ALL {
            words.push(format!("--suite {}", self.suites.iter().format(",")));
        }
        words.push(format!("--layout {}", self.layouts.join(",")));
        if self.fs != ModelSet::ALL {
            words.push(format!("--fs {}", self.fs.iter().format(",")));
        }
        for Source { layout, path } in &self.from {
            let path = path.to_string_lossy();
            words.push(format!("--from {layout}={}", quote(&path)));
        }
        if !self.key.is_empty() {
            words.push(format!("--key {}", quote(&self.key.join(","))));
        }
        if let Some(bug) = &self.plant {
            words.push(format!("--plant {}", quote(bug)));
        }
        if let Some(shard) = shard {
            words.push(format!("--shard {shard}"));
        }
        words.join(" ")
    }
}

pub(crate) fn command_of_test(test: &str) -> String {
    match test {
        "" => "cargo run".into(),
        test => format!("cargo test {} -- --exact", quote(test)),
    }
}

/// The command line and the reports use the names that the JSON does.
macro_rules! named_as_in_json {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl std::str::FromStr for $type {
            type Err = serde::de::value::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                Self::deserialize(serde::de::IntoDeserializer::into_deserializer(name))
            }
        }
    )*};
}

pub(super) use named_as_in_json;

named_as_in_json!(Profile, Suite);

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shard, &'static str> {
        let parse = |(index, count): (&str, &str)| {
            Some(Shard {
                index: index.parse().ok()?,
                count: count.parse().ok()?,
            })
        };
        let shard = text
            .split_once('/')
            .and_then(parse)
            .filter(|shard| (1..=shard.count).contains(&shard.index));
        shard.ok_or("expected K/N, with K from 1 to N")
    }
}
