//! A command to run, and how it ended.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A command is stopped once it has printed this much on stdout or on stderr.
pub(crate) const OUTPUT_BYTES_MAX: usize = 64 << 20;
/// The variable that lists the names of an operation's values.
const VALUE_NAMES: &str = "CRASHGATE_VALUES";
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(10);

/// A program with its arguments. It inherits our environment, and its standard input is empty.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) arguments: Vec<OsString>,
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) input: Input,
    pub(crate) timeout: Option<Duration>,
    /// Whether its stdout is a terminal, so that it prints each line when it means to.
    pub(crate) terminal: bool,
    /// Whether children that outlive it may go on until its timeout. Otherwise they end with it.
    pub(crate) awaits_children: bool,
    /// Whether, of several syncs that are under way, that of the youngest task returns first.
    pub(crate) favours_children: bool,
    /// Whether, in a sandbox, it may reach servers that the commands did not start.
    pub(crate) reaches_network: bool,
    /// Whether its threads share one processor, on which each runs until it has to wait.
    pub(crate) runs_threads_singly: bool,
    /// Whether, if it is a function, even a traced run of it may be a copy that a fork server makes.
    pub(crate) may_be_copied: bool,
    /// The call that a fault is to strike, if that is not to be found by its position.
    pub(crate) aim: Option<crate::fault::Aim>,
}

#[derive(Clone, Debug)]
pub(crate) enum Input {
    Empty,
    Bytes(Vec<u8>),
    Inherited,
}

impl Program {
    /// A program that is looked up in `PATH`, unless its name has a slash.
    pub fn new(program: impl Into<OsString>) -> Self {
        Self {
            arguments: vec![program.into()],
            environment: Vec::new(),
            input: Input::Empty,
            timeout: None,
            terminal: false,
            awaits_children: false,
            favours_children: false,
            reaches_network: false,
            runs_threads_singly: false,
            may_be_copied: false,
            aim: None,
        }
    }

    /// A command line for `sh -c`. It may start with `call:FILE:FUNCTION`, as a program's name may be that.
    pub fn shell(command: impl Into<OsString>) -> Self {
        Self::new("/bin/sh").args(["-c".into(), command.into()])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Sets a value of an operation. A command gets it as a variable, and a `call:` function as a named argument.
    pub fn value(self, name: &str, value: impl Into<OsString>) -> Self {
        let mut names = self.variable(VALUE_NAMES);
        names.push(if names.is_empty() { "" } else { " " });
        names.push(name);
        self.env(VALUE_NAMES, names).env(name, value)
    }

    /// Empty if we do not set it.
    fn variable(&self, name: &str) -> OsString {
        let latest = self.environment.iter().rfind(|it| it.0 == name);
        latest.map(|it| it.1.clone()).unwrap_or_default()
    }

    /// The same program with its values blank, and all of them in order. A name in capitals keeps its value, since
    /// runtimes and the C library read such variables as they start.
    #[cfg(target_os = "linux")]
    pub(crate) fn without_values(&self) -> (Self, Vec<OsString>) {
        let names = self.variable(VALUE_NAMES).to_string_lossy().into_owned();
        let mut blank = self.clone();
        for (name, value) in &mut blank.environment {
            let mut ordinary = names.split(' ').filter(|it| *it != it.to_uppercase());
            if ordinary.any(|it| name == it) {
                value.clear();
            }
        }
        let values = names.split_whitespace().map(|it| self.variable(it));
        (blank, values.collect())
    }

    /// Gives it these bytes on standard input, each time it runs.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.input = Input::Bytes(bytes.into());
        self
    }

    /// Lets it read our own standard input, which serves for one run only.
    pub fn inherit_stdin(mut self) -> Self {
        self.input = Input::Inherited;
        self
    }

    /// Stops it, and all that it started, after this long. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Makes it the program under test: it gets a terminal, and its children are followed to their end.
    pub(crate) fn under_test(mut self) -> Self {
        self.terminal = true;
        self.awaits_children = true;
        self
    }

    pub(crate) fn time_limit(&self) -> Duration {
        self.timeout.unwrap_or(TIMEOUT_DEFAULT)
    }
}

/// As one would type it into a shell.
impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(
            self.arguments.iter().map(|word| word.to_string_lossy()),
        ))
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Exit {
    /// By itself, with this code.
    Code(i32),
    /// By this signal.
    Signal(i32),
    /// We stopped it at its time limit.
    TimedOut,
    /// We stopped it at the limit on output.
    Flooded,
}

impl Exit {
    /// Whether it exited with code 0.
    pub fn success(self) -> bool {
        self == Self::Code(0)
    }

    /// Whether we stopped it, at the limit on time or on output.
    pub fn is_at_limit(self) -> bool {
        matches!(self, Self::TimedOut | Self::Flooded)
    }
}

/// Follows the name of a command: `read exits 1`.
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exits {code}"),
            Self::Signal(signal) => write!(f, "dies of signal {signal}"),
            Self::TimedOut => f.write_str("hangs past the timeout"),
            Self::Flooded => write!(
                f,
                "prints more than the limit of {} MiB",
                OUTPUT_BYTES_MAX >> 20
            ),
        }
    }
}

/// How a command ended, and what it printed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub exit: Exit,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}
