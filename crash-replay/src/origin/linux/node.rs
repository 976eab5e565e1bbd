//! JavaScript stacks. Node makes many calls on a pool of threads that have none, so a hook announces each.
//!
//! The hook is named in `NODE_OPTIONS`, which we add to the new process's stack as it starts Node. The hook takes
//! it out again before the program runs, so neither the program nor any other process sees it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::Pid;
use serde::Deserialize;

use super::frame::{Frame, family};
use super::source_map;
use super::task::{StackReader, Task};
use crate::origin::listing::read_source;

pub const NODE_HOOK: &str = include_str!("hook.cjs");
pub const NODE_HOOK_NAME: &str = "crashgate-hook.cjs";
/// The hook writes its announcements to this descriptor, which no process can have.
pub const ANNOUNCEMENTS: i32 = i32::MAX;

const VARIABLE: &[u8] = b"NODE_OPTIONS=";
/// Under options with these words, Node would refuse the hook, or let our variable override the user's.
const CONFLICTS: [&str; 5] = [
    "permission",
    "policy",
    "snapshot",
    "env-file",
    "config-file",
];

/// A call in a JavaScript function.
#[derive(Deserialize)]
pub struct ScriptCall {
    file: String,
    line: u32,
    /// Absent if Node has already applied a source map.
    column: Option<u32>,
    function: Option<String>,
}

impl ScriptCall {
    pub fn frame(&self) -> Frame {
        Frame {
            file: self.file.clone(),
            line: Some(self.line),
            function: self.function.clone(),
        }
    }

    /// `frame`, in the source that its file was compiled from, if there is a map.
    pub fn in_original(&self, mut frame: Frame) -> Frame {
        let look_up = |column| source_map::look_up(frame.file.as_ref(), self.line, column);
        if let Some((file, line)) = self.column.and_then(look_up) {
            frame.file = file.to_string_lossy().into_owned();
            frame.line = Some(line);
        }
        frame
    }
}

/// What a call is made on.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Descriptor(i32),
    Path(&'a Path),
}

#[derive(Deserialize)]
struct Announcement {
    id: u64,
    /// Absent when the call with this id is over.
    calls: Option<Vec<ScriptCall>>,
    /// Absent if it may make several system calls, on any files.
    verb: Option<String>,
    descriptor: Option<i32>,
    path: Option<String>,
    #[serde(default)]
    pooled: bool,
}

struct Announced {
    thread: Pid,
    calls: Arc<[ScriptCall]>,
    what: Announcement,
}

/// The calls that one process has announced, and that are not over.
#[derive(Default)]
pub struct Announcements(Vec<Announced>);

impl Announcements {
    pub fn hear(&mut self, thread: Pid, message: &[u8]) {
        let Ok(mut what) = serde_json::from_slice::<Announcement>(message) else {
            return;
        };
        match what.calls.take() {
            Some(calls) => self.0.push(Announced {
                thread,
                calls: calls.into(),
                what,
            }),
            None => self
                .0
                .retain(|it| it.thread != thread || it.what.id != what.id),
        }
    }

    /// The stack behind a system call. If several lines could have asked for it, none is named.
    pub fn stack(&self, thread: Pid, verb: &str, on: Option<Operand>) -> Option<Arc<[ScriptCall]>> {
        let (pooled, direct): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it.what.pooled);
        if let Some(announced) = direct.iter().rfind(|it| it.thread == thread) {
            return Some(announced.calls.clone());
        }
        let is_exact = |it: &&&Announced| {
            let is_same_file = match on {
                Some(Operand::Descriptor(number)) => it.what.descriptor == Some(number),
                Some(Operand::Path(path)) => it.what.path.as_ref().is_some_and(|given| {
                    // We have the path with its links resolved, and the hook has it as it was given.
                    Path::new(given).file_name() == path.file_name()
                }),
                None => false,
            };
            it.what.verb.as_deref() == Some(verb) && is_same_file
        };
        let mut candidates: Vec<_> = pooled.iter().filter(is_exact).collect();
        if candidates.is_empty() {
            candidates.extend(pooled.iter().filter(|it| it.what.verb.is_none()));
        }
        let first = &candidates.first()?.calls;
        let is_same_line =
            |(a, b): (&ScriptCall, &ScriptCall)| a.line == b.line && a.file == b.file;
        let agrees = |it: &&&Announced| it.calls.iter().zip(first.iter()).all(is_same_line);
        candidates.iter().all(agrees).then(|| first.clone())
    }
}

/// If a task that has just started a program has started Node, adds the hook to its environment. Gives the stack
/// pointer with which it must then go on.
///
/// The stack holds the count of arguments, then the arguments, the environment and the kernel's pairs, each list
/// ending in zero. We put a longer copy below it.
pub fn add_hook(task: Task, stack: u64, hook: &Path, data: &Path) -> Option<u64> {
    let program = fs::read_link(task.proc("exe")).ok()?;
    if !["node", "nodejs"].contains(&family(&program)) || !can_load(task, hook, data)? {
        return None;
    }
    let mut reader = StackReader::new(task);
    let mut addresses = (stack..).step_by(8);
    let mut next = || reader.word(addresses.next()?);
    let mut words = vec![next()?];
    for _ in 0..=words[0] {
        words.push(next()?);
    }
    let mut given = None;
    let mut slot = None;
    while let Some(variable) = Some(next()?).filter(|it| *it != 0) {
        if slot.is_none() && task.bytes(variable, VARIABLE.len() as u64)? == VARIABLE {
            given = Some(task.string(variable)?.split_off(VARIABLE.len()));
            slot = Some(words.len());
        }
        words.push(variable);
    }
    let slot = slot.unwrap_or(words.len());
    words.resize(words.len().max(slot + 1), 0);
    words.push(0);
    loop {
        let pair = [next()?, next()?];
        words.extend(pair);
        if pair[0] == libc::AT_NULL {
            break;
        }
    }

    let given_text = String::from_utf8_lossy(given.as_deref().unwrap_or_default());
    let arguments = task.arguments();
    let options = arguments.iter().map(String::as_str);
    let mut options = options.chain(given_text.split([' ', '"']));
    if options.any(|it| it.starts_with("--") && CONFLICTS.iter().any(|word| it.contains(word))) {
        return None;
    }
    let hook = hook.to_str().filter(|it| !it.contains(['"', '\\']))?;
    let mut variable = [VARIABLE, format!("--require \"{hook}\"").as_bytes()].concat();
    variable.extend(given.iter().flat_map(|given| b" ".iter().chain(given)));
    variable.push(0);

    let vector_bytes = 8 * words.len() as u64;
    let start = stack.checked_sub(vector_bytes + variable.len() as u64)? & !15;
    words[slot] = start + vector_bytes;
    let vector = words.iter().flat_map(|word| word.to_ne_bytes());
    task.store(start, &vector.chain(variable).collect::<Vec<u8>>())?;
    Some(start)
}

/// Node dies if it cannot read the hook. To load it, it also parses the nearest `package.json` and remembers it,
/// so that must be whole, and no part of the data.
fn can_load(task: Task, hook: &Path, data: &Path) -> Option<bool> {
    let owner = |path: &Path| path.metadata().ok().map(|it| it.uid());
    if owner(&task.reach(hook))? != owner(&task.proc(""))? {
        return Some(false);
    }
    let folder = fs::read_link(task.proc("cwd")).ok()?;
    let mut manifests = folder.ancestors().map(|it| it.join("package.json"));
    let Some(manifest) = manifests.find(|it| task.reach(it).exists()) else {
        return Some(true);
    };
    let is_whole = |text: String| serde_json::from_str::<serde_json::Map<_, _>>(&text).is_ok();
    Some(!manifest.starts_with(data) && is_whole(read_source(&task.reach(&manifest))?))
}
