//! Linux on x86-64: its registers, and the system calls that newer processors have dropped.

use std::io;

use libc::*;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::Operand::{Argument, Constant};
use super::{Alias, Operand, RENAMEAT};
#[cfg(feature = "check")]
use crate::origin::Position;
use crate::record::tracee::Tracee;

/// How seccomp names this processor's native interface.
pub const AUDIT_ARCH: u32 = 0xC000_003E;
/// A function may keep data this far below its stack pointer.
pub const RED_ZONE_BYTES: u64 = 128;

/// `syscall`.
pub const CALL_INSTRUCTION: &[u8] = &[0x0F, 0x05];

/// The calls that can start a child which borrows its parent's memory.
pub const SPAWNS: &[c_long] = &[SYS_vfork, SYS_clone, SYS_clone3];

/// The registers of a task that is stopped at a system call.
#[derive(Clone, Copy, PartialEq)]
pub struct Registers(user_regs_struct);

impl Registers {
    pub fn read(task: Pid) -> io::Result<Self> {
        Ok(Self(ptrace::getregs(task)?))
    }

    pub fn write(&self, task: Pid) -> io::Result<()> {
        Ok(ptrace::setregs(task, self.0)?)
    }

    pub fn number(&self) -> c_long {
        self.0.orig_rax as c_long
    }

    /// Makes the task run another call. The kernel skips call -1, and leaves the result as it was set.
    pub fn set_number(&mut self, number: c_long) {
        self.0.orig_rax = number as u64;
    }

    pub fn arguments(&self) -> [u64; 6] {
        let all = &self.0;
        [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9]
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        let all = &mut self.0;
        let arguments = [
            &mut all.rdi,
            &mut all.rsi,
            &mut all.rdx,
            &mut all.r10,
            &mut all.r8,
            &mut all.r9,
        ];
        *arguments[index] = value;
    }

    /// What the call returns: a negated errno if it failed.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    /// These registers, for a task that is to make a call with the [`CALL_INSTRUCTION`] at `site`.
    pub fn about_to_call(mut self, site: u64, number: c_long, arguments: [u64; 6]) -> Self {
        self.0.rip = site;
        self.0.rax = number as u64;
        // Otherwise the kernel might restart the call that the task made last.
        self.set_number(-1);
        for (index, value) in arguments.into_iter().enumerate() {
            self.set_argument(index, value);
        }
        self
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn set_stack_pointer(&mut self, address: u64) {
        self.0.rsp = address;
    }

    #[cfg(feature = "check")]
    pub fn position(&self, _task: Pid) -> Position {
        Position {
            instruction: self.0.rip,
            stack: self.0.rsp,
            frame: self.0.rbp,
            thread: self.0.fs_base,
            link: None,
            signature_bits: 0,
        }
    }
}

/// A `rep movs` or `rep stos` that works upwards, as far as it has got.
pub struct StringStore {
    pub destination: u64,
    /// `None` if it fills with `pattern`.
    source: Option<u64>,
    pattern: [u8; 8],
    item_bytes: u64,
    items: u64,
}

impl StringStore {
    /// The instruction before which the task stands, if it is one.
    pub fn at(tracee: Tracee, registers: &Registers) -> Option<Self> {
        const DIRECTION_FLAG: u64 = 1 << 10;
        let all = &registers.0;
        let (copies, item_bytes) = match tracee.bytes(all.rip, 3).ok()?[..] {
            [0xF3, code @ (0xA4 | 0xAA), _] => (code == 0xA4, 1),
            [0xF3, code @ (0xA5 | 0xAB), _] => (code == 0xA5, 4),
            [0xF3, 0x48, code @ (0xA5 | 0xAB)] => (code == 0xA5, 8),
            _ => return None,
        };
        (all.eflags & DIRECTION_FLAG == 0).then_some(Self {
            destination: all.rdi,
            source: copies.then_some(all.rsi),
            pattern: all.rax.to_ne_bytes(),
            item_bytes,
            items: all.rcx,
        })
    }

    /// How many bytes it has yet to store.
    pub fn length(&self) -> u64 {
        self.items.saturating_mul(self.item_bytes)
    }

    /// The next whole items that it stores, of at most `length` bytes. `None` if there are none.
    pub fn head(&self, tracee: Tracee, length: u64) -> Option<Vec<u8>> {
        // A copy onto itself must not read ahead of what it has stored.
        let lead = self.source.map(|it| self.destination.wrapping_sub(it));
        let items = (length.min(lead.unwrap_or(length)) / self.item_bytes) as usize;
        let item = &self.pattern[..self.item_bytes as usize];
        match self.source {
            _ if items == 0 => None,
            Some(source) => tracee.bytes(source, items * item.len()).ok(),
            None => Some(item.repeat(items)),
        }
    }

    /// Moves the registers past `length` bytes that have been stored.
    pub fn advance(&self, registers: &mut Registers, length: u64) {
        registers.0.rdi += length;
        registers.0.rsi += self.source.map_or(0, |_| length);
        registers.0.rcx -= length / self.item_bytes;
    }
}

const CWD: Operand = Constant(AT_FDCWD);
const UNUSED: Operand = Constant(0);
const NOFOLLOW: Operand = Constant(AT_SYMLINK_NOFOLLOW);

const fn alias(number: c_long, common: c_long, operands: &'static [Operand]) -> Alias {
    Alias {
        number,
        common,
        operands,
    }
}

#[rustfmt::skip]
pub const ALIASES: &[Alias] = &[
    alias(SYS_open,      SYS_openat,     &[CWD, Argument(0), Argument(1)]),
    alias(SYS_creat,     SYS_openat,     &[CWD, Argument(0), Constant(O_CREAT | O_WRONLY | O_TRUNC)]),
    alias(SYS_mkdir,     SYS_mkdirat,    &[CWD, Argument(0)]),
    alias(SYS_mknod,     SYS_mknodat,    &[CWD, Argument(0)]),
    alias(SYS_symlink,   SYS_symlinkat,  &[UNUSED, CWD, Argument(1)]),
    alias(SYS_link,      SYS_linkat,     &[CWD, Argument(0), CWD, Argument(1)]),
    alias(SYS_unlink,    SYS_unlinkat,   &[CWD, Argument(0)]),
    alias(SYS_rmdir,     SYS_unlinkat,   &[CWD, Argument(0)]),
    alias(SYS_rename,    SYS_renameat2,  &[CWD, Argument(0), CWD, Argument(1)]),
    RENAMEAT,
    alias(SYS_chmod,     SYS_fchmodat,   &[CWD, Argument(0)]),
    alias(SYS_chown,     SYS_fchownat,   &[CWD, Argument(0)]),
    alias(SYS_lchown,    SYS_fchownat,   &[CWD, Argument(0), UNUSED, UNUSED, NOFOLLOW]),
    alias(SYS_utime,     SYS_utimensat,  &[CWD, Argument(0)]),
    alias(SYS_utimes,    SYS_utimensat,  &[CWD, Argument(0)]),
    alias(SYS_futimesat, SYS_utimensat,  &[Argument(0), Argument(1)]),
    alias(SYS_stat,      SYS_newfstatat, &[CWD, Argument(0), Argument(1)]),
    alias(SYS_lstat,     SYS_newfstatat, &[CWD, Argument(0), Argument(1), NOFOLLOW]),
    alias(SYS_access,    SYS_faccessat,  &[CWD, Argument(0), Argument(1)]),
    alias(SYS_readlink,  SYS_readlinkat, &[CWD, Argument(0)]),
    alias(SYS_getdents,  SYS_getdents64, &[Argument(0), Argument(1)]),
    alias(SYS_dup2,      SYS_dup3,       &[Argument(0), Argument(1)]),
    alias(SYS_alarm,     SYS_setitimer,  &[]),
    // Only the timeouts of these are read. That of `select` has microseconds, so its fraction comes out too short.
    alias(SYS_select,     SYS_pselect6,    &[Argument(0), UNUSED, UNUSED, UNUSED, Argument(4)]),
    alias(SYS_poll,       SYS_epoll_pwait, &[UNUSED, UNUSED, Argument(1), Argument(2)]),
    alias(SYS_epoll_wait, SYS_epoll_pwait, &[UNUSED, UNUSED, Argument(2), Argument(3)]),
];
