//! `crashgate soak`

mod support;

use support::{Sandbox, read_json};

#[test]
fn every_layout_survives_its_kills_and_the_report_cites_that() {
    let sandbox = Sandbox::new();
    let soak = sandbox.run("soak --kills 48 --json").exits(0).json();
    assert_eq!(soak, read_json(&sandbox.path("crashgate-out/soak.json")));
    let rows = soak["tables"][0]["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 4);
    for row in rows {
        assert_eq!(
            (2..5)
                .map(|column| row[column].as_u64().unwrap())
                .sum::<u64>(),
            12,
            "{row}"
        );
    }
    sandbox.run("verify --layout queue --suite model").exits(0);
    let merge = "report merge crashgate-out/report.json crashgate-out/soak.json";
    sandbox.run(merge).exits(0).says("Soak: PASS. 48 kills");
}

#[test]
fn a_row_that_was_acknowledged_and_never_stored_is_missed_in_every_layout() {
    let soak = Sandbox::new()
        .run("soak --kills 4 --plant drop-last-row --json")
        .exits(1)
        .json();
    let reasons = soak["reasons"].as_array().unwrap();
    assert_eq!(reasons.len(), 4);
    assert!(
        reasons
            .iter()
            .all(|it| it.as_str().unwrap().contains("which was acknowledged")),
        "{soak}"
    );
}

/// With its locks in place, this bug does no harm unless a kill falls inside the rewrite.
#[test]
fn kills_expose_a_rewrite_in_place() {
    let soak = Sandbox::new().run("soak --kills 100000 --layout ledger --plant rewrite-in-place");
    soak.exits(1)
        .says("which was acknowledged; the store is in")
        .says("crashgate-out/soak-ledger-");
}
