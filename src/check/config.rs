//! `crashgate.toml`: checks and stores saved under names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use crash_replay::Program;
use crash_replay::check::{Effort, Store};
use itertools::Itertools;
use serde::Deserialize;

use super::Settings;
use super::settings::Run;

pub(crate) const FILE_NAME: &str = "crashgate.toml";

/// The keys that describe a store, and those that describe one run of one program. All others serve both.
const STORE_KEYS: [&str; 5] = ["ops", "settle", "canonical", "any-order", "skip"];
const CHECK_KEYS: [&str; 16] = [
    "run",
    "assert",
    "then",
    "ack",
    "unchanged",
    "crashes",
    "faults",
    "damage",
    "race",
    "race-threads",
    "pause",
    "preemptions",
    "no-prune",
    "max-states",
    "budget",
    "sample",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    /// For every table that does not say otherwise.
    defaults: Settings,
    /// For every table, whatever it says, under `--profile`.
    profile: BTreeMap<String, Settings>,
    check: BTreeMap<String, Settings>,
    store: BTreeMap<String, Settings>,
    #[serde(skip)]
    path: PathBuf,
}

/// What is checked.
pub(crate) enum Target {
    Program(Program),
    Store(Store, Effort),
}

/// A check that is ready to run.
pub(crate) struct Named {
    /// Absent for one given on the command line.
    pub name: Option<String>,
    pub target: Target,
    pub settings: Settings,
    /// The folder of `crashgate.toml`, or else the current one.
    pub root: PathBuf,
}

impl Config {
    /// The nearest folder, of `dir` and those above it, that has a `crashgate.toml`.
    pub(super) fn folder(dir: &Path) -> Option<&Path> {
        dir.ancestors().find(|dir| dir.join(FILE_NAME).is_file())
    }

    /// Reads the nearest `crashgate.toml` in or above `dir`, if there is one.
    pub(crate) fn find(dir: &Path) -> anyhow::Result<Option<Config>> {
        let Some(path) = Self::folder(dir).map(|folder| folder.join(FILE_NAME)) else {
            return Ok(None);
        };
        let read = || anyhow::Ok(toml::from_str::<Config>(&fs::read_to_string(&path)?)?);
        let config = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(Config { path, ..config }))
    }

    /// As if a file in `dir` held one store, whose table is given as JSON.
    pub(crate) fn of_one_store(dir: &Path, name: &str, json: &str) -> anyhow::Result<Config> {
        let table = serde_json::from_str(json).context("cannot read the table of --store")?;
        Ok(Config {
            store: [(name.into(), table)].into(),
            path: dir.join("--store"),
            ..Config::default()
        })
    }

    pub(crate) fn has_stores(&self) -> bool {
        !self.store.is_empty()
    }

    pub(crate) fn has_profile(&self, name: &str) -> bool {
        self.profile.contains_key(name)
    }

    /// The checks with these names, or all of them. `given` overrides what is saved.
    pub(crate) fn checks(
        &self,
        names: &[String],
        profile: Option<&str>,
        given: &Settings,
    ) -> anyhow::Result<Vec<Named>> {
        if self.check.is_empty() && self.has_stores() {
            bail!(
                "{} has no [check.NAME] table; `crashgate verify` runs its stores",
                self.path.display()
            );
        }
        self.select(
            ("check", &self.check),
            &STORE_KEYS,
            names,
            profile,
            given,
            |settings| {
                let program = settings.run.as_ref().and_then(Run::program);
                program
                    .map(Target::Program)
                    .context("it needs `run`, the program")
            },
        )
    }

    /// The same for stores, each of which is tried with `effort` but for the suites that it skips.
    pub(crate) fn stores(
        &self,
        names: &[String],
        profile: &str,
        given: &Settings,
        effort: &Effort,
    ) -> anyhow::Result<Vec<Named>> {
        self.select(
            ("store", &self.store),
            &CHECK_KEYS,
            names,
            Some(profile),
            given,
            |settings| {
                let mut store = Store::default();
                store.operations = settings
                    .ops
                    .iter()
                    .map(|(name, it)| (name.clone(), it.operation()))
                    .collect();
                store.settle = settings.settle.clone();
                store.canonical = settings.canonical.clone();
                store.any_order = settings.any_order;
                let mut effort = effort.clone();
                effort.suites.retain(|suite| !settings.skip.contains(suite));
                if effort.suites.is_empty() {
                    bail!("it skips every suite that was asked for");
                }
                Ok(Target::Store(store, effort))
            },
        )
    }

    fn select(
        &self,
        (kind, tables): (&str, &BTreeMap<String, Settings>),
        foreign_keys: &[&str],
        names: &[String],
        profile: Option<&str>,
        given: &Settings,
        target_of: impl Fn(&Settings) -> anyhow::Result<Target>,
    ) -> anyhow::Result<Vec<Named>> {
        let (file, root) = (
            self.path.display(),
            self.path.parent().unwrap_or(&self.path),
        );
        if tables.is_empty() {
            bail!("{file} has no [{kind}.NAME] table");
        }
        let named = |name: &String| {
            let Some(table) = tables.get(name) else {
                let hint = if kind == "check" {
                    "; a program goes after `--`"
                } else {
                    ""
                };
                bail!(
                    "{file} has no {kind} named {name}, only {}{hint}",
                    tables.keys().format(", ")
                );
            };
            let place = format!("{file}: [{kind}.{name}]");
            let keys = table.given();
            let has =
                |key: &&&str| keys.contains_key(**key) || **key == "run" && table.run.is_some();
            if let Some(key) = foreign_keys.iter().find(has) {
                bail!("{place}: `{key}` is no key of a {kind}");
            }
            let of_profile = profile.and_then(|name| self.profile.get(name)).cloned();
            let mut saved = of_profile
                .unwrap_or_default()
                .over(table.clone().over(self.defaults.clone()));
            saved.dir = saved.dir.map(|dir| root.join(dir));
            saved.baseline = saved.baseline.map(|file| root.join(file));
            saved.allow_write = saved
                .allow_write
                .iter()
                .map(|path| root.join(path))
                .collect();
            let settings = given.clone().over(saved);
            Ok(Named {
                name: Some(name.clone()),
                target: target_of(&settings).context(place)?,
                settings,
                root: root.into(),
            })
        };
        match names {
            [] => tables.keys().map(named).collect(),
            _ => names.iter().map(named).collect(),
        }
    }
}

impl Named {
    /// The program, or for a store the command that runs it alone.
    pub(crate) fn command(&self) -> String {
        match &self.target {
            Target::Program(program) => program.to_string(),
            Target::Store(..) => format!(
                "crashgate verify {}",
                shell_words::quote(self.name.as_deref().unwrap_or_default())
            ),
        }
    }

    /// The options that bear on it, by name and as a user writes them.
    pub(crate) fn options(&self) -> serde_json::Map<String, serde_json::Value> {
        let foreign_keys: &[&str] = match self.target {
            Target::Program(_) => &STORE_KEYS,
            Target::Store(..) => &CHECK_KEYS,
        };
        let mut options = self.settings.given();
        options.retain(|key, _| key != "claim" && !foreign_keys.contains(&key.as_str()));
        options
    }
}
