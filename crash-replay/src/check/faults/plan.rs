//! Which faults are tried, and in what order: each shape of call first, and then a sample of the others.

use foldhash::HashMap;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::site::{Patterns, Site, site_of};
use crate::{CallClass, Fault, FaultKind, Faults, Mark, OpKind, Recording};

/// At most one part in this many of a sample goes to signals, while other faults are left.
const SIGNAL_SHARE: usize = 5;

/// How long a fault goes on. The shorter makes the better finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Span {
    Once,
    /// It strikes twice, and then clears.
    Twice,
    /// It clears when the program next prints, as it does to report a commit or its failure.
    UntilOutput,
    Lasting,
}

/// One run to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Injection {
    pub span: Span,
    pub call: usize,
    pub kind: FaultKind,
}

impl Injection {
    pub fn fault(self) -> Fault {
        Fault {
            kind: self.kind,
            call: self.call,
            lasting: self.span != Span::Once,
        }
    }

    pub fn faults(self) -> Faults {
        match self.span {
            Span::Once | Span::Lasting => Faults::Inject(self.fault()),
            Span::Twice => Faults::InjectTwice(self.fault()),
            Span::UntilOutput => Faults::InjectUntilOutput(self.fault()),
        }
    }
}

pub(super) struct Plan {
    /// Every fault at every call. Any beginning of those after the required ones is a fair sample.
    pub injections: Vec<Injection>,
    /// How many are required.
    pub required: usize,
}

impl Plan {
    pub fn new(recording: &Recording, seed: u64, sample: usize) -> Self {
        let is_output = |op: &crate::Op| matches!(op.kind, OpKind::Mark(Mark::Output(_)));
        let last_output = recording.trace.ops.iter().rposition(is_output);
        let at_call = |call: usize| {
            let fallible = &recording.calls[call];
            let prints_later = last_output.is_some_and(|output| output >= fallible.point);
            fallible.faults.iter().flat_map(move |&kind| {
                let spans = spans(kind, fallible.class, prints_later);
                spans.map(move |span| Injection { span, call, kind })
            })
        };

        let mut injections = Vec::new();
        let mut others = Vec::new();
        for calls in calls_by_shape(recording) {
            for (position, &call) in calls.iter().enumerate() {
                match position == 0 || position + 1 == calls.len() {
                    true => injections.extend(at_call(call)),
                    false => others.extend(at_call(call)),
                }
            }
        }
        others.shuffle(&mut ChaCha8Rng::seed_from_u64(seed));
        // Signals strike at every call, and would crowd the errors out of a sample.
        let mut signals = 0;
        others.sort_by_cached_key(|it| {
            signals += usize::from(it.kind.is_signal());
            it.kind.is_signal() && signals > sample / SIGNAL_SHARE
        });
        let required = injections.len();
        injections.extend(others);
        Self {
            injections,
            required,
        }
    }
}

fn spans(kind: FaultKind, class: CallClass, prints_later: bool) -> impl Iterator<Item = Span> {
    // A full disk gets room again, and a device comes back. It is at its writes that a program carries on after that.
    let is_of_data = matches!(
        class,
        CallClass::Write | CallClass::SyncedWrite | CallClass::Sync
    );
    let can_clear = is_of_data
        && matches!(
            kind,
            FaultKind::NoSpace | FaultKind::ShortWrite | FaultKind::FailedSync
        );
    let spans = [
        (Span::Once, true),
        (Span::Twice, can_clear),
        (Span::UntilOutput, can_clear && prints_later),
        (Span::Lasting, !kind.is_signal()),
    ];
    spans.into_iter().filter(|it| it.1).map(|it| it.0)
}

/// The calls that can fail, grouped by what they do, to which file, and after which operation. The rarest come first.
fn calls_by_shape(recording: &Recording) -> Vec<Vec<usize>> {
    let patterns = Patterns::of(&recording.trace);
    let sites = recording.trace.sites();
    let mut by_shape: HashMap<Site, Vec<usize>> = HashMap::default();
    for (position, call) in recording.calls.iter().enumerate() {
        let before = call.point.checked_sub(1).and_then(|op| sites.get(op));
        let own = (
            call.verb,
            call.class,
            patterns.of_path(&call.path),
            &call.faults,
        );
        let shape = site_of((own, before, sites.get(call.point)));
        by_shape.entry(shape).or_default().push(position);
    }
    let mut groups: Vec<Vec<usize>> = by_shape.into_values().collect();
    groups.sort_by_key(|calls| (calls.len(), calls[0]));
    groups
}
