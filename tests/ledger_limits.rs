//! The day ledger at its limits.

mod support;

use support::Sandbox;

#[test]
fn an_overlong_line_is_named_by_its_number_in_the_whole_file() {
    let sandbox = Sandbox::new();
    let month = format!("{}\n", "x".repeat(999)).repeat(2000) + &"x".repeat((64 << 20) + 1) + "\n";
    sandbox.write("l/2026-10.jsonl", &month);
    sandbox.run("ledger settle l").exits(2).says("2026-10.jsonl, line 2001: longer than the limit of 64 MiB");
    assert!(sandbox.read("l/2026-10.jsonl") == month.as_bytes());
}
