//! What a run was asked to do. Runs of one commit with equal selections give equal counts.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crash_replay::ModelSet;
use serde::{Deserialize, Serialize};

use super::text::shell_word;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub profile: Profile,
    pub seed: u64,
    pub suites: Vec<Suite>,
    pub layouts: Vec<String>,
    pub fs: ModelSet,
    pub from: Vec<Source>,
    /// The key of a queue given by `from`.
    pub key: Vec<String>,
    pub plant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Profile {
    Quick,
    Ci,
    Nightly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Suite {
    Model,
    Fuzz,
    Faults,
    Crash,
    Locks,
}

/// A user's own store, to rehearse maintenance on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub layout: String,
    pub path: PathBuf,
}

/// The `index`th of `count` parts of a run, counting from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Suite {
    pub(crate) const ALL: [Suite; 5] = [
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
    pub(crate) fn has(self, job: usize) -> bool {
        job % self.count + 1 == self.index
    }
}

impl Selection {
    /// The command that makes this run again.
    pub(crate) fn command(&self, shard: Option<Shard>) -> String {
        let mut words = vec![format!(
            "crashgate verify --profile {} --seed {}",
            self.profile, self.seed
        )];
        if self.suites != Suite::ALL {
            words.push(format!(
                "--suite {}",
                self.suites
                    .iter()
                    .map(Suite::to_string)
                    .collect::<Vec<_>>()
                    .join(",")
            ));
        }
        words.push(format!("--layout {}", self.layouts.join(",")));
        words.extend(
            (self.fs != ModelSet::ALL)
                .then(|| format!("--fs {}", self.fs.to_string().replace(' ', ""))),
        );
        let source = |it: &Source| {
            format!(
                "--from {}",
                shell_word(&format!("{}={}", it.layout, it.path.display()))
            )
        };
        words.extend(self.from.iter().map(source));
        words.extend(
            (!self.key.is_empty()).then(|| format!("--key {}", shell_word(&self.key.join(",")))),
        );
        words.extend(
            self.plant
                .iter()
                .map(|plant| format!("--plant {}", shell_word(plant))),
        );
        words.extend(shard.map(|shard| format!("--shard {shard}")));
        words.join(" ")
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
