//! Vetting the network calls of commands that run with no tracer.
//!
//! A seccomp filter suspends only those few calls, and the kernel asks us about each. So a command that makes none
//! runs at full speed.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags};

use super::arguments::Arguments;
use super::capture::wait_for_input;
use super::filter::Filter;
use super::network::Network;
use super::syscalls::decode;
use super::tracee::Tracee;

/// Where the kernel asks about the calls of the processes under one filter.
pub struct Listener(OwnedFd);

/// Runs `work` on a thread of its own, and vets the calls of all that it starts. `None` if the host forbids that.
pub fn vetted<T: Send>(
    network: &mut Network,
    work: impl FnOnce() -> T + Send,
) -> io::Result<Option<T>> {
    let (ended, ending) = io::pipe()?;
    let (send_listener, listeners) = mpsc::channel();
    let result = std::thread::scope(|scope| {
        let worker = scope.spawn(move || {
            send_listener.send(Listener::install().ok()?).ok()?;
            let result = work();
            // Children of other threads may hold the pipe open for a moment, so to close it is not enough.
            let _ = (&ending).write(b".");
            Some(result)
        });
        if let Ok(listener) = listeners.recv() {
            loop {
                let mut watched = [listener.pollable(), PollFd::new(&ended, PollFlags::IN)];
                wait_for_input(&mut watched, Duration::from_secs(1));
                listener.answer_if_asked(&watched[0], network);
                if !watched[1].revents().is_empty() {
                    break;
                }
            }
        }
        worker.join()
    });
    Ok(result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

impl Listener {
    /// Filters the calling thread for good, and all that it will start. It fails under another such filter.
    pub fn install() -> io::Result<Self> {
        Ok(Self(Filter::for_listener().install_with_listener()?))
    }

    pub fn pollable(&self) -> PollFd<'_> {
        PollFd::new(&self.0, PollFlags::IN)
    }

    /// `polled` is its [`pollable`](Self::pollable), after a poll.
    pub fn answer_if_asked(&self, polled: &PollFd, network: &mut Network) {
        if polled.revents().contains(PollFlags::IN) {
            // This fails only if the task was killed or interrupted meanwhile.
            let _ = self.answer(network);
        }
    }

    fn answer(&self, network: &mut Network) -> nix::Result<()> {
        let listener = self.0.as_raw_fd();
        // SAFETY: all zeros is a valid question, and is what the kernel asks for.
        let mut question: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: this request fills in one `seccomp_notif`.
        Errno::result(unsafe {
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut question)
        })?;

        let tracee = Tracee(Pid::from_raw(question.pid as i32));
        let arguments = Arguments::new(tracee, question.data.nr.into(), question.data.args, None);
        // If the call cannot be read, the kernel refuses it, or the process has shut us out. Its namespace still holds.
        let call = decode(&arguments).ok();
        let refusal = call.and_then(|call| network.vet(tracee, &call, None));
        let answer = libc::seccomp_notif_resp {
            id: question.id,
            val: 0,
            error: refusal.map_or(0, |errno| -errno.raw_os_error()),
            flags: refusal.map_or(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, |_| 0),
        };
        // SAFETY: this request reads one `seccomp_notif_resp`.
        Errno::result(unsafe {
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
        })
        .map(drop)
    }
}
