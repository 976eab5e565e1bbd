//! The writes outside the copy and the connections that commands were refused, kept so that the user can be told.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::text::listed;
use crate::{Program, Run};

const PATHS_SHOWN_MAX: usize = 3;

#[derive(Default)]
pub struct Refusals {
    paths: BTreeSet<PathBuf>,
    connections: BTreeSet<String>,
    /// The commands that have run under the tracer, which alone sees the paths.
    traced: BTreeSet<Vec<OsString>>,
    /// What an untraced command said of a write that it was refused.
    complaint: Option<String>,
}

impl Refusals {
    pub fn add(&mut self, paths: BTreeSet<PathBuf>, run: &Run) {
        self.connections.extend(run.refused_connections.clone());
        // Python caches its bytecode beside its sources where it can, and does as well without.
        let matters = |path: &PathBuf| !path.iter().any(|part| part == "__pycache__");
        self.paths.extend(paths.into_iter().filter(matters));
    }

    /// Whether any of these commands runs for the first time, and is therefore worth tracing.
    pub fn is_first_run(&mut self, commands: &[Program]) -> bool {
        let known = self.traced.len();
        for command in commands {
            if !self.traced.contains(&command.arguments) {
                self.traced.insert(command.arguments.clone());
            }
        }
        self.traced.len() > known
    }

    /// A command may write outside on some states only, such as those that it has to repair.
    pub fn add_complaints(&mut self, run: &Run) {
        self.add(BTreeSet::new(), run);
        for output in &run.outputs {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let mut lines = stderr.lines();
            if let Some(line) = lines.find(|line| line.contains("ead-only file system")) {
                self.complaint.get_or_insert_with(|| line.into());
            }
        }
    }

    pub fn message(&self) -> Option<String> {
        let parts = [self.of_writes(), self.of_connections()];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; and "))
    }

    fn of_connections(&self) -> Option<String> {
        let addresses = listed(self.connections.iter().cloned());
        (!addresses.is_empty()).then(|| {
            format!(
                "a connection to {addresses} was refused, since the commands did not start that server; if it \
                 may be sent damaged data, pass --allow-network"
            )
        })
    }

    fn of_writes(&self) -> Option<String> {
        let quoted = |path: &PathBuf| format!("{path:?}");
        let shown: Vec<_> = self
            .paths
            .iter()
            .take(PATHS_SHOWN_MAX)
            .map(quoted)
            .collect();
        let what = match self.paths.len() - shown.len() {
            _ if shown.is_empty() => format!("({:?})", self.complaint.as_ref()?),
            0 => format!("to {}", shown.join(", ")),
            more => format!("to {} and {more} more", shown.join(", ")),
        };
        Some(format!(
            "a write {what} was refused, since it lies outside the data directory; if it is meant to \
             change your real files, pass --allow-write PATH"
        ))
    }
}
