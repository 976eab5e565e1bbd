//! Kills a really running program after each step, to confirm the naive judge's `kill` model.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;

use anyhow::ensure;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::case::tiny_program;
use crate::child::Role;
use crate::files;
use crate::naive::{CrashState, Model, crash_states};

/// A kill falls between calls, so no write stops at a page edge here.
pub fn compare(seed: u64, folder: &Path) -> anyhow::Result<Vec<String>> {
    let program = tiny_program(&mut ChaCha8Rng::seed_from_u64(seed));
    let allowed: BTreeSet<CrashState> = crash_states(&program.history, Model::Kill).at_most;
    for done in 1..=program.steps.len() {
        let data = folder.join(format!("killed-after-{done}"));
        files::save(&program.start, &data)?;
        let [executable, arguments @ ..] = Role::Killed(program.steps.clone(), done).command();
        let output = Command::new(executable)
            .args(arguments)
            .current_dir(&data)
            .output()?;
        let was_killed = output.status.signal() == Some(Signal::KILL.as_raw());
        ensure!(was_killed, "{:?} ended with {output:?}", program.steps);

        let state = CrashState {
            printed: String::from_utf8(output.stdout)?,
            exited: false,
            files: files::load(&data)?,
        };
        let expected = program.history.snapshots[done].files();
        ensure!(
            allowed.contains(&state) && state.files == expected,
            "a kill after step {done} of {:?} left {state:?}, not {expected:?}",
            program.steps
        );
    }
    Ok(vec!["kill".into(); program.steps.len()])
}
