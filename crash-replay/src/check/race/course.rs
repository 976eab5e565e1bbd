//! One run of a race as a crash sees it: its trace, and what each command had promised at each point.

use foldhash::{HashMap, HashSet};

use crate::check::acks::MarkFilter;
use crate::check::clean_run::without_sqlite_index;
use crate::check::promise::Promise;
use crate::site::{Site, site_of};
use crate::{Content, Digest, Mark, Op, OpKind, State, Trace};

pub(super) struct Course {
    /// The recording, with only those marks that promise something.
    pub trace: Trace,
    /// What had been promised from each of these crash points on. The first is 0.
    promises: Vec<(usize, Promises)>,
}

/// What the commands had told the world.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Promises {
    /// By command.
    pub commands: Vec<Told>,
    /// The program's output, if `--assert` is to be shown it.
    stdout: Option<Vec<u8>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Told {
    acknowledged: usize,
    pub items: Vec<String>,
    /// Whether it had exited 0.
    pub exited: bool,
}

impl Promises {
    /// Whether each command has promised at least as much as in `other`.
    pub fn cover(&self, other: &Self) -> bool {
        let mut pairs = self.commands.iter().zip(&other.commands);
        pairs.all(|(ours, theirs)| {
            ours.acknowledged >= theirs.acknowledged && ours.exited >= theirs.exited
        })
    }

    /// What `--assert` is told.
    pub fn of_program(&self) -> Promise {
        Promise {
            stdout: self.stdout.as_deref().unwrap_or_default().into(),
            exited: self.commands[0].exited && self.stdout.is_some(),
            ..Promise::default()
        }
    }
}

impl Course {
    /// `order` has the command of each job of the recording. One that `has_given_way` promises nothing.
    pub fn new(
        recorded: &Trace,
        order: &[usize],
        filter: &MarkFilter,
        has_given_way: impl Fn(usize) -> bool,
    ) -> Self {
        let ops = without_sqlite_index(recorded);
        let mut items_by_op: HashMap<usize, Vec<Option<String>>> = HashMap::default();
        for job in 0..order.len() {
            let is_its_mark = |op: &Op| matches!(op.kind, OpKind::Mark(_)) && op.job == job;
            let (indices, marks): (Vec<usize>, Vec<Op>) = (ops.iter().enumerate())
                .filter(|(_, op)| is_its_mark(op))
                .map(|(index, op)| (index, op.clone()))
                .unzip();
            for found in filter.acknowledgements(&marks) {
                let items = items_by_op.entry(indices[found.op]).or_default();
                items.push(found.item);
            }
        }

        let mut trace = Trace::new(recorded.start.clone());
        let mut now = Promises {
            commands: vec![Told::default(); order.len()],
            stdout: filter.keeps_output().then(Vec::new),
        };
        let mut promises = vec![(0, now.clone())];
        for (index, op) in ops.into_iter().enumerate() {
            if let OpKind::Mark(mark) = &op.kind {
                let command = order[op.job];
                let told = &mut now.commands[command];
                if !has_given_way(command) {
                    let items = items_by_op.remove(&index).unwrap_or_default();
                    told.acknowledged += items.len();
                    told.items.extend(items.into_iter().flatten());
                    told.exited |= *mark == Mark::Exit(0);
                }
                if let (Mark::Output(text), 0, Some(stdout)) = (mark, command, &mut now.stdout) {
                    stdout.extend_from_slice(text);
                }
                if promises.last().is_some_and(|(_, last)| *last == now) {
                    continue;
                }
                promises.push((trace.ops.len() + 1, now.clone()));
            }
            trace.ops.push(op);
        }
        Self { trace, promises }
    }

    pub fn promises_at(&self, point: usize) -> &Promises {
        let later = self.promises.partition_point(|(from, _)| *from <= point);
        &self.promises[later - 1].1
    }

    /// The crash points just after each promise.
    pub fn points_of_promises(&self) -> impl Iterator<Item = usize> {
        self.promises.iter().skip(1).map(|(point, _)| *point)
    }

    /// The same crash point in the recording, which has further operations in between.
    pub fn recorded_point(&self, recorded: &Trace, point: usize) -> usize {
        let mut rest = recorded.ops.iter();
        for op in &self.trace.ops[..point] {
            rest.find(|it| *it == op);
        }
        recorded.ops.len() - rest.len()
    }
}

/// Tells the calls of one order from those of another, although temporary names and random bytes differ in every run.
#[derive(Default)]
pub(super) struct Fingerprints {
    /// What the serial orders wrote. Other bytes may be random, so they all count as the same.
    repeatable: HashSet<Digest>,
}

/// The fingerprints of the changes of one trace.
pub(super) struct Changes {
    /// Each covers the earlier changes of the same file or name, so their sum is the same for two orders that differ
    /// only in calls that do not conflict. A sync or a mark has 0.
    each: Vec<Site>,
    /// That sum, for each crash point.
    sums: Vec<Site>,
}

/// The offset and the bytes of a write.
pub(super) fn written(op: &Op) -> Option<(u64, &Content)> {
    match &op.kind {
        OpKind::Write { offset, data, .. } => Some((*offset, data)),
        _ => None,
    }
}

impl Fingerprints {
    pub fn new<'t>(serial: impl Iterator<Item = &'t Trace>) -> Self {
        let writes = serial.flat_map(|it| &it.ops).filter_map(written);
        Self {
            repeatable: writes.map(|(_, data)| data.digest()).collect(),
        }
    }

    fn of_each_op(&self, trace: &Trace) -> Vec<Site> {
        let of_op = |(op, site): (&Op, Site)| {
            let write = written(op)
                .map(|(offset, data)| (offset, data.len(), self.repeatable.get(&data.digest())));
            site_of((site, write, op.job))
        };
        trace.ops.iter().zip(trace.sites()).map(of_op).collect()
    }

    /// Equal for two orders that differ only in their reads.
    pub fn of_trace(&self, trace: &Trace) -> Site {
        site_of(self.of_each_op(trace))
    }

    pub fn of_changes(&self, trace: &Trace) -> Changes {
        let mut latest: HashMap<Site, Site> = HashMap::default();
        let mut changes = Changes {
            each: Vec::new(),
            sums: vec![0],
        };
        let mut sum: Site = 0;
        for (op, own) in trace.ops.iter().zip(self.of_each_op(trace)) {
            let mut fingerprint = 0;
            if op.kind.is_change() {
                let names = op.kind.entries().map(site_of);
                let touched: Vec<Site> = names.chain(op.kind.inode().map(site_of)).collect();
                let earlier = Vec::from_iter(touched.iter().map(|it| latest.get(it).copied()));
                fingerprint = site_of((own, earlier));
                latest.extend(touched.into_iter().map(|it| (it, fingerprint)));
            }
            sum = sum.wrapping_add(fingerprint);
            changes.each.push(fingerprint);
            changes.sums.push(sum);
        }
        changes
    }
}

impl Changes {
    /// Of what a kill at this point leaves.
    pub fn before(&self, point: usize) -> Site {
        self.sums[point]
    }

    /// Equal for states of two orders that have made the same changes, and lose the same ones.
    pub fn of_state(&self, state: &State) -> Site {
        let lost = state.lost_ops().into_iter().map(|op| self.each[op]);
        let lost = lost.fold(0, Site::wrapping_add);
        site_of((self.before(state.point()), lost, state.is_tear()))
    }
}
