//! The seccomp filter that stops a program only at calls that can change or sync a file.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long,
    sock_filter,
};
use nix::errno::Errno;

use super::call::{NEWEST_KNOWN, WATCHED};

const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;
/// What the tracer is told when a call comes through the 32-bit interface.
pub const FOREIGN_ARCHITECTURE: u32 = 1;

/// Offsets into `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

pub struct Filter(Vec<sock_filter>);

impl Filter {
    /// With `every_open`, plain opens stop too, so that the tracer can see and refuse them.
    pub fn new(every_open: bool) -> Self {
        let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
        let skip_unless = |test, value, count| instruction(BPF_JMP | test | BPF_K, value, 0, count);
        let answer = |action| instruction(BPF_RET | BPF_K, action, 0, 0);
        let (trace, allow) = (
            answer(libc::SECCOMP_RET_TRACE),
            answer(libc::SECCOMP_RET_ALLOW),
        );

        let mut program = vec![
            load(ARCHITECTURE),
            instruction(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0),
            answer(libc::SECCOMP_RET_TRACE | FOREIGN_ARCHITECTURE),
            load(NUMBER),
            skip_unless(BPF_JGT, NEWEST_KNOWN as u32, 1),
            trace,
        ];
        let changing = libc::O_CREAT | libc::O_TRUNC | (libc::O_TMPFILE & !libc::O_DIRECTORY);
        let mut by_flag: Vec<(c_long, u32, i32)> = vec![
            (libc::SYS_mmap, 3, libc::MAP_SHARED),
            (libc::SYS_mprotect, 2, libc::PROT_WRITE),
        ];
        if !every_open {
            by_flag.extend([
                (libc::SYS_open, 1, changing),
                (libc::SYS_openat, 2, changing),
            ]);
        }
        for (number, argument, flags) in by_flag {
            let flag_test = [
                load(ARGUMENTS + 8 * argument),
                skip_unless(BPF_JSET, flags as u32, 1),
                trace,
                allow,
            ];
            program.push(skip_unless(BPF_JEQ, number as u32, flag_test.len() as u8));
            program.extend(flag_test);
        }
        for &number in WATCHED {
            program.extend([skip_unless(BPF_JEQ, number as u32, 1), trace]);
        }
        program.push(allow);
        Self(program)
    }

    /// Applies the filter to the calling thread and all that it will start.
    pub fn install(&self) -> nix::Result<()> {
        nix::sys::prctl::set_no_new_privs()?;
        let program = libc::sock_fprog {
            len: self.0.len() as u16,
            filter: self.0.as_ptr().cast_mut(),
        };
        // SAFETY: the kernel copies the program, which `self` keeps alive for the call.
        let result = unsafe {
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            )
        };
        Errno::result(result).map(drop)
    }
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    }
}
