//! Playing a script under a tracer: start the server, wait until it is ready, run the commands, kill it.

use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use super::tasks::{JobId, Role};
use super::tracer::Tracer;
use crate::script::{Script, Server};
use crate::{NoVerdict, Output, Program, Run, ServerFailure};

/// The pause between two probes starts here, and grows by half each time.
const PROBE_PAUSE_MIN: Duration = Duration::from_millis(4);
const PROBE_PAUSE_MAX: Duration = Duration::from_millis(200);
/// A server may listen for its peers before it does for clients. One that does not use our port is
/// ready once it has opened no further socket for this long.
const LISTENING_GRACE: Duration = Duration::from_millis(100);

/// `port` is what `$CRASHGATE_PORT` is.
pub fn play(tracer: &mut Tracer, script: &Script, port: Option<u16>) -> Result<Run, NoVerdict> {
    let started = Instant::now();
    let mut run = Run::default();
    match &script.server {
        None if tracer.starts_all_at_once() => {
            run.outputs = run_together(tracer, &script.commands)?
        }
        None => run.outputs = run_commands(tracer, &script.commands)?,
        Some(server) => {
            let job = tracer.start(&server.program, Role::Server)?;
            let mut startup = Startup {
                job,
                started,
                time_limit: server.program.time_limit(),
                last_probe: None,
            };
            let is_ready = match &server.ready {
                Some(probe) => startup.probe_until_ready(tracer, probe)?,
                None => startup.wait_until_listening(tracer, server, port)?,
            };
            if is_ready {
                run.outputs = run_commands(tracer, &script.commands)?;
            }
            run.server_failure = startup.kill(tracer, is_ready)?;
        }
    }
    run.elapsed = started.elapsed();
    Ok(run)
}

fn run_commands(tracer: &mut Tracer, commands: &[Program]) -> Result<Vec<Output>, NoVerdict> {
    let mut outputs = Vec::new();
    for command in commands {
        let job = tracer.start(command, Role::Command)?;
        tracer.run_until(|tracer| tracer.is_over(job))?;
        let output = tracer.finish(job)?;
        let was_stopped = output.exit.is_at_limit();
        outputs.push(output);
        if was_stopped {
            break;
        }
    }
    Ok(outputs)
}

fn run_together(tracer: &mut Tracer, commands: &[Program]) -> Result<Vec<Output>, NoVerdict> {
    let started = commands.iter().map(|it| tracer.start(it, Role::Command));
    let jobs: Vec<JobId> = started.collect::<Result<_, _>>()?;
    tracer.run_until(|tracer| jobs.iter().all(|job| tracer.is_over(*job)))?;
    jobs.into_iter().map(|job| tracer.finish(job)).collect()
}

/// A server that has been started.
struct Startup {
    job: JobId,
    started: Instant,
    time_limit: Duration,
    last_probe: Option<Output>,
}

impl Startup {
    fn has_failed(&self, tracer: &Tracer) -> bool {
        tracer.is_over(self.job) || self.started.elapsed() >= self.time_limit
    }

    fn probe_until_ready(
        &mut self,
        tracer: &mut Tracer,
        probe: &Program,
    ) -> Result<bool, NoVerdict> {
        let mut pause = PROBE_PAUSE_MIN;
        loop {
            // A probe is likeliest to succeed just after the server has opened a socket.
            let sockets = tracer.observer.listening.len();
            let due = Instant::now() + pause;
            tracer.run_until(|tracer| {
                let has_opened_one = tracer.observer.listening.len() > sockets;
                has_opened_one || Instant::now() >= due || self.has_failed(tracer)
            })?;
            if self.has_failed(tracer) {
                return Ok(false);
            }
            let job = tracer.start(probe, Role::Probe)?;
            tracer.run_until(|tracer| tracer.is_over(job) || self.has_failed(tracer))?;
            let has_answered = tracer.is_over(job);
            let output = tracer.finish(job)?;
            if output.exit.success() {
                return Ok(true);
            }
            if has_answered {
                self.last_probe = Some(output);
            }
            pause = PROBE_PAUSE_MAX.min(pause + pause / 2);
        }
    }

    /// The kernel accepts connections from the moment of the `listen` call, so we need not make one.
    fn wait_until_listening(
        &self,
        tracer: &mut Tracer,
        server: &Server,
        port: Option<u16>,
    ) -> Result<bool, NoVerdict> {
        let needs_our_port = server.program.arguments.iter().any(|argument| {
            const NAME: &[u8] = b"CRASHGATE_PORT";
            argument
                .as_bytes()
                .windows(NAME.len())
                .any(|part| part == NAME)
        });
        let mut sockets = 0;
        let mut last_opened = Instant::now();
        let mut is_ready = false;
        tracer.run_until(|tracer| {
            let listening = &tracer.observer.listening;
            if listening.len() > sockets {
                sockets = listening.len();
                last_opened = Instant::now();
            }
            let has_settled = sockets > 0 && last_opened.elapsed() >= LISTENING_GRACE;
            is_ready = listening.contains(&port) || (has_settled && !needs_our_port);
            is_ready || self.has_failed(tracer)
        })?;
        Ok(is_ready)
    }

    /// Kills the server, and says what had gone wrong with it before that.
    fn kill(
        self,
        tracer: &mut Tracer,
        was_ready: bool,
    ) -> Result<Option<ServerFailure>, NoVerdict> {
        let has_exited = tracer.is_over(self.job) || tracer.is_ending(self.job);
        let mut output = tracer.finish(self.job)?;
        if has_exited {
            // A client may ask a server to shut down.
            let is_failure = !was_ready || !output.exit.success();
            return Ok(is_failure.then_some(ServerFailure::Exited(output)));
        }
        if was_ready {
            return Ok(None);
        }
        output.exit = crate::Exit::TimedOut;
        if let Some(probe) = self.last_probe {
            output
                .stderr
                .extend(format!("\n--ready {}: ", probe.exit).bytes());
            output.stderr.extend([probe.stdout, probe.stderr].concat());
        }
        Ok(Some(ServerFailure::NeverReady(output)))
    }
}
