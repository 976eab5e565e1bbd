//! Checks and stores around the engine: their settings, `crashgate.toml`, and saved findings.

mod config;
mod operation;
mod privacy;
mod saved;
mod settings;

pub(crate) use self::config::{Config, FILE_NAME, Named, Target};
pub(crate) use self::privacy::protect_output;
pub(crate) use self::saved::{Invocation, SavedFinding, save_findings};
pub(crate) use self::settings::Settings;
