//! Walking a task's native stack: by each binary's unwind rules and, where it has none, as in Go, by frame pointers.

use std::cell::OnceCell;
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

use super::arch::ABI;
use super::elf::{Binary, ReturnAddress, Rule};
use super::frame::is_interpreter;
use super::task::{Position, StackReader, Task};

const FRAMES_MAX: usize = 96;
const BY_FRAME_POINTER: Rule = Rule {
    base: (ABI.frame_pointer, 16),
    return_address: ReturnAddress::Saved(-8),
    frame_pointer: Some(-16),
};

/// An instruction, by the address that the linker gave it.
pub type Instruction = (Arc<Binary>, u64);

/// The executable memory of a process.
#[derive(Default)]
pub struct Code(Vec<Mapping>);

pub struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    /// Empty for code that was made at run time.
    pub path: PathBuf,
    is_interpreter: bool,
    binary: OnceCell<Option<Arc<Binary>>>,
}

impl Mapping {
    fn binary(&self, task: Task) -> Option<&Arc<Binary>> {
        let open = || Binary::open(&self.path, &task.reach(&self.path));
        self.binary.get_or_init(open).as_ref()
    }

    fn instruction(&self, task: Task, address: u64) -> Option<Instruction> {
        let binary = self.binary(task)?;
        let linked = binary.address_of(address - self.addresses.start + self.offset)?;
        Some((binary.clone(), linked))
    }

    /// Where a symbol of this binary lies in the process.
    pub fn address_of_symbol(&self, task: Task, name: &str) -> Option<u64> {
        // A mapping may begin or end with padding that belongs to no segment.
        let middle = self.addresses.start.midpoint(self.addresses.end);
        let (binary, linked) = self.instruction(task, middle)?;
        let shift = middle.wrapping_sub(linked);
        Some(binary.address_of_symbol(name)?.wrapping_add(shift))
    }
}

impl Code {
    pub fn read(task: Task) -> Self {
        let bytes = fs::read(task.proc("maps")).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let maps = MemoryMaps::from_buf_read(text.as_bytes());
        let maps = maps.into_iter().flatten();
        let executable = maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let mappings = executable.map(|map| {
            let path = match map.pathname {
                MMapPath::Path(path) => path,
                _ => PathBuf::new(),
            };
            Mapping {
                addresses: map.address.0..map.address.1,
                offset: map.offset,
                is_interpreter: is_interpreter(&path),
                path,
                binary: OnceCell::new(),
            }
        });
        Self(mappings.collect())
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.0
    }

    fn at(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|it| it.addresses.contains(&address))
    }

    /// The call in each frame, the innermost first. The walk ends at an interpreter, whose frames tell nothing.
    pub fn unwind(&mut self, task: Task, mut position: Position) -> Vec<Instruction> {
        let mut stack = StackReader::new(task);
        let mut calls = Vec::new();
        // An address that a rule gave and that we do not know lies in a library that has been loaded since.
        let mut is_trusted = true;
        // Rules count from the stack pointer, which a step by frame pointer may lose.
        let mut knows_stack_pointer = true;
        while calls.len() < FRAMES_MAX {
            // The saved address is that of the next instruction, which may belong to another line.
            let address = position.instruction.wrapping_sub(1);
            if is_trusted && self.at(address).is_none() {
                *self = Self::read(task);
            }
            let mapping = self.at(address).filter(|it| !it.is_interpreter);
            let Some((binary, linked)) = mapping.and_then(|it| it.instruction(task, address))
            else {
                break;
            };
            let rule = binary.rule(linked).filter(|_| knows_stack_pointer);
            calls.push((binary, linked));
            is_trusted = rule.is_some();
            knows_stack_pointer = rule.is_some() || ABI.frame_record_is_last;
            match step(&mut stack, position, rule.unwrap_or(BY_FRAME_POINTER)) {
                Some(caller) => position = caller,
                None => break,
            }
        }
        calls
    }
}

fn step(stack: &mut StackReader, position: Position, rule: Rule) -> Option<Position> {
    let base = match rule.base.0 {
        register if register == ABI.stack_pointer => position.stack,
        register if register == ABI.frame_pointer => position.frame,
        _ => return None,
    };
    let top = base.checked_add_signed(rule.base.1)?;
    let mut saved = |offset| stack.word(top.checked_add_signed(offset)?);
    // Each step must climb the stack, but a function that has saved nothing may have no frame.
    let signed = match rule.return_address {
        ReturnAddress::Saved(offset) if top > position.stack => saved(offset)?,
        ReturnAddress::InLinkRegister if top >= position.stack => position.link?,
        _ => return None,
    };
    Some(Position {
        instruction: Some(signed & !position.signature_bits).filter(|it| *it != 0)?,
        stack: top,
        frame: rule.frame_pointer.map_or(Some(position.frame), saved)?,
        link: None,
        ..position
    })
}
