//! Running one action from a node, and judging how its operations failed.

use std::sync::Arc;

use crash_replay::explore::{NamedFault, Run};
use crash_replay::{FaultKind, Image, Ino, Mark, Op, OpKind, Trace};

use super::node::{Node, Use};
use crate::action::{Action, Process, Retry};
use crate::backend::{self, Failure, ProcessRun, Script, SimulatedProcess};
use crate::case::{Case, SetupStep};
use crate::context::Context;
use crate::judge::{Judge, Timeline};
use crate::layout::{Backend, Layout};
use crate::mount::{Mount, store_files};
use crate::panics::CallFailure;
use crate::report::Property;
use crate::violation::Stop;

/// What the gate keeps of a run, until it has judged where that lands.
pub(super) struct Outcome<L: Layout> {
    pub timeline: Timeline<L>,
    /// The first error that an operation or a read returned.
    pub error: Option<String>,
    /// What the process read, as its action or after it.
    pub view: Option<L::View>,
    pub notes: Vec<String>,
    /// For damage: the files that it left, and the one that it struck.
    pub damaged: Option<(Image, String)>,
}

/// What a process did, before any of it is judged.
pub(super) struct Acted<L: Layout> {
    pub run: ProcessRun,
    view: Option<Result<L::View, CallFailure>>,
    damaged: Option<(Image, String)>,
}

fn script_of(action: &Action, now_ms: i64, fault: Option<&NamedFault>) -> Script {
    let mut script = Script::new(Vec::new());
    if let Action::Write {
        numbers,
        retry,
        failed_step,
        ..
    } = action
    {
        (script.numbers, script.retry) = (numbers.clone(), *retry);
        script.failed_step = *failed_step;
    }
    script.now_ms = now_ms;
    script.fault = fault.cloned();
    script
}

pub(super) fn act<L: Layout>(
    case: &Case<L>,
    node: &Node<L>,
    action: &Action,
    fault: Option<&NamedFault>,
    lists_calls: bool,
    context: &Context,
) -> Result<Acted<L>, Stop> {
    let files = node.disk.files();
    let mut script = script_of(action, node.disk.now_ms(), fault);
    script.lists_calls = lists_calls;
    let (mut view, mut damaged) = (None, None);
    let run = match (action, action.by()) {
        (Action::Damage(place), _) => {
            damaged = inflict(case, *place, files)?;
            ProcessRun::of_nothing(files.clone(), script.now_ms)
        }
        (&Action::Command { number, spelling }, _) => {
            let command = case.command(number, spelling);
            let command = command.ok_or_else(|| Stop::unable("the case has no such command"))?;
            let (run, read) =
                backend::record_command(case, (number, &command), files, &script, context)?;
            view = read;
            run
        }
        (Action::Write { .. }, Some(Process::New)) => {
            backend::record(case, files, &script, context)?
        }
        (Action::Write { .. }, Some(Process::Foreign)) => {
            // No bug is planted in another program.
            let context = Context::new(&context.host, &context.layout);
            without_syncs::<L>(backend::record(case, files, &script, &context)?)
        }
        _ if L::BACKEND == Backend::Recorded => {
            return Err(Stop::unable(
                "only a simulated store can keep a handle open",
            ));
        }
        (_, by) => {
            let last_use = match by {
                Some(Process::Handle { number, .. }) => node.handles.get(number),
                _ => None,
            };
            let mut process = SimulatedProcess::start(case, None, context);
            for used in last_use
                .and_then(|it| it.as_deref())
                .map_or(Vec::new(), Use::all)
            {
                let script = script_of(&used.action, used.now_ms, used.fault.as_ref());
                perform(&mut process, &used.action, &used.files, &script);
            }
            let (run, read) = perform(&mut process, action, files, &script);
            // What a handle remembers may mislead only its own reads.
            view = read.or_else(|| Some(process.observe()));
            run
        }
    };
    Ok(Acted { run, view, damaged })
}

fn perform<L: Layout>(
    process: &mut SimulatedProcess<'_, L>,
    action: &Action,
    files: &Image,
    script: &Script,
) -> (ProcessRun, Option<Result<L::View, CallFailure>>) {
    process.begin(files, script);
    let view = matches!(action, Action::Read { .. }).then(|| process.observe());
    (process.finish(script), view)
}

fn without_syncs<L: Layout>(mut run: ProcessRun) -> ProcessRun {
    let ops = &mut run.trace.ops;
    // Nor does it tidy up as it closes, which would rest on those syncs.
    let last_mark = ops
        .iter()
        .rposition(|op| matches!(op.kind, OpKind::Mark(_)));
    ops.truncate(last_mark.map_or(0, |mark| mark + 1));
    // Our own code stands in for the other program, which would never have made these files.
    let of_ours = |op: &Op| match &op.kind {
        OpKind::Create {
            ino, at: Some(at), ..
        } if L::is_ours_alone(&at.name.to_string_lossy()) => Some(*ino),
        _ => None,
    };
    // The folder above the store's belongs to the user, and the report says that it is taken to be durable.
    let ours: Vec<_> = ops.iter().filter_map(of_ours).chain([Ino::ROOT]).collect();
    ops.retain(|op| !matches!(op.kind, OpKind::Sync { ino, .. } if !ours.contains(&ino)));
    run
}

fn inflict<L: Layout>(
    case: &Case<L>,
    place: usize,
    files: &Image,
) -> Result<Option<(Image, String)>, Stop> {
    let Some(SetupStep::Damage(damage)) = case.setup.get(place) else {
        return Err(Stop::unable("the case has no such damage"));
    };
    let mount = Mount::simulated(files.clone());
    let struck = damage.inflict::<L>(&mount).map_err(Stop::unable)?;
    let damaged = mount.image().map_err(Stop::unable)?;
    Ok(struck.map(|path| (damaged, format!("{path} {}", damage.edit))))
}

impl<L: Layout> Acted<L> {
    pub(super) fn error(&self) -> Option<String> {
        let of_a_write = self.run.failures.first().map(|failure| &failure.cause);
        let of_a_read = self.view.as_ref().and_then(|view| view.as_ref().err());
        of_a_write.or(of_a_read).map(|cause| cause.message().into())
    }

    /// Asserts that nothing failed but what was made to, and follows the marks of the run.
    pub(super) fn judge(
        &self,
        judge: &mut Judge<'_, L>,
        node: &Node<L>,
        action: &Action,
        fault: Option<&NamedFault>,
    ) -> Result<Timeline<L>, Stop> {
        let run = &self.run;
        let fault = fault.filter(|_| run.has_struck);
        let is_a_read = matches!(action, Action::Read { .. });
        if let Action::Write {
            retry, failed_step, ..
        } = action
        {
            let has_a_mishap = fault.is_some() || failed_step.is_some();
            judge_failures(judge.case, &run.failures, has_a_mishap, *retry)?;
            // A store may get over a failed call by itself, but a step that fails was not taken.
            if failed_step.is_some() && run.failures.is_empty() {
                return Err(Property::Sound.broken("the error was swallowed"));
            }
        }
        if let &Action::Command { number, spelling } = action {
            let command = judge.case.command(number, spelling);
            let has_a_mishap = fault.is_some() || command.is_some_and(|it| it.obstacle.is_some());
            judge_failures(judge.case, &run.failures, has_a_mishap, Retry::Never)?;
        }
        if let Some(first) = run.failures.first().filter(|_| can_tidy(fault)) {
            judge_tidiness::<L>(&run.trace, first)?;
        }
        if let Some(Err(failure)) = &self.view {
            let is_excused = is_a_read && fault.is_some() && !failure.is_panic();
            if !is_excused {
                return Err(failure.breaks(Property::Readable, "reading"));
            }
        }
        if is_a_read && !run.trace.ops.is_empty() {
            return Err(Property::Readable.broken("reading changes the files"));
        }
        judge.timeline_from(node.phase.clone(), &run.trace)
    }

    pub(super) fn into_run(self, action: &Action, timeline: Timeline<L>) -> Run<Outcome<L>> {
        let outcome = Outcome {
            timeline,
            error: self.error(),
            view: self.view.and_then(Result::ok),
            notes: self.run.notes,
            damaged: self.damaged,
        };
        // A read leaves no trace, so only its view tells one fault from another.
        let is_remembered = outcome.view.is_some()
            || matches!(
                action.by(),
                Some(Process::Handle {
                    stays_open: true,
                    ..
                })
            );
        Run {
            trace: Arc::new(self.run.trace),
            calls: self.run.calls,
            has_struck: self.run.has_struck,
            now_ms: self.run.now_ms,
            is_remembered,
            outcome,
        }
    }
}

fn judge_failures<L: Layout>(
    case: &Case<L>,
    failures: &[Failure],
    has_a_mishap: bool,
    retry: Retry,
) -> Result<(), Stop> {
    let excused = if has_a_mishap {
        retry.failures_max().max(1)
    } else {
        0
    };
    let panic = failures.iter().find(|failure| failure.cause.is_panic());
    let Some(fatal) = panic.or(failures.get(excused)) else {
        return Ok(());
    };
    let op = case.op(fatal.number);
    let what = if has_a_mishap && panic.is_none() {
        format!("once the fault is gone, {op} still")
    } else {
        op.to_string()
    };
    Err(fatal.cause.breaks(Property::Convergent, what))
}

/// No store can remove its temporary files while removals fail.
fn can_tidy(fault: Option<&NamedFault>) -> bool {
    fault.is_none_or(|fault| {
        let is_a_removal = ["unlink", "rmdir", "remove"].contains(&fault.verb.as_str());
        fault.numbered.kind != FaultKind::Io || !(fault.numbered.lasting || is_a_removal)
    })
}

/// Asserts that the operation which `failed` first had left no temporary file when it returned.
fn judge_tidiness<L: Layout>(trace: &Trace, failed: &Failure) -> Result<(), Stop> {
    let Some(suffix) = L::TEMPORARY_SUFFIX else {
        return Ok(());
    };
    let beginning = OpKind::Mark(Mark::Began(failed.number));
    let mark = trace.ops.iter().position(|op| op.kind == beginning);
    let first_call = mark.expect("an operation that failed had begun") + 1;
    let later = trace.ops[first_call..].iter();
    let calls = later.take_while(|op| !matches!(op.kind, OpKind::Mark(_)));
    let makes_one = |kind: &OpKind| matches!(kind, OpKind::Create { at: Some(at), .. } if at.name.to_string_lossy().ends_with(suffix));
    if !calls.clone().any(|op| makes_one(&op.kind)) {
        return Ok(());
    }
    let files = trace.image_at(first_call + calls.count())?;
    let temporary_files = |image| store_files(image, |path| path.ends_with(suffix));
    let old = temporary_files(&trace.start);
    let mut left = temporary_files(&files).into_keys();
    match left.find(|path| !old.contains_key(path)) {
        Some(path) => {
            let stop = Property::Sound.broken(format!("{path} is left behind"));
            Err(stop.in_state(Some(files)))
        }
        None => Ok(()),
    }
}
