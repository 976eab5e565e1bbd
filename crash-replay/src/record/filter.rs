//! The seccomp filter, which stops a task at the calls that we ask for and lets all others run at full speed.

use std::os::fd::{FromRawFd, OwnedFd};

use enumset::EnumSet;
use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW,
    SECCOMP_RET_TRACE, c_long, sock_filter,
};
use nix::errno::Errno;

use super::arch::{ALIASES, AUDIT_ARCH, Operand};
use super::syscalls::{Group, NEWEST_KNOWN, SYSCALLS};

/// What the tracer is told when a call comes through another interface, such as the 32-bit one.
pub const FOREIGN_ARCHITECTURE: u32 = 1;

// Offsets into `struct seccomp_data`. An argument takes eight bytes, the low half first.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// Stops at the calls of these groups.
    ///
    /// `first_exec_environment` is the address of the environment with which the program is started.
    /// That `execve` must not stop, since the tracer is suspended until it is done.
    pub fn new(groups: EnumSet<Group>, first_exec_environment: u64) -> Self {
        let catches_escapes = groups.contains(Group::Escapes);
        let mut program = vec![
            load(ARCHITECTURE),
            jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
            answer(if catches_escapes {
                SECCOMP_RET_TRACE | FOREIGN_ARCHITECTURE
            } else {
                SECCOMP_RET_ALLOW
            }),
            load(NUMBER),
            skip_unless(BPF_JEQ, libc::SYS_execve as u32, 6),
            load(argument(2)),
            skip_unless(BPF_JEQ, first_exec_environment as u32, 3),
            load(argument(2) + 4),
            skip_unless(BPF_JEQ, (first_exec_environment >> 32) as u32, 1),
            answer(SECCOMP_RET_ALLOW),
            load(NUMBER),
        ];
        if catches_escapes {
            program.push(skip_unless(BPF_JGT, NEWEST_KNOWN as u32, 1));
            program.push(answer(SECCOMP_RET_TRACE));
        }
        for row in SYSCALLS.iter().filter(|row| groups.contains(row.group)) {
            program.extend(stop_at(row.number, row.condition, SECCOMP_RET_TRACE));
            for alias in ALIASES.iter().filter(|alias| alias.common == row.number) {
                let condition =
                    row.condition
                        .and_then(|(index, flags)| match alias.operands[index] {
                            Operand::Argument(position) => Some((position, flags)),
                            Operand::Constant(_) => None,
                        });
                program.extend(stop_at(alias.number, condition, SECCOMP_RET_TRACE));
            }
        }
        program.push(answer(SECCOMP_RET_ALLOW));
        Self(program)
    }

    /// Asks a listener about the calls on the network.
    pub fn for_listener() -> Self {
        let mut program = vec![
            load(ARCHITECTURE),
            jump(BPF_JEQ, AUDIT_ARCH, 1, 0),
            answer(SECCOMP_RET_ALLOW),
            load(NUMBER),
        ];
        for row in SYSCALLS.iter().filter(|row| row.group == Group::Network) {
            program.extend(stop_at(
                row.number,
                row.condition,
                libc::SECCOMP_RET_USER_NOTIF,
            ));
        }
        program.push(answer(SECCOMP_RET_ALLOW));
        Self(program)
    }

    pub fn instructions(&self) -> usize {
        self.0.len()
    }

    /// The instructions as the kernel reads them, for another process to install.
    pub fn bytes(&self) -> Vec<u8> {
        let encode = |it: &sock_filter| {
            [
                &it.code.to_ne_bytes()[..],
                &[it.jt, it.jf],
                &it.k.to_ne_bytes(),
            ]
            .concat()
        };
        self.0.iter().flat_map(encode).collect()
    }

    /// Applies the filter to the calling thread and all that it will start.
    pub fn install(&self) -> nix::Result<()> {
        self.install_with(0).map(drop)
    }

    pub fn install_with_listener(&self) -> nix::Result<OwnedFd> {
        let listener = self.install_with(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
        // SAFETY: the descriptor is new, and nobody else owns it.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
    }

    fn install_with(&self, flags: libc::c_ulong) -> nix::Result<c_long> {
        nix::sys::prctl::set_no_new_privs()?;
        let program = libc::sock_fprog {
            len: self.0.len() as u16,
            filter: self.0.as_ptr().cast_mut(),
        };
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel copies the program, which `self` keeps alive for the call.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program)
        })
    }
}

/// These instructions expect the call's number in the accumulator, and leave it there.
fn stop_at(number: c_long, condition: Option<(usize, i32)>, action: u32) -> Vec<sock_filter> {
    match condition {
        None => vec![skip_unless(BPF_JEQ, number as u32, 1), answer(action)],
        Some((index, flags)) => vec![
            skip_unless(BPF_JEQ, number as u32, 4),
            load(argument(index)),
            skip_unless(BPF_JSET, flags as u32, 1),
            answer(action),
            load(NUMBER),
        ],
    }
}

fn argument(index: usize) -> u32 {
    ARGUMENTS + 8 * index as u32
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    instruction(BPF_JMP | test | BPF_K, value, if_true, if_false)
}

fn skip_unless(test: u32, value: u32, count: u8) -> sock_filter {
    jump(test, value, 0, count)
}

fn answer(action: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, action, 0, 0)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}
