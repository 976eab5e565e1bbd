//! Shows stopped tasks to [`Callers`], which finds the line behind each call.

use std::io;

use super::arch::Registers;
use super::call::{Action, Call, Target};
use super::stopped::StoppedCall;
use super::tracee::Tracee;
use crate::Caller;
pub(crate) use crate::origin::Callers;
use crate::origin::{Operand, Task};

/// The task is stopped before the first instruction of a program.
pub fn started(callers: &mut Callers, tracee: Tracee) -> io::Result<()> {
    let mut registers = Registers::read(tracee.0)?;
    if let Some(stack) = callers.started(Task(tracee.0), registers.stack_pointer()) {
        registers.set_stack_pointer(stack);
        registers.write(tracee.0)?;
    }
    Ok(())
}

/// The task has ended, or has left its program for another.
pub fn ended(callers: &mut Callers, tracee: Tracee) {
    callers.forget(Task(tracee.0));
}

/// Whether the call is one that only Node's hook causes, and that no recording may show. An announcement is answered.
pub fn is_of_hook(callers: &mut Callers, stopped: &mut StoppedCall, call: &Call) -> bool {
    let task = Task(stopped.tracee.0);
    match (&call.action, &call.files[..]) {
        (Action::Write(request), [Target::Descriptor(descriptor)]) => {
            let [buffer] = &request.buffers[..] else {
                return false;
            };
            let is_heard = callers.hear(task, *descriptor, buffer.base as u64, buffer.len as u64);
            if is_heard {
                stopped.answer(buffer.len as i64);
            }
            is_heard
        }
        (action, [Target::Path(argument)]) => {
            !action.is_change() && callers.is_for_hook(task, &argument.path)
        }
        _ => false,
    }
}

pub fn caller(callers: &mut Callers, stopped: &StoppedCall, call: &Call) -> Caller {
    let operand = call.files.first().map(|file| match file {
        Target::Descriptor(descriptor) => Operand::Descriptor(*descriptor),
        Target::Path(argument) => Operand::Path(&argument.path),
    });
    let position = stopped.original.position(stopped.tracee.0);
    callers.caller(
        Task(stopped.tracee.0),
        position,
        call.action.verb(),
        operand,
    )
}
