//! The `crashgate` command.

fn main() {}
