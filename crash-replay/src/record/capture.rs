//! Collecting what a command prints, up to a limit, while watching the clock.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::pipe2;
use rustix::buffer::spare_capacity;

use crate::program::OUTPUT_BYTES_MAX;
use crate::{Exit, Output, Program};

/// How long a timeout or an interruption may go unnoticed.
const POLL_MS: i32 = 50;

/// A command's stdout and stderr. Room is reserved ahead, untouched, so that collecting never allocates.
pub struct Capture {
    streams: [(OwnedFd, Vec<u8>); 2],
    started: Instant,
}

impl Capture {
    /// Also gives the two ends that the command writes to.
    pub fn new() -> io::Result<(Self, [OwnedFd; 2])> {
        let stream = || {
            let (pipe, end) = pipe2(OFlag::O_CLOEXEC)?;
            fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            io::Result::Ok(((pipe, Vec::with_capacity(OUTPUT_BYTES_MAX)), end))
        };
        let ((stdout, stdout_end), (stderr, stderr_end)) = (stream()?, stream()?);
        Ok((
            Self {
                streams: [stdout, stderr],
                started: Instant::now(),
            },
            [stdout_end, stderr_end],
        ))
    }

    /// Collects until `done` is readable (`None`), or until the command has to be stopped.
    pub fn until(
        &mut self,
        done: BorrowedFd,
        program: &Program,
        abandoned: impl Fn() -> bool,
    ) -> Option<Exit> {
        loop {
            let mut ready =
                [done, self.streams[0].0.as_fd(), self.streams[1].0.as_fd()].map(|fd| {
                    libc::pollfd {
                        fd: fd.as_raw_fd(),
                        events: libc::POLLIN,
                        revents: 0,
                    }
                });
            // SAFETY: the pointer and the count describe the array above. A failure leaves it as it was.
            unsafe { libc::poll(ready.as_mut_ptr(), ready.len() as _, POLL_MS) };
            for ((pipe, bytes), _) in self
                .streams
                .iter_mut()
                .zip(&ready[1..])
                .filter(|(_, it)| it.revents != 0)
            {
                drain(pipe, bytes);
            }
            if ready[0].revents != 0 {
                return None;
            } else if self.is_full() {
                return Some(Exit::Flooded);
            } else if self.started.elapsed() >= program.time_limit()
                || program.is_cancelled()
                || abandoned()
            {
                return Some(Exit::TimedOut);
            }
        }
    }

    fn is_full(&self) -> bool {
        self.streams
            .iter()
            .any(|(_, bytes)| bytes.len() >= OUTPUT_BYTES_MAX)
    }

    /// To be called when every writer is gone.
    pub fn finish(mut self, exit: Exit) -> Output {
        self.streams
            .iter_mut()
            .for_each(|(pipe, bytes)| drain(pipe, bytes));
        let exit = if self.is_full() { Exit::Flooded } else { exit };
        let [stdout, stderr] = self.streams.map(|(_, bytes)| bytes.as_slice().to_vec());
        Output {
            exit,
            stdout,
            stderr,
        }
    }
}

fn drain(pipe: &OwnedFd, bytes: &mut Vec<u8>) {
    while bytes.len() < OUTPUT_BYTES_MAX
        && rustix::io::read(pipe, spare_capacity(bytes)).is_ok_and(|count| count > 0)
    {}
}
