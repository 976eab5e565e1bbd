//! Naming the syncs of a store that names none itself, so that each can be dropped as a planted bug.
//!
//! A sync is named by what can be seen of it: the kind of operation that made it, the call and the
//! file, as in `Put:fsync:log`. The second such sync of one operation is `Put:fsync:log:2`. A sync
//! changes nothing that a running store can see, so taking it out of the trace is the same as taking it
//! out of the code.

use crash_replay::{Mark, OpKind, Trace};
use foldhash::HashMap;
use itertools::Itertools;

use crate::case::Case;
use crate::layout::Layout;
use crate::mount::STORE;

/// The syncs of one process, each with its index in the trace.
pub(crate) fn named<L: Layout>(case: &Case<L>, trace: &Trace) -> Vec<(usize, String)> {
    let descriptions = trace.describe();
    let mut syncs = Vec::new();
    let mut operation = String::from("open");
    let mut made_before: HashMap<String, usize> = HashMap::default();
    for (index, op) in trace.ops.iter().enumerate() {
        match op.kind {
            OpKind::Mark(Mark::Began(number)) => {
                operation = kind_of(&case.op(number).to_string());
                made_before.clear();
            }
            OpKind::Mark(_) => {
                operation = "close".into();
                made_before.clear();
            }
            OpKind::Sync { .. } | OpKind::SyncAll => {
                let name = format!("{operation}:{}", call_and_file(&descriptions[index]));
                let count = made_before.entry(name.clone()).or_default();
                *count += 1;
                syncs.push(match *count {
                    1 => (index, name),
                    count => (index, format!("{name}:{count}")),
                });
            }
            _ => {}
        }
    }
    syncs
}

/// `Put` for `Put { key: 1 }`, and `apply` for an operation that starts with no name.
pub(crate) fn kind_of(operation: &str) -> String {
    let name: String = operation
        .chars()
        .take_while(|c| c.is_alphabetic() || *c == '_')
        .collect();
    if name.is_empty() {
        "apply".into()
    } else {
        name
    }
}

/// `fsync:journals/*.log` for `#7 fsync store/journals/12.log`.
pub(crate) fn call_and_file(description: &str) -> String {
    let without_range = description.split(',').next().unwrap_or_default();
    let mut words = without_range.split(' ').skip(1);
    let call = words.next().unwrap_or_default();
    let path = words.next().unwrap_or_default();
    let path = match path.strip_prefix(STORE) {
        Some("") => ".",
        Some(inside) => inside.trim_start_matches('/'),
        None => path,
    };
    format!("{call}:{}", path.split('/').map(without_counters).join("/"))
}

/// A part of a name that holds a number, or that `tempfile` drew, is another in the next run.
fn without_counters(name: &str) -> String {
    if name.starts_with(".tmp") {
        return ".tmp*".into();
    }
    let is_counter = |part: &str| part.contains(|c: char| c.is_ascii_digit());
    name.split('.')
        .map(|part| if is_counter(part) { "*" } else { part })
        .join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_the_same_in_every_run() {
        let names = [
            "#7 fsync store/journals/12.log",
            "#2 fdatasync store/.tmpAbCdEf",
            "#3 fsync store",
            "#4 fdatasync store/map, bytes 0 to 4096",
        ];
        let expected = [
            "fsync:journals/*.log",
            "fdatasync:.tmp*",
            "fsync:.",
            "fdatasync:map",
        ];
        assert_eq!(names.map(call_and_file), expected);
        assert_eq!(["Put { key: 1 }", "17"].map(kind_of), ["Put", "apply"]);
    }
}
