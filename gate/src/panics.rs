//! Calling a store that may panic.
//!
//! A panic is caught at the call, where the steps that led to it are still known. It is always a
//! violation, even where an error would have been in order.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::report::Property;
use crate::violation::Stop;

thread_local! {
    static LAST_LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

/// How a call into the store went wrong.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum CallFailure {
    Error(String),
    Panic(String),
}

impl CallFailure {
    pub(crate) fn is_panic(&self) -> bool {
        matches!(self, CallFailure::Panic(_))
    }

    /// The violation, if the call `what` had to succeed for `property` to hold.
    pub(crate) fn breaks(&self, property: Property, what: impl std::fmt::Display) -> Stop {
        let stop = match self {
            CallFailure::Error(error) => property.broken(format!("{what} fails: {error}")),
            CallFailure::Panic(panic) => Property::Sound.broken(format!("{what}: {panic}")),
        };
        stop.with_symptom(self.message())
    }

    pub(crate) fn message(&self) -> &str {
        let (CallFailure::Error(message) | CallFailure::Panic(message)) = self;
        message
    }
}

/// Makes one call into the store. Not for use under loom, which steers its threads by panicking.
pub(crate) fn catching<T>(call: impl FnOnce() -> Result<T>) -> Result<T, CallFailure> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(error)) => Err(CallFailure::Error(error.to_string())),
        Err(panic) => Err(CallFailure::Panic(panic_message(&*panic))),
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> String {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let borrowed = panic.downcast_ref::<&str>().copied();
    let text = owned.or(borrowed).unwrap_or("no message");
    match LAST_LOCATION.take() {
        Some(location) => format!("panic at {location}: {text}"),
        None => format!("panic: {text}"),
    }
}

/// `redb-4.6.0/src/db.rs:7:1`. Where cargo keeps a dependency differs between machines, and a baseline is shared.
fn in_its_crate(location: &str) -> &str {
    let in_registry = location.split_once("/registry/src/");
    let in_crate = in_registry.and_then(|(_, rest)| rest.split_once('/'));
    in_crate.map_or(location, |(_, rest)| rest)
}

/// The panic that ended a process, among the lines that it printed, and without the backtrace that may follow it.
pub(crate) fn last_printed(lines: &[&str]) -> Option<String> {
    let panic_in = |pair: &[&str]| {
        let (_, location) = pair[0].split_once(" panicked at ")?;
        Some(format!("panic at {} {}", in_its_crate(location), pair[1]))
    };
    let panics = Vec::from_iter(lines.windows(2).filter_map(panic_in));
    match &panics[..] {
        // A destructor has failed while the first of these unwound. Only that one tells of the bug.
        [.., first, _, abort] if abort.ends_with("in a destructor during cleanup") => {
            Some(first.clone())
        }
        _ => panics.last().cloned(),
    }
}

/// From now on a panic's message says where it was raised. The hook belongs to the whole process, so
/// only our own child processes do this.
pub(crate) fn remember_locations() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        LAST_LOCATION.set(
            panic
                .location()
                .map(|it| in_its_crate(&it.to_string()).into()),
        );
        print(panic);
    }));
}

#[cfg(test)]
mod tests {
    #[test]
    fn of_a_double_panic_the_first_is_told() {
        let printed = [
            "thread 'main' panicked at src/old.rs:1:1:",
            "caught long ago",
            "thread 'main' panicked at src/pages.rs:7:9:",
            "freed twice",
            "thread 'main' panicked at src/db.rs:3:5:",
            "PoisonError",
            "thread 'main' panicked at core/src/panicking.rs:233:5:",
            "panic in a destructor during cleanup",
        ];
        let told = super::last_printed(&printed);
        assert_eq!(told.unwrap(), "panic at src/pages.rs:7:9: freed twice");
    }
}
