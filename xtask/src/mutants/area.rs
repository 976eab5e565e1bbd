//! The code that is mutated, and which trials bear on each part of it.

pub const LAYOUTS: [&str; 4] = ["queue", "ledger", "rows", "events"];

/// A kind of trial.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    /// The tests of one layout.
    Layout(&'static str),
    /// The tests of what the layouts share.
    Store,
    /// The quick profile of the gate on one layout.
    Verify(&'static str),
    /// The search against a naive enumeration, and the litmus tests.
    Search,
    /// The verdicts of `check`, and the differential test.
    Check,
    /// The verdicts of `verify` on a user's store.
    UserStores,
    /// The tests that the closures catch planted bugs, and merge only states that are alike.
    Closures,
    /// The reference model's own tests.
    Model,
    /// The tests that the gate fails when it should.
    Gate,
}

pub struct Area {
    pub name: &'static str,
    pub package: &'static str,
    /// How the paths of its files begin.
    pub paths: &'static [&'static str],
    /// Beside those of a layout, which [`groups`](Area::groups) adds.
    groups: &'static [Group],
}

pub const STORE: &str = "the store";
const REFERENCE_MODEL: &str = "the reference model";

pub const AREAS: [Area; 8] = [
    Area {
        name: STORE,
        package: "crashgate",
        paths: &["src/store/"],
        groups: &[Group::Store],
    },
    Area {
        name: "the search",
        package: "crash-replay",
        paths: &["crash-replay/src/search/"],
        groups: &[Group::Search, Group::Check],
    },
    Area {
        name: "the file system models",
        package: "crash-replay",
        paths: &["crash-replay/src/model/"],
        groups: &[Group::Search, Group::Check],
    },
    Area {
        name: "the oracles",
        package: "crash-replay",
        paths: &[
            "crash-replay/src/check/oracle/",
            "crash-replay/src/check/acks.rs",
            "crash-replay/src/check/panel.rs",
            "crash-replay/src/check/probe.rs",
            "crash-replay/src/check/promise.rs",
        ],
        groups: &[Group::Check],
    },
    Area {
        name: "the explorer",
        package: "crash-replay",
        paths: &["crash-replay/src/explore/"],
        groups: &[
            Group::Search,
            Group::UserStores,
            Group::Closures,
            Group::Verify("queue"),
        ],
    },
    Area {
        name: "the rules for a user's store",
        package: "crash-replay",
        paths: &[
            "crash-replay/src/check/store/model.rs",
            "crash-replay/src/check/store/pairs.rs",
            "crash-replay/src/check/store/system.rs",
        ],
        groups: &[Group::UserStores],
    },
    Area {
        name: REFERENCE_MODEL,
        package: "crashgate-model",
        paths: &["model/src/"],
        groups: &[Group::Model],
    },
    Area {
        name: "the gate",
        package: "crashgate-gate",
        paths: &[
            "gate/src/explore/",
            "gate/src/suites/",
            "gate/src/judge.rs",
            "gate/src/session.rs",
            "gate/src/compare.rs",
            "gate/src/run.rs",
        ],
        groups: &[Group::Gate, Group::Closures, Group::Verify("queue")],
    },
];

impl Area {
    pub fn of(file: &str) -> Option<&'static Area> {
        AREAS.iter().find(|area| area.holds(file))
    }

    pub fn holds(&self, file: &str) -> bool {
        self.paths.iter().any(|path| file.starts_with(path))
    }

    /// The trials that can notice a change to one of its files.
    pub fn groups(&self, file: &str) -> Vec<Group> {
        let own = LAYOUTS
            .into_iter()
            .find(|it| file.contains(&format!("/{it}/")));
        let layouts = LAYOUTS
            .into_iter()
            .filter(|it| own.is_none_or(|own| own == *it));
        let mut groups = self.groups.to_vec();
        if self.name == STORE {
            groups.extend(layouts.clone().map(Group::Layout));
        }
        if [STORE, REFERENCE_MODEL].contains(&self.name) {
            groups.extend(layouts.map(Group::Verify));
        }
        groups
    }
}
