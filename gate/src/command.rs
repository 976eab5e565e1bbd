//! A command line of the program that the gate runs in, as a way to make one of a layout's operations.

use std::fmt;

use crash_replay::Content;
use itertools::Itertools;

/// One command. It is typed in the folder above the store's, which is named `store`.
#[derive(Clone, Debug)]
pub struct Command {
    pub(crate) arguments: Vec<String>,
    pub(crate) stdin: Content,
    /// Flags that each name a file, and what that file holds.
    pub(crate) inputs: Vec<(String, String)>,
    pub(crate) effect: Effect,
}

/// What a command must do to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It makes its operation, which exit 0 acknowledges.
    Operation,
    /// It succeeds, and changes no data.
    DryRun,
    /// It fails, and changes no data.
    Refusal,
}

impl Command {
    /// A command that makes its operation. The arguments are parted by spaces.
    pub fn new(arguments: &str, stdin: &Content) -> Command {
        Command {
            arguments: arguments.split(' ').map(String::from).collect(),
            stdin: stdin.clone(),
            inputs: Vec::new(),
            effect: Effect::Operation,
        }
    }

    /// The same command with one more flag.
    pub fn with(mut self, flag: &str) -> Command {
        self.arguments.push(flag.into());
        self
    }

    /// The same command with a flag that names a file, which holds `text`.
    pub fn with_input(mut self, flag: &str, text: &str) -> Command {
        self.inputs.push((flag.into(), text.into()));
        self
    }

    /// The same command with a flag that makes it succeed and change no data.
    pub fn dry(&self, flag: &str) -> Command {
        Command {
            effect: Effect::DryRun,
            ..self.clone().with(flag)
        }
    }

    /// The same command, which must fail and change no data.
    pub fn refused(&self) -> Command {
        Command {
            effect: Effect::Refusal,
            ..self.clone()
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}", self.arguments.iter().format(" "))?;
        for (flag, _) in &self.inputs {
            write!(f, " {flag} FILE")?;
        }
        f.write_str("`")
    }
}
