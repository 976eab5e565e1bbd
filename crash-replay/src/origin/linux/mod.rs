//! Taking the stack of a task that the recorder holds stopped.
//!
//! ```text
//! native ─ elf                 C, C++, Rust and Go: unwind rules, symbols and DWARF
//! python ─ python_layout       CPython's frames, read from its memory
//! node ─ hook.cjs, source_map  what a hook inside Node announces
//! stack ─ frame                which frames are shown
//! arch                         what differs between processors
//! ```

mod arch;
mod elf;
mod frame;
mod native;
mod node;
mod python;
mod python_layout;
mod source_map;
mod stack;
mod task;

use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use nix::unistd::Pid;

use super::Caller;
use native::Code;
use node::Announcements;
pub use node::{NODE_HOOK, NODE_HOOK_NAME, Operand};
use python::Python;
use stack::{Command, TakenStack};
pub use task::{Position, Task};

/// What is known of the processes of one recording.
pub struct Callers {
    /// Where commands find [`NODE_HOOK`].
    node_hook: PathBuf,
    /// Where they find the data directory.
    data: PathBuf,
    original: Option<PathBuf>,
    process_ids: HashMap<Pid, Pid>,
    processes: HashMap<Pid, Process>,
    /// The processes that have been given the hook, and have not yet run it.
    loading_hook: HashSet<Pid>,
}

struct Process {
    command: Arc<Command>,
    code: Code,
    python: Option<Python>,
    announcements: Announcements,
}

impl Callers {
    pub fn new(node_hook: &Path, data: &Path, original: Option<&Path>) -> Self {
        Self {
            node_hook: node_hook.into(),
            data: data.into(),
            original: original.map(PathBuf::from),
            process_ids: HashMap::default(),
            processes: HashMap::default(),
            loading_hook: HashSet::default(),
        }
    }

    /// The task has just started a program. Gives the stack pointer with which it must go on, if that changes.
    pub fn started(&mut self, task: Task, stack: u64) -> Option<u64> {
        let stack = node::add_hook(task, stack, &self.node_hook, &self.data)?;
        self.loading_hook.insert(task.0);
        Some(stack)
    }

    /// The task has ended, or is about to run another program.
    pub fn forget(&mut self, task: Task) {
        self.process_ids.remove(&task.0);
        self.processes.remove(&task.0);
        self.loading_hook.remove(&task.0);
    }

    /// Takes a write if it is an announcement of the hook, and says whether it was.
    pub fn hear(&mut self, task: Task, descriptor: i32, address: u64, length: u64) -> bool {
        if descriptor != node::ANNOUNCEMENTS {
            return false;
        }
        self.loading_hook.remove(&task.0);
        if let Some((message, process)) = task.bytes(address, length).zip(self.process(task)) {
            process.announcements.hear(task.0, &message);
        }
        true
    }

    /// Whether a look at `path` is one that Node takes only to load the hook.
    pub fn is_for_hook(&self, task: Task, path: &Path) -> bool {
        self.loading_hook.contains(&task.0) && path.ends_with("package.json")
    }

    /// Who makes the call at which `task` is stopped, which is to `verb` something.
    pub fn caller(&mut self, task: Task, at: Position, verb: &str, on: Option<Operand>) -> Caller {
        let Some(process) = self.process(task) else {
            return Caller::default();
        };
        let script = process.announcements.stack(task.0, verb, on);
        let mappings_known = process.code.mappings().len();
        let native = match script {
            Some(_) => Vec::new(),
            None => process.code.unwind(task, at),
        };
        // We may have first met the process before its loader had mapped the interpreter's library.
        if process.python.is_none() && process.code.mappings().len() != mappings_known {
            process.python = Python::find(task, &process.code);
        }
        let python = process.python.as_mut().map(|it| it.stack(task, at.thread));
        Caller(Some(Arc::new(TakenStack {
            command: process.command.clone(),
            native,
            python: python.unwrap_or_default(),
            script,
        })))
    }

    fn process(&mut self, task: Task) -> Option<&mut Process> {
        let id = match self.process_ids.entry(task.0) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => *unknown.insert(task.process()?),
        };
        let unknown = match self.processes.entry(id) {
            Entry::Occupied(known) => return Some(known.into_mut()),
            Entry::Vacant(unknown) => unknown,
        };
        let command = Command {
            binary: fs::read_link(task.proc("exe")).ok()?,
            line: crate::record::as_typed(&task.arguments()),
            folder: fs::read_link(task.proc("cwd")).ok()?,
            copy_and_original: self.original.clone().map(|it| (self.data.clone(), it)),
        };
        let code = Code::read(task);
        Some(unknown.insert(Process {
            command: Arc::new(command),
            python: Python::find(task, &code),
            code,
            announcements: Announcements::default(),
        }))
    }
}
