//! Linux on arm64: its registers. It has only the common system calls, and `renameat`.
//!
//! - `x0` holds the first argument when a call starts, and the result when it returns. The kernel keeps its own copy
//!   of the argument, from which it restarts an interrupted call.
//! - The kernel reads the call's number from `x8` before the stop, so another call is asked for through a register
//!   set of its own. `x8` stays as it was, and a restart repeats the call that the program made.
//! - At the stop after a call, `x7` reads as 1. The kernel puts the true value back, whatever we write.

use std::io;

use libc::*;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::{Alias, RENAMEAT};
#[cfg(feature = "check")]
use crate::origin::Position;
use crate::record::tracee::Tracee;

/// How seccomp names this processor's native interface.
pub const AUDIT_ARCH: u32 = 0xC000_00B7;
/// The ABI has no such zone, but Go saves its frame pointer just below the stack pointer.
pub const RED_ZONE_BYTES: u64 = 16;

/// `svc #0`.
pub const CALL_INSTRUCTION: &[u8] = &[0x01, 0x00, 0x00, 0xD4];

/// The calls that can start a child which borrows its parent's memory.
pub const SPAWNS: &[c_long] = &[SYS_clone, SYS_clone3];

pub const ALIASES: &[Alias] = &[RENAMEAT];

// Register sets, from `linux/elf.h`.
const NT_ARM_TLS: usize = 0x401;
const NT_ARM_SYSTEM_CALL: usize = 0x404;
const NT_ARM_PAC_MASK: usize = 0x406;

const NUMBER: usize = 8;
const FRAME_POINTER: usize = 29;
const LINK: usize = 30;

/// The registers of a task that is stopped at a system call.
#[derive(Clone, Copy, PartialEq)]
pub struct Registers {
    general: user_regs_struct,
    /// The call that is to run in place of the program's.
    replacement: Option<c_int>,
}

impl Registers {
    pub fn read(task: Pid) -> io::Result<Self> {
        Ok(Self {
            general: ptrace::getregs(task)?,
            replacement: None,
        })
    }

    pub fn write(&self, task: Pid) -> io::Result<()> {
        ptrace::setregs(task, self.general)?;
        match self.replacement {
            Some(number) => transfer(
                PTRACE_SETREGSET,
                task,
                NT_ARM_SYSTEM_CALL,
                &mut number.to_ne_bytes(),
            ),
            None => Ok(()),
        }
    }

    pub fn number(&self) -> c_long {
        // The kernel ignores the upper half.
        let asked = self.general.regs[NUMBER] as c_int;
        self.replacement.unwrap_or(asked).into()
    }

    /// Makes the task run another call. The kernel skips call -1, and leaves the result as it was set.
    pub fn set_number(&mut self, number: c_long) {
        self.replacement = Some(number as c_int);
    }

    pub fn arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.general.regs[index])
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.general.regs[index] = value;
    }

    /// What the call returns: a negated errno if it failed.
    pub fn result(&self) -> i64 {
        self.general.regs[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.general.regs[0] = result as u64;
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.general.pc
    }

    /// These registers, for a task that is to make a call with the [`CALL_INSTRUCTION`] at `site`.
    pub fn about_to_call(mut self, site: u64, number: c_long, arguments: [u64; 6]) -> Self {
        self.general.pc = site;
        self.general.regs[NUMBER] = number as u64;
        self.general.regs[..6].copy_from_slice(&arguments);
        self
    }

    pub fn stack_pointer(&self) -> u64 {
        self.general.sp
    }

    pub fn set_stack_pointer(&mut self, address: u64) {
        self.general.sp = address;
    }

    #[cfg(feature = "check")]
    pub fn position(&self, task: Pid) -> Position {
        let [thread] = words(task, NT_ARM_TLS).unwrap_or_default();
        // A processor with no pointer authentication has no such set, and signs nothing.
        let [_of_data, signature_bits] = words(task, NT_ARM_PAC_MASK).unwrap_or_default();
        Position {
            instruction: self.general.pc,
            stack: self.general.sp,
            frame: self.general.regs[FRAME_POINTER],
            thread,
            link: Some(self.general.regs[LINK]),
            signature_bits,
        }
    }
}

/// No instruction of this processor takes a step for each byte that it stores.
pub struct StringStore {
    pub destination: u64,
    never: std::convert::Infallible,
}

impl StringStore {
    pub fn at(_: Tracee, _: &Registers) -> Option<Self> {
        None
    }

    pub fn length(&self) -> u64 {
        match self.never {}
    }

    pub fn head(&self, _: Tracee, _: u64) -> Option<Vec<u8>> {
        match self.never {}
    }

    pub fn advance(&self, _: &mut Registers, _: u64) {
        match self.never {}
    }
}

/// The first words of a register set.
fn words<const COUNT: usize>(task: Pid, set: usize) -> io::Result<[u64; COUNT]> {
    let mut words = [[0; 8]; COUNT];
    transfer(PTRACE_GETREGSET, task, set, words.as_flattened_mut())?;
    Ok(words.map(u64::from_ne_bytes))
}

/// Reads or writes a register set that nix does not know. The type of a request differs between C libraries.
fn transfer(request: impl Into<c_long>, task: Pid, set: usize, bytes: &mut [u8]) -> io::Result<()> {
    let mut buffer = iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let task = c_long::from(task.as_raw());
    // SAFETY: the kernel touches only `buffer`, and the bytes that it describes.
    let result = unsafe { syscall(SYS_ptrace, request.into(), task, set, &raw mut buffer) };
    Ok(Errno::result(result).map(drop)?)
}
