//! The day ledger at its limits.

mod support;

use support::Sandbox;

#[test]
fn an_overlong_line_is_named_by_its_number_in_the_whole_file() {
    let sandbox = Sandbox::new();
    let month = format!("{}\n", "x".repeat(999)).repeat(2000) + &"x".repeat((64 << 20) + 1) + "\n";
    sandbox.write("l/2026-10.jsonl", &month);
    sandbox
        .run("ledger settle l")
        .exits(2)
        .says("2026-10.jsonl, line 2001: longer than the limit of 64 MiB");
    assert!(sandbox.read("l/2026-10.jsonl") == month.as_bytes());
}

#[test]
fn a_file_is_a_day_or_a_month_only_by_its_pattern_of_digits() {
    let sandbox = Sandbox::new();
    let others = [
        "2026-10-1.jsonl",
        "2026-10.json",
        "2026-1x.jsonl",
        "2026010.jsonl",
    ];
    for name in others.iter().chain(&["2026-13-45.jsonl"]) {
        sandbox.write(&format!("l/{name}"), "torn\n");
    }
    sandbox.run("ledger settle l").exits(0);
    assert!(
        support::files_under(&sandbox.path("l"))
            .keys()
            .eq(others.iter().chain(&["damaged.log"]))
    );
}
