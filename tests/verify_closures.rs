//! The closures of the gate: what they catch by themselves, and whether their keys lose any state.

use crashgate::subjects::matrix;
use crashgate_gate::{Host, Profile};
use serde_json::json;

const CLOSED_LAYOUTS: [&str; 3] = ["queue", "ledger", "rows"];

#[test]
fn closure_alone_catches_every_planted_crash_and_fault_bug() {
    let mut selection = matrix().everything(Profile::Quick, 1);
    selection.layouts = CLOSED_LAYOUTS.map(String::from).into();
    let hunts = matrix().plan_hunts_by_closure(&selection);
    let report = json!(hunts.execute(&Host::default(), |_, _, _| {}));

    let bugs = report["planted"]["bugs"].as_array().unwrap();
    let survivors: Vec<_> = bugs.iter().filter(|it| it["caught_by"].is_null()).collect();
    assert!(survivors.is_empty(), "{survivors:#?}");
    for layout in CLOSED_LAYOUTS {
        assert!(bugs.iter().filter(|it| it["layout"] == layout).count() >= 10);
    }
}

/// If two nodes with one key had different futures, the second move from the one that was merged away would show it.
#[test]
fn a_search_that_merges_nothing_reaches_the_same_keys() {
    for layout in CLOSED_LAYOUTS {
        let [merged, unmerged] =
            [true, false].map(|merges| matrix().close(layout, Some(2), merges).unwrap());
        assert!(!merged.is_empty());
        for (merged, unmerged) in merged.iter().zip(&unmerged) {
            let name = format!("{layout}, {}", merged.name);
            assert_eq!(merged.states.len(), unmerged.states.len(), "{name}");
            assert!(merged.states == unmerged.states, "{name}");
        }
        let [fewer, all] = [merged, unmerged]
            .map(|searches| searches.iter().map(|it| it.transitions).sum::<u64>());
        assert!(fewer < all, "{layout}: nothing was merged");
    }
}
