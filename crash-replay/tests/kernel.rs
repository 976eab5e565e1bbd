//! Cuts of real file systems, on disk images that the tests make.

use crash_replay::Model;
use crash_replay::conformance::{KernelError, RealDisk, Tally, litmus};

#[test]
#[ignore = "needs root and loop devices"]
fn a_model_that_is_too_strict_is_caught() {
    let case = litmus()
        .into_iter()
        .find(|case| case.name == "copy-unlink")
        .unwrap();
    let cuts = RealDisk::with(Model::Ext4, |disk| {
        let runs: Result<Vec<_>, _> = (0..8)
            .map(|seed| disk.cut(&case.trace, &[usize::MAX; 2], seed))
            .collect();
        Ok(runs?.concat())
    });
    let cuts = cuts.unwrap();
    let [own, strict] = [Model::Ext4, Model::Ext4Journal].map(|model| {
        let mut tally = Tally::default();
        tally.add(model, case.name, &case.trace, &cuts).unwrap();
        tally
    });
    assert_eq!((own.cuts, own.outside.len()), (16, 0));
    assert!((2..=own.states_in_model).contains(&own.states_seen));
    assert!(
        strict
            .outside
            .iter()
            .any(|outside| (case.outcome)(&outside.cut.image))
    );
}

#[test]
fn a_model_with_no_file_system_behind_it_is_skipped() {
    assert!(matches!(
        RealDisk::with(Model::Posix, |_| Ok(())),
        Err(KernelError::Skipped(_))
    ));
}
