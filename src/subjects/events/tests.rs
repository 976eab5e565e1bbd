use std::collections::BTreeSet;

use arbitrary::Unstructured;
use crashgate_gate::noise;

use super::state::State;
use super::{cases, generate};
use crate::events::Skip;

#[test]
fn random_histories_alone_reach_every_skip_reason() {
    let mut answers = String::new();
    for sequence in 0..300 {
        let (mut ops, mut state) = (Vec::new(), State::default());
        for step in 0..8 {
            let bytes = noise(sequence * 8 + step);
            let op = generate::op(
                &ops.iter().collect::<Vec<_>>(),
                &mut Unstructured::new(&bytes),
            )
            .unwrap();
            answers.extend(state.step(&op));
            ops.push(op);
        }
    }
    let reasons = answers
        .split('"')
        .filter_map(|key| Some(format!("events.skip.{}", key.split_once(':')?.1)));
    let reached: BTreeSet<_> = reasons.collect();
    assert_eq!(
        Skip::PLACES.iter().find(|place| !reached.contains(**place)),
        None
    );
}

#[test]
fn each_seed_is_valid_so_that_mutations_start_from_the_accepting_path() {
    for seed in cases::seeds() {
        let (case, mut state) = (cases::raw(&seed), State::default());
        let answers: Vec<_> = case.ops.iter().filter_map(|op| state.step(op)).collect();
        assert_eq!(answers, ["5", "1"]);
        assert_ne!(state.step(&super::Op::Settle).unwrap(), "0");
    }
}
