//! The stack of a CPython thread, read out of the interpreter's memory. Nothing runs inside the program.
//!
//! A thread that is in a system call does not change its own frames, so what we read is consistent.

use std::sync::Arc;

use foldhash::HashMap;

use super::arch::ABI;
use super::frame::{Frame, family};
use super::native::Code;
use super::python_layout::{BYTES_DATA, Layout, LineTable, OBJECT_LENGTH, STRING_STATE};
use super::task::{Task, word_at};

const FRAMES_MAX: usize = 96;
/// Bounds the walk along a list that another thread is changing.
const LIST_ENTRIES_MAX: usize = 4096;

pub struct Python {
    /// The address of `_PyRuntime`.
    runtime: u64,
    layout: Layout,
    /// By the addresses of a code object and of its parts, since that of a freed one is soon used again.
    functions: HashMap<[u64; 4], Arc<Function>>,
}

struct Function {
    file: String,
    name: String,
    first_line: u32,
    line_table: Vec<u8>,
    format: LineTable,
}

/// A call in a Python function.
pub struct PythonCall {
    function: Arc<Function>,
    /// Of the instruction, in bytes.
    offset: u64,
}

impl PythonCall {
    pub fn frame(&self) -> Option<Frame> {
        let function = &*self.function;
        let delta = function.format.delta(&function.line_table, self.offset)?;
        Some(Frame {
            file: function.file.clone(),
            line: Some(function.first_line.checked_add_signed(delta)?),
            function: Some(function.name.clone()).filter(|name| name != "<module>"),
        })
    }
}

impl Python {
    /// `None` unless the process runs a version of CPython that we know.
    pub fn find(task: Task, code: &Code) -> Option<Self> {
        let mappings = code.mappings().iter();
        mappings
            .filter(|mapping| family(&mapping.path) == "python")
            .find_map(|mapping| {
                let runtime = mapping.address_of_symbol(task, "_PyRuntime")?;
                let minor = match mapping.address_of_symbol(task, "Py_Version") {
                    Some(version) => *task.bytes(version, 4)?.get(2)?,
                    None => minor_version_in(mapping.path.file_name()?.to_str()?)?,
                };
                Some(Self {
                    runtime,
                    layout: Layout::of(minor, task, runtime)?,
                    functions: HashMap::default(),
                })
            })
    }

    /// The calls in progress on the thread with this thread pointer, the innermost first.
    pub fn stack(&mut self, task: Task, thread: u64) -> Vec<PythonCall> {
        let mut calls = Vec::new();
        let mut next = self.innermost_frame(task, thread);
        for _ in 0..FRAMES_MAX {
            let Some(frame) = next.and_then(|it| task.bytes(it, self.layout.frame_bytes())) else {
                break;
            };
            calls.extend(self.call_in(task, &frame));
            next = word_at(&frame, self.layout.frame_previous);
        }
        calls
    }

    fn innermost_frame(&self, task: Task, thread: u64) -> Option<u64> {
        let layout = &self.layout;
        let list = |head: Option<u64>, next: u64| {
            let entries = std::iter::successors(head, move |it| task.field(*it, next));
            entries.take_while(|it| *it != 0).take(LIST_ENTRIES_MAX)
        };
        // CPython knows a thread by its `pthread_self`.
        let ids = thread.saturating_sub(ABI.thread_offset_max)..=thread;
        let interpreters = task.field(self.runtime, layout.interpreters);
        let state = list(interpreters, layout.interpreter_next)
            .flat_map(|it| list(task.field(it, layout.threads), layout.thread_next))
            .find(|it| {
                task.field(*it, layout.thread_id)
                    .is_some_and(|id| ids.contains(&id))
            })?;
        let frame = task.field(state, layout.thread_frame)?;
        match layout.c_frame_current {
            Some(offset) => task.field(frame, offset),
            None => Some(frame),
        }
    }

    /// `None` for the frames that the interpreter puts in where C calls Python.
    fn call_in(&mut self, task: Task, frame: &[u8]) -> Option<PythonCall> {
        let layout = self.layout;
        // Since 3.14 the low bits of a reference are flags.
        let address = word_at(frame, layout.frame_code)? & !7;
        let instruction = word_at(frame, layout.frame_instruction)?;
        let offset = match layout.format {
            LineTable::Offsets => u64::from(instruction as u32),
            LineTable::Ranges => u64::from(instruction as u32) * 2,
            LineTable::Locations => {
                instruction.checked_sub(address.checked_add(layout.code_instructions)?)?
            }
        };
        let code = task.bytes(address, layout.code_line_table.checked_add(8)?)?;
        let file = word_at(&code, layout.code_file)?;
        let name = word_at(&code, layout.code_name)?;
        let table = word_at(&code, layout.code_line_table)?;
        let key = [address, file, name, table];
        if !self.functions.contains_key(&key) {
            let table_bytes = task.field(table, OBJECT_LENGTH)?;
            let function = Function {
                file: self.string(task, file).filter(|it| it != "<shim>")?,
                name: self.string(task, name)?,
                first_line: word_at(&code, layout.code_first_line)? as u32,
                line_table: task.bytes(table.checked_add(BYTES_DATA)?, table_bytes)?,
                format: layout.format,
            };
            self.functions.insert(key, Arc::new(function));
        }
        let function = self.functions[&key].clone();
        Some(PythonCall { function, offset })
    }

    /// A `str` holds one, two or four bytes for each character, after a header that is shorter if all are ASCII.
    fn string(&self, task: Task, address: u64) -> Option<String> {
        let header = task.bytes(address, STRING_STATE + 8)?;
        let state = word_at(&header, STRING_STATE)?;
        let width = (state >> 2) & 7;
        let is_compact = state & (1 << 5) != 0;
        let is_ascii = state & (1 << 6) != 0;
        if !is_compact || ![1, 2, 4].contains(&width) {
            return None;
        }
        let start = address.checked_add(self.layout.string_data[usize::from(!is_ascii)])?;
        let bytes = task.bytes(start, word_at(&header, OBJECT_LENGTH)?.checked_mul(width)?)?;
        let character = |unit: &[u8]| {
            let number = unit.iter().rfold(0, |sum, it| sum << 8 | u32::from(*it));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(bytes.chunks(width as usize).map(character).collect())
    }
}

/// 9, for `libpython3.9.so.1.0`.
fn minor_version_in(name: &str) -> Option<u8> {
    let (_, rest) = name.split_once("python3.")?;
    rest.split('.').next()?.parse().ok()
}
