//! What runs in one state: some commands, and the server that they talk to.

use std::time::Duration;

use crate::{Output, Program};

/// Commands that run one after another on the same files, under a server if there is one.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub server: Option<Server>,
    /// One that fails does not stop those after it. One that hangs or floods its output does.
    pub commands: Vec<Program>,
}

/// A program that starts before the commands, and is killed after the last with no clean shutdown.
#[derive(Clone, Debug)]
pub(crate) struct Server {
    /// Its timeout is the time that it has to get ready.
    pub program: Program,
    /// Run again and again until it exits 0. Without one, the server is ready once it listens.
    pub ready: Option<Program>,
}

impl From<Program> for Script {
    fn from(command: Program) -> Self {
        Self {
            server: None,
            commands: vec![command],
        }
    }
}

/// What became of the commands of one state.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Run {
    /// One for each command that was started, in order. None is started unless the server gets ready.
    pub outputs: Vec<Output>,
    /// What went wrong with the server, if anything did.
    pub server_failure: Option<ServerFailure>,
    /// The wall time from the first start to the last end.
    pub elapsed: Duration,
    /// The addresses of servers that the commands did not start, and were kept from.
    pub(crate) refused_connections: std::collections::BTreeSet<String>,
}

/// How a server let its clients down. Each holds what the server printed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerFailure {
    /// It ended before it was ready, or with an error while the commands ran.
    Exited(Output),
    /// It was still not ready at its time limit.
    NeverReady(Output),
}

impl ServerFailure {
    /// How the server ended, and what it printed.
    pub fn output(&self) -> &Output {
        match self {
            Self::Exited(output) | Self::NeverReady(output) => output,
        }
    }
}

impl Run {
    /// The output of the last command that was started, or the server's if none was.
    ///
    /// # Panics
    /// If there was nothing to run.
    pub fn last_output(&self) -> &Output {
        let of_server = self.server_failure.as_ref().map(ServerFailure::output);
        self.outputs.last().or(of_server).expect("something ran")
    }
}
