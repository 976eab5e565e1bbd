//! A store on plain `std::fs`. It is given a path, and the gate records what it does there.

mod bugs;

use kv_log::KvLog;

include!("harness.rs");

#[test]
fn the_log_loses_nothing_and_needs_each_of_its_syncs() {
    let report = Gate::<Kv>::with_strategy(ops).races().run();
    report.assert_pass();
    assert_eq!(report.unneeded().collect::<Vec<_>>(), [""; 0]);
}
