//! Runs the manual. A `sh` block must succeed, and a `console` block must print what it shows.
//! Commands that take long, or need root or other programs, stand in `bash` blocks.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use support::{BINARY, Ran, Sandbox};

fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    manual
        .chain([root.join("README.md")])
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn shell(sandbox: &Sandbox, script: &str) -> Ran {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    Ran::of(
        sandbox
            .command("sh")
            .args(["-ec", script])
            .env("PATH", path),
    )
}

/// The lines of some output, with the mode and file system that `check` names left out.
fn on_any_host(output: &str) -> Vec<&str> {
    const CONTAINMENT: &str = "Commands ran on ";
    let general = |line| match str::starts_with(line, CONTAINMENT) {
        true => CONTAINMENT,
        false => line,
    };
    output.split('\n').map(general).collect()
}

#[test]
fn the_commands_of_each_page_work_in_order() {
    let mut blocks_run = 0;
    for (page, text) in pages() {
        let sandbox = Sandbox::new();
        for block in text.split("```").skip(1).step_by(2) {
            match block.split_once('\n').unwrap() {
                ("sh", script) => _ = shell(&sandbox, script).exits(0),
                ("console", session) => {
                    let (command, shown) = session
                        .strip_prefix("$ ")
                        .unwrap()
                        .split_once('\n')
                        .unwrap();
                    assert_eq!(
                        on_any_host(&shell(&sandbox, command).stdout),
                        on_any_host(shown),
                        "in {}",
                        page.display()
                    );
                }
                _ => continue,
            }
            blocks_run += 1;
        }
    }
    assert!(blocks_run >= 8, "only {blocks_run} blocks were run");
}

#[test]
fn every_link_leads_to_a_file() {
    for (page, text) in pages() {
        let targets = text
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.starts_with("https:")) {
            assert!(
                page.with_file_name(target).exists(),
                "{} links to {target}",
                page.display()
            );
        }
    }
}
