//! Compiler flags for one crate alone. Stable cargo has none, so this program also serves as its wrapper round rustc.
//!
//! Counters in the search, the models and the dependencies would slow everything down, and say nothing of the store.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

const VARIABLE: &str = "CRASHGATE_WRAPS_RUSTC";
const COUNT_LINES: &str = "count-lines";
const GUIDE_FUZZER: &str = "guide-fuzzer";
const STORE_CRATE: &str = "crashgate";
/// How cargo-fuzz's flags for coverage begin.
const GUIDING_FLAGS: [&str; 2] = ["-Cpasses=sancov", "-Cllvm-args=-sanitizer-coverage"];

/// Has cargo build the store with a counter on each line.
pub fn count_lines(cargo: &mut Command) -> std::io::Result<&mut Command> {
    let wrapper = env::current_exe()?;
    Ok(cargo
        .env("RUSTC_WORKSPACE_WRAPPER", wrapper)
        .env(VARIABLE, COUNT_LINES))
}

/// Has cargo-fuzz instrument nothing but the store.
pub fn guide_fuzzer(cargo: &mut Command) -> std::io::Result<&mut Command> {
    let wrapper = env::current_exe()?;
    Ok(cargo
        .env("RUSTC_WRAPPER", wrapper)
        .env(VARIABLE, GUIDE_FUZZER))
}

/// Does not return if cargo started this process in place of rustc.
pub fn become_rustc_if_asked() {
    let Ok(purpose) = env::var(VARIABLE) else {
        return;
    };
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let is_the_store = env::var("CARGO_CRATE_NAME").is_ok_and(|name| name == STORE_CRATE);
    // Only a program that is itself built for counting writes its counts out.
    let is_a_program = env::var_os("CARGO_BIN_NAME").is_some();
    let guides = |argument: &OsString| {
        let argument = argument.to_string_lossy();
        GUIDING_FLAGS.iter().any(|flag| argument.starts_with(flag))
    };
    match &*purpose {
        COUNT_LINES if is_the_store || is_a_program => {
            arguments.push("-Cinstrument-coverage".into())
        }
        GUIDE_FUZZER if !is_the_store => arguments.retain(|argument| !guides(argument)),
        _ => {}
    }
    let (rustc, arguments) = arguments.split_first().expect("cargo names rustc first");
    let error = Command::new(rustc).args(arguments).exec();
    panic!("cannot run rustc: {error}");
}
