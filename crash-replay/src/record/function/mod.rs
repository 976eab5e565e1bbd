//! Commands that are functions: `call:FILE:FUNCTION [WORD…]`.
//!
//! A *runner*, one for Python and one for Node, loads the file and calls the function. It has three modes:
//!
//! - **Plain.** It is a new process like any other command.
//! - **Probe.** It announces each *checkpoint*, a moment at which it could be copied, such as the end of an import. It
//!   is ended just before it first touches anything that depends on the state or that it would leave changed.
//! - **Fork server.** It runs up to the last of those checkpoints, and there forks a copy of itself for each call.
//!   The copies that run the operations of a store are traced from their first step.
//!
//! Up to that checkpoint a new process would do the same in every state, and from there on each copy is a process of
//! its own. So nothing that a module remembers can pass from one call to the next.

mod attach;
mod fork_server;
mod probe;
mod shims;

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::site::Site;
use crate::Program;
pub use fork_server::{Checkpoints, ForkServer, ForkServers};

const PREFIX: &str = "call:";
const RUNNER_VARIABLE: &str = "CRASHGATE_RUNNER";
/// With one of these, the words after the function are left to a shell.
const SHELL_CHARACTERS: &[char] = &[
    '$', '`', '|', '&', ';', '<', '>', '(', ')', '*', '?', '[', '~', '\n',
];

struct Runtime {
    extensions: &'static [&'static str],
    runner: &'static str,
    /// What runs the text in [`RUNNER_VARIABLE`].
    command: [&'static str; 3],
    /// The arguments with which it prints its own path.
    own_path: [&'static str; 2],
    /// What it needs besides if it is to be copied.
    copying_options: &'static [&'static str],
    copying_variables: &'static [(&'static str, &'static str)],
}

const PYTHON: Runtime = Runtime {
    extensions: &["py"],
    runner: include_str!("runner.py"),
    // The first entry of the path is the data directory, where no import is to look.
    command: [
        "python3",
        "-c",
        "import sys; sys.path[:] = filter(None, sys.path); import os; exec(os.environ.pop('CRASHGATE_RUNNER'))",
    ],
    own_path: ["-c", "import sys; print(sys.executable)"],
    copying_options: &[],
    copying_variables: &[],
};

const NODE: Runtime = Runtime {
    extensions: &["js", "mjs", "cjs", "ts", "mts", "cts"],
    runner: include_str!("runner.cjs"),
    command: ["node", "-e", "eval(process.env.CRASHGATE_RUNNER)"],
    own_path: ["-p", "process.execPath"],
    // A copy has none of V8's helper threads, though V8 still signals them. If several had been waiting, the C library
    // would wait for them to wake.
    copying_options: &["--single-threaded", "--v8-pool-size=1"],
    // A copy must not share a ring with its server.
    copying_variables: &[("UV_USE_IO_URING", "0")],
};

/// A command that is a function.
pub struct Function<'a> {
    program: &'a Program,
    runtime: &'static Runtime,
    interpreter: OsString,
    /// The file's whole path, and the function's name.
    target: [OsString; 2],
    words: Words,
}

enum Words {
    Plain(Vec<OsString>),
    /// The rest of a command line.
    ForShell(String),
}

impl<'a> Function<'a> {
    /// `None` for any other command.
    pub fn of(program: &'a Program) -> io::Result<Option<Self>> {
        let Some((target, words)) = split(&program.arguments) else {
            return Ok(None);
        };
        let refuse = |why: &str| io::Error::other(format!("cannot run `{PREFIX}{target}`: {why}"));
        let (file, name) = target
            .rsplit_once(':')
            .filter(|(file, name)| !file.is_empty() && !name.is_empty())
            .ok_or_else(|| refuse("write it as call:FILE:FUNCTION"))?;
        let extension = Path::new(file).extension().unwrap_or_default();
        let runtime = [&PYTHON, &NODE]
            .into_iter()
            .find(|runtime| runtime.extensions.iter().any(|it| *it == extension))
            .ok_or_else(|| refuse("the file must be Python, JavaScript or TypeScript"))?;
        let mut variables = program.environment.iter();
        let root = variables.rfind(|(name, _)| name == "CRASHGATE_ROOT");
        let root = root.map_or(Path::new(""), |(_, root)| root.as_ref());
        let file = std::path::absolute(root.join(file))?;
        if !file.is_file() {
            return Err(refuse(&format!("there is no file {}", file.display())));
        }
        Ok(Some(Self {
            program,
            runtime,
            interpreter: shims::interpreter(runtime, program, root),
            target: [file.into(), name.into()],
            words,
        }))
    }

    /// The runner in its plain mode.
    pub fn as_process(&self) -> Program {
        self.runner(&[])
    }

    /// The runner in the mode that this variable chooses.
    fn for_copying(&self, site: Site, variable: &str, value: &str) -> Program {
        let variables = self.runtime.copying_variables.iter();
        let mut runner = self.runner(self.runtime.copying_options);
        // No tracer sees a server start, to give it the hook.
        if let Some(hook) = site
            .node_hook
            .filter(|_| self.runtime.command[0] == NODE.command[0])
        {
            runner = runner.env("CRASHGATE_HOOK", hook);
        }
        variables.fold(runner.env(variable, value), |it, (name, value)| {
            it.env(name, value)
        })
    }

    fn runner(&self, options: &[&str]) -> Program {
        let (name, evaluate) = self.runtime.command.split_at(1);
        let command = [name, options, evaluate].concat();
        let mut arguments: Vec<OsString> = command.into_iter().map(Into::into).collect();
        arguments[0] = self.interpreter.clone();
        arguments.extend(self.target.clone());
        match &self.words {
            Words::Plain(words) => arguments.extend(words.clone()),
            Words::ForShell(rest) => {
                let shell = ["/bin/sh", "-c", &format!("\"$@\"{rest}"), "sh"].map(OsString::from);
                arguments.splice(..0, shell);
            }
        }
        let runner = Program {
            arguments,
            ..self.program.clone()
        };
        runner.env(RUNNER_VARIABLE, self.runtime.runner)
    }
}

/// A process's command line as its user typed it: that of a runner is `call:FILE:FUNCTION [WORD…]`.
pub fn as_typed(arguments: &[String]) -> String {
    let is_runner = |word: &String| [&PYTHON, &NODE].iter().any(|it| it.command[2] == word);
    let rest = arguments
        .iter()
        .position(is_runner)
        .map(|it| &arguments[it + 1..]);
    match rest {
        Some([file, name, words @ ..]) => {
            let file = file.rsplit('/').next().unwrap_or(file);
            let target = format!("{PREFIX}{file}:{name}");
            shell_words::join([&target].into_iter().chain(words))
        }
        _ => shell_words::join(arguments),
    }
}

/// What follows the prefix, and the words. The function may be the program itself, or start a line for `sh -c`.
fn split(arguments: &[OsString]) -> Option<(String, Words)> {
    let (first, rest) = arguments.split_first()?;
    if let Some(target) = first.to_str()?.strip_prefix(PREFIX) {
        return Some((target.into(), Words::Plain(rest.into())));
    }
    let line = match rest {
        [option, line] if option == "-c" && Path::new(first).ends_with("sh") => {
            line.to_str()?.trim()
        }
        _ => return None,
    };
    line.trim_start_matches(['\'', '"']).strip_prefix(PREFIX)?;
    // The first word ends at the first space or operator that is not quoted.
    let ends = line.match_indices([' ', '\t', '\n', ';', '|', '&', '<', '>']);
    let (word, rest) = ends.map(|it| it.0).chain([line.len()]).find_map(|end| {
        let (word, rest) = line.split_at(end);
        let word = shell_words::split(word)
            .ok()
            .filter(|_| !word.ends_with('\\'))?;
        Some((word.concat(), rest))
    })?;
    let words = match shell_words::split(rest) {
        Ok(words) if !rest.contains(SHELL_CHARACTERS) => {
            Words::Plain(words.into_iter().map(Into::into).collect())
        }
        _ => Words::ForShell(rest.into()),
    };
    Some((word.strip_prefix(PREFIX)?.into(), words))
}
