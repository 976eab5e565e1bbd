//! A stack as it was taken, and the choice of the frames that a finding shows.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::frame::{Frame, Owner, is_file_command, is_shell_command, owner_of};
use super::native::Instruction;
use super::node::ScriptCall;
use super::python::PythonCall;
use crate::origin::{Language, Origin, Source, Stack};
use crate::site::site_of;

/// So many of the innermost calls tell one site from another. More would part the levels of a recursion.
const SITE_FRAMES_MAX: usize = 8;

/// What all the stacks of one process share.
pub struct Command {
    pub binary: PathBuf,
    pub line: String,
    /// Its working directory when we first looked.
    pub folder: PathBuf,
    /// Where it finds the copy of the data directory, and where the user has the original.
    pub copy_and_original: Option<(PathBuf, PathBuf)>,
}

/// Each list has the innermost call first. The native calls lie inside those of a script.
pub struct TakenStack {
    pub command: Arc<Command>,
    pub native: Vec<Instruction>,
    pub python: Vec<PythonCall>,
    pub script: Option<Arc<[ScriptCall]>>,
}

impl Command {
    /// Gives a script's file the path at which the user finds it.
    fn place(&self, mut frame: Frame) -> Frame {
        // `<string>` and `[eval]` are no files.
        if frame.file.starts_with(['<', '[']) {
            return frame;
        }
        let mut path = self.folder.join(&frame.file);
        if let Some((copy, original)) = &self.copy_and_original
            && let Ok(inside) = path.strip_prefix(copy)
        {
            path = original.join(inside);
        }
        frame.file = path.to_string_lossy().into_owned();
        frame
    }
}

impl TakenStack {
    /// Each frame, with its language and the owner of its binary. It is lazy, since looking a frame up may mean
    /// reading a whole binary's debug information.
    fn frames(&self) -> impl Iterator<Item = (Frame, Option<Language>, Owner)> {
        let owned = self.native.iter().map(|it| (it, owner_of(&it.0.path)));
        let native = owned
            .filter(|(_, owner)| *owner != Owner::Runtime)
            .flat_map(|((binary, address), owner)| {
                let frames = binary.frames(*address).into_iter();
                frames.map(move |frame| (frame.clone(), frame.language(), owner))
            });
        let python = self.python.iter().filter_map(PythonCall::frame);
        let python = python.map(|frame| {
            let frame = self.command.place(frame);
            (frame, Some(Language::Python), Owner::Project)
        });
        let script = self.script.iter().flat_map(|it| it.iter()).map(|call| {
            let frame = call.in_original(self.command.place(call.frame()));
            (frame, Some(Language::JavaScript), Owner::Project)
        });
        native.chain(python).chain(script)
    }
}

impl Stack for TakenStack {
    fn site(&self) -> u64 {
        let native = self.native.iter().take(SITE_FRAMES_MAX);
        let native: Vec<_> = native
            .map(|(binary, address)| (&binary.path, address))
            .collect();
        let python = self.python.iter().take(SITE_FRAMES_MAX);
        let script = self
            .script
            .iter()
            .flat_map(|it| it.iter().take(SITE_FRAMES_MAX));
        let scripted = python
            .filter_map(PythonCall::frame)
            .chain(script.map(ScriptCall::frame));
        let lines: Vec<_> = scripted.map(|frame| (frame.file, frame.line)).collect();
        // An interpreter takes other paths through its own code as it warms up.
        site_of((
            &self.command.binary,
            lines.is_empty().then_some(native),
            lines,
        ))
    }

    fn file_command(&self) -> Option<&str> {
        is_file_command(&self.command.binary).then_some(&self.command.line)
    }

    fn origin(&self) -> Origin {
        let mut inner = Vec::new();
        let mut own = None;
        let mut first_own_function = None;
        for (mut frame, language, of_binary) in self.frames() {
            frame.file = without_dots(frame.file.as_ref());
            match frame.owner().max(of_binary) {
                Owner::Runtime => {}
                Owner::Project if frame.line.is_some() => {
                    own = Some((frame, language));
                    break;
                }
                owner => {
                    if owner == Owner::Project && frame.function.is_some() {
                        first_own_function.get_or_insert(inner.len());
                    }
                    inner.push(frame);
                }
            }
        }
        // With no line of the user's, a function of theirs is next best.
        if let (None, Some(index)) = (&own, first_own_function) {
            own = inner.drain(index..).next().map(|frame| (frame, None));
        }

        let command = &self.command;
        let binary = command.binary.to_string_lossy();
        inner.retain(|frame| frame.function.is_some() || frame.file != binary);
        let detail = |frame: &Frame| (frame.line.is_none(), frame.function.is_none());
        let library = inner.into_iter().min_by_key(detail).map(Source::from);
        let (first, language) = match own {
            Some((frame, language)) => (frame.into(), language),
            None => {
                let source = Source {
                    file: binary.into_owned(),
                    line: None,
                    function: None,
                    command: Some(command.line.clone()),
                };
                let is_shell = is_shell_command(&command.binary);
                (source, is_shell.then_some(Language::Shell))
            }
        };
        Origin {
            sources: [first].into_iter().chain(library).collect(),
            language,
        }
    }
}

/// `src/a.ts` for `dist/../src/a.ts`.
fn without_dots(path: &Path) -> String {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if plain.file_name().is_some() => _ = plain.pop(),
            Component::CurDir => {}
            part => plain.push(part),
        }
    }
    plain.to_string_lossy().into_owned()
}
