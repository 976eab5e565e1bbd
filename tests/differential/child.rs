//! This executable as a child process: the program under test, or a command of its oracle.

use std::process::ExitCode;
use std::{env, fs};

use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use crate::commands::{Assert, Outcome, Read, Then, WorkingDirectory};
use crate::program::Step;

/// The first argument of a child. The second is its [`Role`], in JSON.
pub const FLAG: &str = "--child";

#[derive(Serialize, Deserialize)]
pub enum Role {
    Program(Vec<Step>),
    /// A program that gets `SIGKILL` once it has done this many of its steps.
    Killed(Vec<Step>, usize),
    Read(Read),
    Assert(Assert),
    Then(Then),
}

impl Role {
    /// The command line that plays it.
    pub fn command(&self) -> [String; 3] {
        let executable = env::current_exe().unwrap().display().to_string();
        let role = serde_json::to_string(self).unwrap();
        [executable, FLAG.into(), role]
    }

    pub fn play(self) -> ExitCode {
        let Some(output) = self.outcome() else {
            return ExitCode::FAILURE;
        };
        print!("{output}");
        ExitCode::SUCCESS
    }

    fn outcome(self) -> Outcome {
        match self {
            Role::Program(steps) => {
                perform(&steps);
                Some(String::new())
            }
            Role::Killed(steps, done) => {
                perform(&steps[..done]);
                kill_process(getpid(), Signal::KILL).unwrap();
                unreachable!("SIGKILL cannot be survived")
            }
            Role::Read(read) => read.run(&WorkingDirectory),
            Role::Assert(assert) => {
                let printed = fs::read_to_string(env::var("CRASHGATE_STDOUT").unwrap()).unwrap();
                let exited = env::var("CRASHGATE_EXITED").is_ok_and(|value| value == "1");
                let accepts = assert.accepts(&WorkingDirectory, &printed, exited);
                accepts.then(String::new)
            }
            Role::Then(then) => then.run(&mut WorkingDirectory),
        }
    }
}

fn perform(steps: &[Step]) {
    let mut thread = None;
    for step in steps {
        if let Err(cause) = step.perform(&mut thread) {
            panic!("{step:?} failed: {cause}");
        }
    }
}
