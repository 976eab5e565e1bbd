//! The search gives exactly the states of the naive enumerator.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crash_replay::{Model, ModelSet, OpKind, Options, SideFiles, SideMode, Trace, allows};

use crate::naive::{Naive, Tree, tree};
use crate::{at, marked_trace, seeds, states, whole};

type Visits = BTreeMap<(Option<usize>, Tree), ModelSet>;

fn models_known_to_naive(trace: &Trace) -> ModelSet {
    let logs = trace
        .ops
        .iter()
        .any(|op| matches!(op.kind, OpKind::Sync { .. }));
    Model::ALL
        .into_iter()
        .filter(|model| *model != Model::Btrfs || !logs)
        .collect()
}

fn expected(trace: &Trace, naive: &Naive, models: ModelSet, view: impl Fn(Tree) -> Tree) -> Visits {
    let mut visits = Visits::new();
    for point in 0..=trace.ops.len() {
        let phase = trace.ops[..point]
            .iter()
            .rposition(|op| matches!(op.kind, OpKind::Mark(_)));
        for model in models.iter() {
            for state in naive.states(model, point, true) {
                *visits.entry((phase, view(state))).or_default() |= model.into();
            }
        }
    }
    visits
}

fn found(trace: &Trace, options: &Options, view: impl Fn(Tree) -> Tree) -> Visits {
    let mut visits = Visits::new();
    for state in states(trace, options) {
        let image = state.image();
        assert_eq!(
            image.digest(),
            state.digest(),
            "{state:?} of {:#?}",
            trace.describe()
        );
        assert!(
            visits
                .insert((state.phase(), view(tree(&image))), state.models())
                .is_none(),
            "twice: {state:?}"
        );
    }
    visits
}

fn assert_same(seed: u64, trace: &Trace, found: &Visits, expected: &Visits) {
    for key in found.keys().chain(expected.keys()) {
        assert_eq!(
            found.get(key),
            expected.get(key),
            "seed {seed}: {key:?} of {:#?}",
            trace.describe()
        );
    }
}

fn is_side(path: &Path) -> bool {
    path.ends_with("t") || path.starts_with("e") || path == Path::new("b")
}

fn data(mut tree: Tree) -> Tree {
    tree.retain(|path, _| !is_side(path));
    // The digest of the data leaves hard links out.
    tree.values_mut().for_each(|(_, _, first)| first.clear());
    tree
}

#[test]
fn every_phase_has_the_same_states_under_the_same_models() {
    for seed in seeds(100) {
        let trace = marked_trace(seed, 3 + seed as usize % 5);
        let models = models_known_to_naive(&trace);
        let expected = expected(&trace, &Naive::new(&trace), models, |it| it);
        assert_same(
            seed,
            &trace,
            &found(&trace, &whole(models), |it| it),
            &expected,
        );
    }
}

#[test]
fn one_variant_visits_each_state_of_the_data_once() {
    for seed in seeds(50) {
        let trace = marked_trace(seed, 6);
        let models = models_known_to_naive(&trace);
        let naive = Naive::new(&trace);
        let mut options = whole(models);
        options.side_files = Some(SideFiles::new(SideMode::OneVariant, is_side));
        assert_same(
            seed,
            &trace,
            &found(&trace, &options, data),
            &expected(&trace, &naive, models, data),
        );
        for state in states(&trace, &options) {
            assert_eq!(state.data_digest(), state.image().digest_without(is_side));
            let strictest = state.models().iter().next().unwrap();
            assert!(
                naive
                    .states(strictest, state.point(), true)
                    .contains(&tree(&state.image())),
                "{seed}: {state:?}"
            );
        }
    }
}

#[test]
fn every_variant_has_side_files_absent_oldest_or_newest() {
    for seed in seeds(100) {
        let trace = marked_trace(seed, 6);
        let end = trace.ops.len();
        let mut naive = Naive::new(&trace);
        naive.is_side = is_side;
        let mut options = at(end, whole(Model::Posix));
        options.side_files = Some(SideFiles::new(SideMode::EveryVariant, is_side));
        let found: BTreeSet<Tree> = found(&trace, &options, |it| it)
            .into_keys()
            .map(|key| key.1)
            .collect();
        assert_eq!(
            found,
            naive.states(Model::Posix, end, false),
            "seed {seed}: {:#?}",
            trace.describe()
        );
    }
}

#[test]
fn membership_is_exact() {
    let mut refused = 0;
    for seed in seeds(60) {
        let trace = marked_trace(seed, 5);
        let end = trace.ops.len();
        let naive = Naive::new(&trace);
        let candidates: Vec<_> = states(&trace, &whole(ModelSet::ALL))
            .iter()
            .map(|state| state.image())
            .collect();
        for model in models_known_to_naive(&trace).iter() {
            let members = naive.states(model, end, false);
            for image in candidates.iter().step_by(1 + candidates.len() / 30) {
                let allowed = allows(&trace, model, end, image).unwrap();
                assert_eq!(
                    allowed,
                    members.contains(&tree(image)),
                    "seed {seed}, {model}: {image:?}"
                );
                refused += usize::from(!allowed);
            }
        }
    }
    assert!(refused > 100);
}
