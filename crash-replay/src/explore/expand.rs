//! Every move that one action gives from one node. This is the only place where failures are enumerated.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::disk::Player;
use super::tears::Tear;
use super::{
    Crashed, Cuts, Disk, Ending, Failures, Key, Landing, Move, NamedFault, Offer, Role, Run,
    Stopped, System,
};
use crate::{Coverage, Fault, Image, InvalidTrace, Op, OpKind, PAGE_BYTES, Tears, Trace};

/// Searches the moves of a [`System`].
pub struct Explorer<S: System> {
    /// What is explored.
    pub system: S,
    /// What the strategies have done so far.
    pub progress: Progress,
    /// For an action that makes so many calls at nodes with one [run key](System::run_key): one fault for each
    /// effect that its faults can have.
    distinct_faults: HashMap<(Key, S::Action, usize), Vec<Fault>>,
}

/// How much an explorer has done.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// Moves that were made and judged.
    pub transitions: u64,
    /// The length up to which a breadth-first search has tried every path.
    pub depth: usize,
    /// Whether that search ended because no move led to a new node.
    pub is_closed: bool,
    /// Whether any failure was left out that an offer allowed.
    pub is_sampled: bool,
}

/// A node, and the move that leads to it.
pub(super) struct Successor<S: System> {
    pub step: Move<S::Action>,
    pub node: S::Node,
    pub key: Key,
}

pub(super) type Found<S> = Stopped<<S as System>::Stop, <S as System>::Action>;

/// The moves of one action from one node.
struct Expansion<'a, S: System> {
    node: &'a S::Node,
    offer: &'a Offer<S::Action>,
    /// If given, no other move is made.
    only: Option<&'a Move<S::Action>>,
    successors: Vec<Successor<S>>,
}

impl<S: System> Explorer<S> {
    /// An explorer that has done nothing yet.
    pub fn new(system: S) -> Self {
        Explorer {
            system,
            progress: Progress::default(),
            distinct_faults: HashMap::default(),
        }
    }

    /// Makes and judges each move of an offer, or `only` that one. Those with fewer failures come first.
    pub(super) fn expand(
        &mut self,
        node: &S::Node,
        offer: &Offer<S::Action>,
        only: Option<&Move<S::Action>>,
    ) -> Result<Vec<Successor<S>>, Found<S>> {
        let mut expansion = Expansion {
            node,
            offer,
            only,
            successors: Vec::new(),
        };
        let plain = self.record(&expansion, None)?;
        if only.is_none_or(|only| only.fault.is_none()) {
            self.land_everywhere(&mut expansion, None, &plain, 0)?;
        }
        if offer.failures.has_faults() {
            self.inject_faults(&mut expansion, &plain)?;
        }
        Ok(expansion.successors)
    }

    fn record(
        &mut self,
        expansion: &Expansion<'_, S>,
        fault: Option<&NamedFault>,
    ) -> Result<Run<S::Outcome>, Found<S>> {
        let Expansion { node, offer, .. } = expansion;
        let lists_calls = fault.is_none() && offer.failures.has_faults();
        let run = self.system.record(node, &offer.action, fault, lists_calls);
        run.map_err(|stop| Stopped {
            stop,
            path: vec![expansion.step(fault, Ending::Completed)],
        })
    }

    fn passes_over(&mut self, stop: &S::Stop) -> bool {
        let is_passed_over = self.system.passes_over(stop);
        self.progress.is_sampled |= is_passed_over;
        is_passed_over
    }

    fn inject_faults(
        &mut self,
        expansion: &mut Expansion<'_, S>,
        plain: &Run<S::Outcome>,
    ) -> Result<(), Found<S>> {
        let Offer { action, failures } = expansion.offer;
        let run_key = self.system.run_key(expansion.node);
        let kind_of_run = run_key
            .filter(|_| expansion.only.is_none())
            .map(|key| (key, action.clone(), plain.calls.len()));
        let known = (kind_of_run.as_ref()).and_then(|kind| self.distinct_faults.get(kind));
        let faults = match known {
            Some(distinct) => distinct.clone(),
            None => failures.faults_among(&plain.calls, &mut self.progress.is_sampled),
        };
        // A kill at the same place is then a move of its own, and leaves the same files.
        let is_killed_anywhere = failures.kills_max == usize::MAX;

        let mut distinct = Vec::new();
        let mut traces = vec![plain.trace.clone()];
        for numbered in faults {
            let fault = NamedFault::new(numbered, &plain.calls);
            if (expansion.only).is_some_and(|only| only.fault.as_deref() != Some(&fault)) {
                continue;
            }
            let run = match self.record(expansion, Some(&fault)) {
                Err(found) if self.passes_over(&found.stop) => continue,
                run => run?,
            };
            if !run.has_struck {
                // The run took another course.
                self.progress.is_sampled = true;
                continue;
            }
            let is_same = |known: &Arc<Trace>| {
                known.ops.len() == run.trace.ops.len()
                    && shared_len(known, &run.trace) == known.ops.len()
            };
            if !run.is_remembered && traces.iter().any(is_same) {
                continue;
            }
            let shared = shared_len(&plain.trace, &run.trace);
            let goes_its_own_way = self.land_everywhere(expansion, Some(&fault), &run, shared)?;
            if goes_its_own_way || run.is_remembered || !is_killed_anywhere {
                distinct.push(numbered);
            }
            traces.push(run.trace);
        }
        if let Some(kind) = kind_of_run {
            self.distinct_faults.insert(kind, distinct);
        }
        Ok(())
    }

    /// Judges each way in which a run can end after its first `shared` operations. Those are the same as in a run
    /// that was ended in every way already. False if all the others are on leases.
    fn land_everywhere(
        &mut self,
        expansion: &mut Expansion<'_, S>,
        fault: Option<&NamedFault>,
        run: &Run<S::Outcome>,
        shared: usize,
    ) -> Result<bool, Found<S>> {
        let system = &self.system;
        let mut endings = Endings {
            failures: &expansion.offer.failures,
            role: &|path| system.role(path),
            now_ms: run.now_ms,
            landings: Vec::new(),
            is_sampled: false,
        };
        let listed = endings.list(S::disk(expansion.node), &run.trace.ops, shared);
        let goes_its_own_way = listed.map_err(Stopped::here)?;
        let landings = endings.landings;
        self.progress.is_sampled |= endings.is_sampled;

        for landing in landings {
            if (expansion.only).is_some_and(|only| only.ending != landing.ending) {
                continue;
            }
            self.progress.transitions += 1;
            let step = expansion.step(fault, landing.ending);
            match self.system.land(expansion.node, &step, run, landing) {
                Ok(Some((node, key))) => expansion.successors.push(Successor { step, node, key }),
                Ok(None) => {}
                Err(stop) if self.passes_over(&stop) => {}
                Err(stop) => return Err(Stopped::<S::Stop, _>::here(stop).after([step])),
            }
        }
        Ok(goes_its_own_way)
    }
}

impl<S: System> Expansion<'_, S> {
    fn step(&self, fault: Option<&NamedFault>, ending: Ending) -> Move<S::Action> {
        Move {
            action: self.offer.action.clone(),
            fault: fault.cloned().map(Box::new),
            ending,
        }
    }
}

/// How many operations two traces have in common at their start.
fn shared_len(a: &Trace, b: &Trace) -> usize {
    let pairs = a.ops.iter().zip(&b.ops);
    pairs.take_while(|(a, b)| a.kind == b.kind).count()
}

/// The ways in which one run can end.
struct Endings<'a> {
    failures: &'a Failures,
    role: &'a dyn Fn(&Path) -> Role,
    now_ms: i64,
    landings: Vec<Landing>,
    is_sampled: bool,
}

impl Endings<'_> {
    /// Lists the completion, then kills, power cuts and tears. False if the operations after the `shared` ones are
    /// all on leases.
    fn list(&mut self, disk: &Disk, ops: &[Op], shared: usize) -> Result<bool, InvalidTrace> {
        let failures = self.failures;
        let is_mark = |op: &Op| matches!(op.kind, OpKind::Mark(_));
        let mut last_calls = Vec::new();
        if failures.kills_max > 0 {
            let may_be_last = |op: &Op| match failures.kills_only_at_syncs {
                true => matches!(op.kind, OpKind::Sync { .. }),
                false => !is_mark(op),
            };
            let calls = (shared..ops.len()).filter(|&index| may_be_last(&ops[index]));
            last_calls =
                failures.at_most(calls.collect(), failures.kills_max, &mut self.is_sampled);
        }
        // Each tear is a disk of its own, so the sample is drawn before any is made.
        let mut torn_writes = Vec::new();
        if failures.torn_writes_max > 0 {
            let is_a_write = |index: &usize| matches!(ops[*index].kind, OpKind::Write { .. });
            let writes = (shared..ops.len()).filter(is_a_write).collect();
            torn_writes = failures.at_most(writes, failures.torn_writes_max, &mut self.is_sampled);
        }

        let mut player = Player::new(disk, self.now_ms, self.role);
        let earlier_marks = player.trace().marks(usize::MAX).count();
        let mut marks = 0;
        let mut kills = Vec::new();
        let (mut tears, mut sector_tears) = (Vec::new(), Vec::new());
        // The crash point after the first operation that no other run shares.
        let mut first_own_point = None;
        for (index, op) in ops.iter().enumerate() {
            if torn_writes.binary_search(&index).is_ok() {
                tears.extend(self.tear(op, index, marks, player.files(), Tear::Append)?);
            }
            if failures.sector_tears_max > 0 && index >= shared {
                sector_tears.extend(self.tear(op, index, marks, player.files(), Tear::Sector)?);
            }
            let is_in_the_history = player.play(op)?;
            marks += usize::from(is_mark(op));
            if is_in_the_history && index >= shared {
                first_own_point.get_or_insert(player.trace().ops.len());
            }
            if (is_in_the_history || failures.kills_at_leases) && last_calls.contains(&index) {
                kills.push((
                    Ending::Killed { after: index + 1 },
                    marks,
                    player.snapshot(),
                ));
            }
        }
        let (end, history) = player.finish();
        for (ending, marks, snapshot) in [(Ending::Completed, marks, end)].into_iter().chain(kills)
        {
            self.landings.push(Landing {
                disk: snapshot.within(&history),
                marks,
                crashed: None,
                ending,
            });
        }

        let end = history.ops.len();
        let mut ranges = match failures.cuts {
            Cuts::Never => Vec::new(),
            Cuts::Anywhere => Vec::from_iter(first_own_point.map(|first| first..=end)),
            Cuts::AtTheEnd => {
                let last_mark = history.ops.iter().rposition(is_mark).filter(|_| marks > 0);
                let after_it = last_mark.map_or(end, |mark| mark + 1);
                vec![after_it..=after_it, end..=end]
            }
        };
        ranges.dedup();
        for points in ranges {
            self.cut_the_power(&history, points, earlier_marks)?;
        }
        self.landings.extend(tears);
        // Headers are few among many pages, so a sample takes at most a quarter of its tears from pages.
        let is_of_page = |landing: &Landing| match landing.ending {
            Ending::Torn { write, .. } => {
                matches!(&ops[write].kind, OpKind::Write { data, .. } if data.len() as u64 >= PAGE_BYTES)
            }
            _ => false,
        };
        let (of_pages, of_headers): (Vec<_>, Vec<_>) =
            sector_tears.into_iter().partition(is_of_page);
        let room = failures.sector_tears_max;
        let for_headers = room - of_pages.len().min(room / 4);
        let of_headers = failures.at_most(of_headers, for_headers, &mut self.is_sampled);
        let of_pages = failures.at_most(of_pages, room - of_headers.len(), &mut self.is_sampled);
        self.landings.extend(of_headers.into_iter().chain(of_pages));
        Ok(first_own_point.is_some())
    }

    fn cut_the_power(
        &mut self,
        history: &Trace,
        points: std::ops::RangeInclusive<usize>,
        earlier_marks: usize,
    ) -> Result<(), InvalidTrace> {
        let failures = self.failures;
        let mut options = failures.search.clone();
        options.points = points;
        let mut states = Vec::new();
        let summary = crate::search(history, &options, |state| {
            states.push(state);
            ControlFlow::Continue(())
        })?;
        self.is_sampled |= match options.tears {
            // A search that is asked for no tears never calls itself exhaustive. It samples only past its budget.
            Tears::None => states.len() > options.budget / 2,
            _ => summary.coverage() != Coverage::Exhaustive,
        };
        let options = Arc::new(options);
        for state in failures.at_most(states, failures.states_max, &mut self.is_sampled) {
            let marks_made = state
                .phase()
                .map_or(0, |mark| history.marks(mark + 1).count());
            let marks = marks_made - earlier_marks;
            self.landings.push(Landing {
                disk: Disk::durable(state.image(), self.now_ms),
                marks,
                ending: Ending::PowerCut {
                    marks,
                    state: state.digest(),
                },
                crashed: Some(Crashed {
                    state,
                    options: options.clone(),
                    earlier_marks,
                }),
            });
        }
        Ok(())
    }

    /// The disks that are left if `op` is a write to a data file, and stops part of the way.
    fn tear(
        &self,
        op: &Op,
        index: usize,
        marks: usize,
        files: &Image,
        kind: Tear,
    ) -> Result<Vec<Landing>, InvalidTrace> {
        let &OpKind::Write {
            ino,
            offset,
            ref data,
        } = &op.kind
        else {
            return Ok(Vec::new());
        };
        let is_data = (files.paths(ino).iter()).any(|path| (self.role)(path) == Role::Data);
        let parts = match files.content(ino) {
            Ok(old) if is_data => kind.parts(old, offset, data, self.failures.search.models),
            _ => Vec::new(),
        };
        let tear = |part: std::ops::Range<usize>| {
            let mut torn = files.clone();
            let (start, end) = (part.start as u64, part.end as u64);
            let written = torn.write(ino, offset + start, &data.bytes(start..end), op.time);
            written.map_err(|errno| InvalidTrace {
                index,
                cause: errno.into(),
            })?;
            Ok(Landing {
                disk: Disk::durable(torn, self.now_ms),
                marks,
                crashed: None,
                ending: Ending::Torn {
                    write: index,
                    skipped: part.start,
                    bytes: part.len(),
                },
            })
        };
        parts.into_iter().map(tear).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SimDisk;

    #[test]
    fn only_a_sample_of_many_writes_is_torn() {
        let files = Image::from_files([("log", "")]);
        let mut disk = SimDisk::new(files.clone());
        let log = disk.open("log").unwrap();
        (0..100).for_each(|_| disk.append(log, b"seven b").unwrap());
        let ops = disk.take_trace().unwrap().ops;

        let tears_and_is_sampled = |torn_writes_max| {
            let mut endings = Endings {
                failures: &Failures {
                    torn_writes_max,
                    ..Failures::default()
                },
                role: &|_| Role::Data,
                now_ms: 0,
                landings: Vec::new(),
                is_sampled: false,
            };
            let start = Disk::durable(files.clone(), 0);
            endings.list(&start, &ops, 0).unwrap();
            let is_a_tear = |it: &&Landing| matches!(it.ending, Ending::Torn { .. });
            let tears = endings.landings.iter().filter(is_a_tear).count();
            (tears, endings.is_sampled)
        };
        assert_eq!(tears_and_is_sampled(0), (0, false));
        assert_eq!(tears_and_is_sampled(5), (10, true));
        assert_eq!(tears_and_is_sampled(100), (200, false));
    }
}
