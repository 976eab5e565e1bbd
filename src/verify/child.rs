//! Work that the gate hands to a second `crashgate` process.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::apart::Request;
use super::context::Context;
use super::stage::Errand;
use super::subject::Subject;
use super::subjects::layout_named;
use super::violation::Stop;

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Errand(Errand),
    Trial(Request),
}

impl Work {
    /// The command that does this work, with a home of its own that lasts as long as the folder does.
    pub(super) fn command<S: Subject>(
        &self,
        context: &Context,
    ) -> Result<(Command, TempDir), Stop> {
        let mut command = Command::new(context.binary()?);
        let home = private_home()?;
        let (file, order) = (
            home.path().join("work.json"),
            serde_json::json!([S::LAYOUT, self]),
        );
        fs::write(&file, order.to_string()).map_err(Stop::unable)?;
        command.arg("child").arg(file).env("HOME", home.path());
        Ok((command, home))
    }

    pub(super) fn run<S: Subject>(self) -> io::Result<bool> {
        match self {
            Work::Errand(errand) => errand.run::<S>(),
            Work::Trial(request) => request.run::<S>(),
        }
    }
}

pub(super) fn private_home() -> Result<TempDir, Stop> {
    TempDir::with_prefix("crashgate-home-").map_err(Stop::unable)
}

/// The child's side. False if the work failed.
pub(crate) fn serve(file: &Path) -> io::Result<bool> {
    let (layout, work): (String, Work) = serde_json::from_slice(&fs::read(file)?)?;
    layout_named(&layout)
        .ok_or_else(|| io::Error::other(format!("no layout is named {layout}")))?
        .serve(work)
}
