//! Stamps release builds with the commit that their reports name.
//!
//! Other builds say `unknown`, so that they never have to be redone merely because HEAD moved.

#[path = "build/checkout.rs"]
mod checkout;

use std::path::Path;
use std::{env, fs};

use checkout::{SOURCES, git};

const VARIABLE: &str = "CRASHGATE_COMMIT";

fn main() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    if env::var("PROFILE").as_deref() != Ok("release") || env::var_os(VARIABLE).is_some() {
        return;
    }
    if let Some(commit) = of_the_package().or_else(of_the_checkout) {
        println!("cargo::rustc-env={VARIABLE}={commit}");
    }
}

/// What `cargo package` recorded.
fn of_the_package() -> Option<String> {
    let info: String = fs::read_to_string(".cargo_vcs_info.json")
        .ok()?
        .split_whitespace()
        .collect();
    let (commit, _) = info.split_once(r#""sha1":""#)?.1.split_once('"')?;
    Some(checkout::stamp(commit, info.contains(r#""dirty":true"#)))
}

fn of_the_checkout() -> Option<String> {
    let here = Path::new(".");
    let commit = checkout::commit(here)?;
    let branch = git(here, &["rev-parse", "--symbolic-full-name", "HEAD"])?;
    // A packed branch has no file of its own, but its next commit lengthens the log.
    let moved_by_a_commit = ["HEAD", "logs/HEAD", "packed-refs", "reftable", &branch]
        .map(|name| git(here, &["rev-parse", "--git-path", name]).unwrap_or_default());
    // Cargo would take a missing file for a changed one on every build.
    let watched = moved_by_a_commit.iter().map(String::as_str).chain(SOURCES);
    for path in watched.filter(|path| Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
    Some(commit)
}
