//! `crashgate.toml`: checks saved under names.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use crash_replay::Program;
use serde::Deserialize;

use super::Settings;
use super::settings::Run;

const FILE_NAME: &str = "crashgate.toml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    #[serde(default)]
    check: BTreeMap<String, Settings>,
    #[serde(skip)]
    path: PathBuf,
}

/// A check that is ready to run.
pub(crate) struct Named {
    /// Absent for one given on the command line.
    pub name: Option<String>,
    pub program: Program,
    pub settings: Settings,
    /// The folder of `crashgate.toml`, or else the current one.
    pub root: PathBuf,
}

impl Config {
    /// The nearest folder, of `dir` and those above it, that has a `crashgate.toml`.
    pub(super) fn folder(dir: &Path) -> Option<&Path> {
        dir.ancestors().find(|dir| dir.join(FILE_NAME).is_file())
    }

    /// Reads the nearest `crashgate.toml` in or above `dir`.
    pub(crate) fn find(dir: &Path) -> anyhow::Result<Config> {
        let Some(path) = Self::folder(dir).map(|folder| folder.join(FILE_NAME)) else {
            bail!(
                "no program follows `--`, and there is no {FILE_NAME} here or above; try `crashgate check --help`"
            );
        };
        let read = || anyhow::Ok(toml::from_str::<Config>(&fs::read_to_string(&path)?)?);
        let config = read().with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Config { path, ..config })
    }

    /// The checks with these names, or all of them. `given` overrides what is saved.
    pub(crate) fn select(&self, names: &[String], given: &Settings) -> anyhow::Result<Vec<Named>> {
        let (file, root) = (
            self.path.display(),
            self.path.parent().unwrap_or(&self.path),
        );
        let known: Vec<_> = self.check.keys().cloned().collect();
        if known.is_empty() {
            bail!("{file} has no [check.NAME] table");
        }
        let named = |name: &String| {
            let Some(mut saved) = self.check.get(name).cloned() else {
                bail!(
                    "{file} has no check named {name}, only {}; a program goes after `--`",
                    known.join(", ")
                );
            };
            let program = saved.run.as_ref().and_then(Run::program);
            let program = program
                .with_context(|| format!("{file}: [check.{name}] needs `run`, the program"))?;
            saved.dir = saved.dir.map(|dir| root.join(dir));
            saved.baseline = saved.baseline.map(|file| root.join(file));
            saved.allow_write = saved
                .allow_write
                .iter()
                .map(|path| root.join(path))
                .collect();
            Ok(Named {
                name: Some(name.clone()),
                program,
                settings: given.clone().over(saved),
                root: root.into(),
            })
        };
        if names.is_empty() { &known } else { names }
            .iter()
            .map(named)
            .collect()
    }
}
