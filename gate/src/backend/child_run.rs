//! A run of operations on real files, in a child process that can be recorded or aborted.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering};
use std::time::Duration;

use crashgate_vfs::{Call, Layer, OnStep, RealVfs, Step, Vfs, Watch};
use serde::{Deserialize, Serialize};

use super::drive::{Event, drive};
use crate::action::Retry;
use crate::bugs::Unlocked;
use crate::case::Case;
use crate::child::reply;
use crate::context::Context;
use crate::layout::{Backend, Layout, names_a_lease};
use crate::mount::{Files, Mount};

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct ChildRun<L: Layout> {
    /// Without its files and setup, whose result is in `root` already.
    case: Case<L>,
    root: PathBuf,
    numbers: Vec<usize>,
    pub retry: Retry,
    /// Abort the process at this named step, counting from 0.
    pub abort_at: Option<usize>,
    /// Race for the kernel lock alone: wait for no lock, see nobody's lease, and on coming to take one,
    /// say so and stop until standard input ends.
    pub contends: bool,
}

/// What the child says as it goes. Dying before `Finished` is never taken for success.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Event(Event),
    /// It has got past the kernel lock.
    Holding,
    Finished,
}

impl Reply {
    pub(crate) fn mark(&self) -> Option<&crash_replay::Mark> {
        match self {
            Reply::Event(Event::Mark(mark)) => Some(mark),
            _ => None,
        }
    }
}

impl<L: Layout> ChildRun<L> {
    pub(crate) fn new(case: &Case<L>, mount: &Mount, numbers: &[usize]) -> Self {
        ChildRun {
            case: Case::new(case.layout.clone(), Files::new(), case.ops.clone()),
            root: mount.root(),
            numbers: numbers.into(),
            retry: Retry::Never,
            abort_at: None,
            contends: false,
        }
    }

    /// The child's side.
    pub(crate) fn serve(self, context: &Context) -> io::Result<()> {
        let abort_at = self.abort_at;
        let steps_seen = AtomicUsize::new(0);
        let arm_the_abort = OnStep(move |step: Step| {
            let position = steps_seen.fetch_add(1, Ordering::Relaxed);
            abort_at == Some(position)
                && fail::cfg_callback(step.to_string(), || std::process::abort()).is_ok()
        });
        let mut vfs = arm_the_abort.over(Arc::new(RealVfs));
        if L::BACKEND == Backend::Simulated {
            vfs = SkipSleep::default().over(vfs);
        }
        if self.contends {
            let private_leases = Unlocked {
                skips_kernel_lock: false,
                lease_suffix: L::LEASE_SUFFIX,
            };
            vfs = private_leases.over(stop_at_the_lease::<L>().over(vfs));
        }
        let mut env = context.env_on_real_files(vfs, &self.root);
        env.patience = self.contends.then_some(Duration::ZERO);
        let mut store = self.case.layout.open(&env);
        drive(
            &self.case,
            &env,
            &mut store,
            &self.numbers,
            self.retry,
            |event| {
                reply(&Reply::Event(event)).expect("the parent reads until we end");
            },
        );
        drop(store);
        reply(&Reply::Finished)
    }
}

fn stop_at_the_lease<L: Layout>() -> impl Layer {
    let has_stopped = AtomicBool::new(false);
    Watch(move |call: Call, path: &Path| {
        let takes_a_lease = call == Call::Create && names_a_lease::<L>(&path.to_string_lossy());
        if takes_a_lease && !has_stopped.swap(true, Ordering::Relaxed) {
            reply(&Reply::Holding).expect("the parent reads until we end");
            _ = io::stdin().read(&mut [0]);
        }
    })
}

/// Moves the clock on in place of sleeping. A process that is alone waits only for a lease to go stale.
#[derive(Default)]
struct SkipSleep {
    skipped_ms: AtomicI64,
}

impl Layer for SkipSleep {
    fn now_ms(&self, below: &dyn Vfs) -> i64 {
        below.now_ms() + self.skipped_ms.load(Ordering::Relaxed)
    }

    fn sleep(&self, _: &dyn Vfs, _: Duration) {
        self.skipped_ms
            .fetch_add(crate::sim::SLEEP_MS, Ordering::Relaxed);
    }
}
