//! A run of operations on real files, in a child process that can be recorded or aborted.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crashgate_vfs::{Layer, OnStep, RealVfs, Step};
use serde::{Deserialize, Serialize};

use super::drive::{Event, Retry, drive};
use crate::case::Case;
use crate::child::reply;
use crate::context::Context;
use crate::layout::Layout;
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
}

/// What the child says as it goes. Dying before `Finished` is never taken for success.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Event(Event),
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
        let env = context.env_on_real_files(arm_the_abort.over(Arc::new(RealVfs)), &self.root);
        drive(&self.case, &env, &self.numbers, self.retry, |event| {
            reply(&Reply::Event(event)).expect("the parent reads until we end");
        });
        reply(&Reply::Finished)
    }
}
