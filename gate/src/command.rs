//! A command line of the program that the gate runs in, as a way to make one of a layout's operations.

use std::fmt;
use std::path::Path;

use crash_replay::Content;
use itertools::Itertools;

use crate::mount::STORE;

/// One command. It is typed in the folder above the store's, which is named `store`.
#[derive(Clone, Debug)]
pub struct Command {
    pub(crate) arguments: Vec<String>,
    pub(crate) stdin: Content,
    /// Flags that each name a file, and what that file holds.
    pub(crate) inputs: Vec<(String, String)>,
    pub(crate) effect: Effect,
    pub(crate) obstacle: Option<Obstacle>,
    /// Whether it is typed in the store's own folder instead.
    pub(crate) is_inside: bool,
}

/// Something that stands in a command's way. The command may then fail, but it must not exit 0 with its work undone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// Another process holds the kernel's lock on this folder, which is relative to the store's.
    HeldLock(String),
    /// Reading its standard input fails.
    UnreadableInput,
    /// Its standard output is a full disk.
    FullOutput,
}

/// What a command must do to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It makes its operation, which exit 0 acknowledges.
    Operation,
    /// It makes its operation, and may then settle. Exit 0 acknowledges only the operation.
    OperationAndSettle,
    /// It succeeds, and changes no data.
    DryRun,
    /// As a dry run. With a fault it fails, or prints what it does with none.
    Read,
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
            obstacle: None,
            is_inside: false,
        }
    }

    /// A command that only prints. No fault may make it exit 0 with other output.
    pub fn reading(arguments: &str) -> Command {
        Command {
            effect: Effect::Read,
            ..Command::new(arguments, &Content::default())
        }
    }

    /// The same command with a flag that lets it settle the store after its operation.
    pub fn then_settling(&self, flag: &str) -> Command {
        Command {
            effect: Effect::OperationAndSettle,
            ..self.clone().with(flag)
        }
    }

    /// The same command as it is typed in the store's own folder, where a file has a bare name.
    pub fn from_inside(&self) -> Command {
        let from_inside = |word: &String| match Path::new(word).strip_prefix(STORE) {
            Ok(rest) if rest.as_os_str().is_empty() => ".".into(),
            Ok(rest) => rest.display().to_string(),
            Err(_) => word.clone(),
        };
        Command {
            arguments: self.arguments.iter().map(from_inside).collect(),
            is_inside: true,
            ..self.clone()
        }
    }

    /// The same command with something in its way.
    pub fn against(&self, obstacle: Obstacle) -> Command {
        Command {
            obstacle: Some(obstacle),
            ..self.clone()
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
        f.write_str(match self.obstacle {
            None => "`",
            Some(Obstacle::HeldLock(_)) => "`, while another process holds a lock",
            Some(Obstacle::UnreadableInput) => "`, whose input cannot be read",
            Some(Obstacle::FullOutput) => "`, whose output goes to a full disk",
        })
    }
}
