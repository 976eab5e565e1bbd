//! Who started whom. Process ids differ from run to run, and a task's place in this tree does not.

use std::collections::BTreeMap;

use nix::unistd::Pid;

use crate::record::tracee::{Fields, Tracee};

#[derive(Default)]
pub struct Family(BTreeMap<Pid, Member>);

#[derive(Clone, Default)]
pub struct Member {
    /// The number of its job, and then which child of its parent each ancestor and it itself is.
    pub lineage: Vec<usize>,
    /// For a thread other than the main one, its process.
    pub thread_of: Option<Pid>,
    parent: Option<Pid>,
    children: usize,
}

impl Family {
    pub fn add_main(&mut self, task: Pid, job: usize) {
        let member = Member {
            lineage: vec![job],
            ..Member::default()
        };
        self.0.insert(task, member);
    }

    pub fn add_child(&mut self, parent: Pid, child: Pid) {
        let elder = self.0.entry(parent).or_default();
        let lineage = [&elder.lineage[..], &[elder.children]].concat();
        elder.children += 1;
        let status = Fields::read(Tracee(child).proc("status")).ok();
        let process = status.and_then(|it| it.get("Tgid")?.parse().ok());
        // The child may have reported, and started children of its own, before its parent did.
        let member = self.0.entry(child).or_default();
        member.lineage = lineage;
        member.parent = Some(parent);
        member.thread_of = process.map(Pid::from_raw).filter(|it| *it != child);
    }

    /// Tasks that have ended are remembered.
    pub fn lineage(&self, task: Pid) -> &[usize] {
        self.0.get(&task).map_or(&[], |member| &member.lineage)
    }

    pub fn parent(&self, task: Pid) -> Option<Pid> {
        self.0.get(&task)?.parent
    }

    pub fn is_thread(&self, task: Pid) -> bool {
        self.process_of(task) != task
    }

    pub fn process_of(&self, task: Pid) -> Pid {
        self.0
            .get(&task)
            .and_then(|it| it.thread_of)
            .unwrap_or(task)
    }

    /// How many generations two tasks have in common. A task is closest to itself.
    pub fn closeness(&self, one: Pid, other: Pid) -> usize {
        if one == other {
            return usize::MAX;
        }
        let pairs = self.lineage(one).iter().zip(self.lineage(other));
        pairs.take_while(|(ours, theirs)| ours == theirs).count()
    }

    /// Whether one of the two descends from the other.
    pub fn are_in_line(&self, one: Pid, other: Pid) -> bool {
        let shorter = self.lineage(one).len().min(self.lineage(other).len());
        self.closeness(one, other) >= shorter
    }
}
