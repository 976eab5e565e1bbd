//! A task that is stopped at the start of a call, and the ways in which we can change that call.
//!
//! Changes reach the task only with [`StoppedCall::commit`]. Programs rely on a call leaving its
//! argument registers alone, so whoever commits a change puts them back when the call returns.

use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;

use super::arch::{RED_ZONE_BYTES, Registers};
use super::arguments::Arguments;
use super::call::{PathArgument, PathForm, WriteRequest};
use super::filter::Filter;
use super::shadow::Shadow;
use super::tracee::Tracee;

pub struct StoppedCall {
    pub tracee: Tracee,
    /// The registers as the task set them.
    pub original: Registers,
    edited: Registers,
    /// The lowest address of the task's stack that is in use, by it or by us.
    stack_in_use: u64,
    is_answered: bool,
}

impl StoppedCall {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        let original = Registers::read(tracee.0)?;
        Ok(Self {
            tracee,
            original,
            edited: original,
            stack_in_use: original.stack_pointer().wrapping_sub(RED_ZONE_BYTES),
            is_answered: false,
        })
    }

    /// The arguments as the task set them. Paths are resolved through `shadow`, if there is one.
    pub fn arguments<'a>(&self, shadow: Option<&'a Shadow>) -> Arguments<'a> {
        Arguments::new(
            self.tracee,
            self.original.number(),
            self.original.arguments(),
            shadow,
        )
    }

    /// Skips the call, and has it return `result`.
    pub fn answer(&mut self, result: i64) {
        self.edited = self.original;
        self.edited.set_number(-1);
        self.edited.set_result(result);
        self.is_answered = true;
    }

    pub fn refuse(&mut self, errno: Errno) {
        self.answer(-i64::from(errno.raw_os_error()));
    }

    pub fn is_answered(&self) -> bool {
        self.is_answered
    }

    /// Applies the changes. Tells whether the registers must be put back when the call returns.
    pub fn commit(&self) -> io::Result<bool> {
        let is_edited = self.edited != self.original;
        if is_edited {
            self.edited.write(self.tracee.0)?;
        }
        Ok(is_edited && !self.is_answered)
    }

    /// Puts bytes on the unused part of the task's stack, and gives their address.
    fn place(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.stack_in_use = self.stack_in_use.wrapping_sub(bytes.len() as u64) & !7;
        self.tracee.store(self.stack_in_use, bytes)?;
        Ok(self.stack_in_use)
    }

    /// Makes the call use the path that `argument` leads to. Tells whether its form allows that.
    pub fn redirect(&mut self, argument: &PathArgument) -> io::Result<bool> {
        let path = argument.path.as_os_str().as_bytes();
        match argument.form {
            PathForm::Text {
                argument,
                has_slash,
            } => {
                let end: &[u8] = if has_slash { b"/\0" } else { b"\0" };
                let address = self.place(&[path, end].concat())?;
                self.edited.set_argument(argument, address);
            }
            PathForm::SocketAddress => {
                let family = (libc::AF_UNIX as libc::sa_family_t).to_ne_bytes();
                let bytes = [&family, path, b"\0"].concat();
                if bytes.len() > size_of::<libc::sockaddr_un>() {
                    return Ok(false);
                }
                let address = self.place(&bytes)?;
                self.edited.set_argument(1, address);
                self.edited.set_argument(2, bytes.len() as u64);
            }
            PathForm::Restricted => return Ok(false),
        }
        Ok(true)
    }

    /// Makes the task apply `filter` to itself, in place of its call.
    pub fn install_instead(&mut self, filter: &Filter) -> io::Result<()> {
        let instructions = self.place(&filter.bytes())?;
        // A `sock_fprog`, whose first member is padded to a word.
        let program = [filter.instructions() as u64, instructions].map(u64::to_le_bytes);
        let program = self.place(program.as_flattened())?;
        self.edited.set_number(libc::SYS_seccomp);
        let arguments = [libc::SECCOMP_SET_MODE_FILTER.into(), 0, program];
        for (index, value) in arguments.into_iter().enumerate() {
            self.edited.set_argument(index, value);
        }
        Ok(())
    }

    /// Makes a write take about half of its bytes. Its offset and flags stay as they are.
    pub fn shorten(&mut self, request: &WriteRequest) -> io::Result<()> {
        let Some(first) = request.buffers.iter().find(|buffer| buffer.len > 0) else {
            return Ok(());
        };
        let count = first.len.min(request.len() / 2);
        if request.is_vectored {
            let buffer = [first.base.to_ne_bytes(), count.to_ne_bytes()];
            let list = self.place(buffer.as_flattened())?;
            self.edited.set_argument(1, list);
            self.edited.set_argument(2, 1);
        } else {
            self.edited.set_argument(2, count as u64);
        }
        Ok(())
    }

    /// Makes a write at `offset` leave the descriptor's own offset alone, as one that fails does.
    pub fn keep_cursor(&mut self, request: &WriteRequest, offset: u64) {
        if request.buffers.is_empty() {
            return;
        }
        self.edited.set_number(if request.is_vectored {
            libc::SYS_pwritev2
        } else {
            libc::SYS_pwrite64
        });
        self.edited.set_argument(3, offset);
        self.edited.set_argument(4, 0);
        self.edited.set_argument(5, request.flags as u64);
    }

    /// Turns a call on a descriptor into `ftruncate` of that descriptor.
    pub fn truncate_instead(&mut self, len: u64) {
        self.edited.set_number(libc::SYS_ftruncate);
        self.edited.set_argument(1, len);
    }
}
