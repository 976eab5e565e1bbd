//! Compiles the addon that lets Node fork, which the recorder embeds.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const SOURCE: &str = "src/record/function/addon.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name: &str| env::var_os(name).expect("cargo sets it");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let addon = PathBuf::from(variable("OUT_DIR")).join("addon.node");
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    let compiled = Command::new(variable("RUSTC"))
        .args([
            "--edition=2024",
            "--crate-type=cdylib",
            "-Cpanic=abort",
            "-Copt-level=s",
            "-Cstrip=symbols",
        ])
        // It takes the C library from the Node that loads it, even if we are built against another.
        .args(["-Ctarget-feature=-crt-static", "-Clink-arg=-nostdlib"])
        .args(linker)
        .arg("--target")
        .arg(variable("TARGET"))
        .args([SOURCE, "-o"])
        .arg(&addon)
        .status();
    // `cargo check` for another processor has no linker.
    if !compiled.is_ok_and(|status| status.success()) {
        println!(
            "cargo::warning=cannot compile {SOURCE}, so Node will start anew for each `call:`"
        );
        fs::write(addon, []).expect("OUT_DIR can be written");
    }
}
