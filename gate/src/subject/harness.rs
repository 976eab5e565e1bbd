//! What the gate learns from the test that it runs in, and from the environment.

use std::env::{self, VarError};
use std::ffi::OsString;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::child::Launcher;
use crate::error::Result;
use crate::report::{Project, UNKNOWN, checkout};

/// The name of the running test. The test harness names each test's thread after it.
pub(super) fn test_name() -> Result<Option<String>> {
    match std::thread::current().name() {
        Some("main") => Ok(None),
        Some(test) => Ok(Some(test.into())),
        None => {
            Err("call Gate::run on the test's own thread, so that it can run the test again".into())
        }
    }
}

/// A child runs the same test, or the same program, as far as the same call of the gate.
pub(super) fn launcher(test: Option<&str>) -> Result<Launcher> {
    let arguments = match test {
        Some(test) => [test, "--exact", "--include-ignored", "--nocapture"]
            .map(OsString::from)
            .into(),
        None => env::args_os().skip(1).collect(),
    };
    let program = env::current_exe()?;
    Ok(Launcher { program, arguments })
}

/// A folder of the test's own beside the build's `deps`, where no version control looks.
pub(super) fn default_out(program: &Path, name: &str) -> PathBuf {
    let mut build = program.parent().unwrap_or(Path::new("."));
    if build.ends_with("deps") {
        build = build.parent().unwrap_or(build);
    }
    build.join("crashgate-out").join(name.replace("::", "-"))
}

/// The value of an environment variable, if it is set.
pub(super) fn setting<T: FromStr<Err: Display>>(variable: &str) -> Result<Option<T>> {
    match env::var(variable) {
        Err(VarError::NotPresent) => Ok(None),
        Err(error) => Err(format!("{variable}: {error}").into()),
        Ok(text) => match text.parse() {
            Ok(value) => Ok(Some(value)),
            Err(error) => Err(format!("{variable}={text}: {error}").into()),
        },
    }
}

/// `cargo test` sets the version, and runs in the package's folder.
pub(super) fn project() -> Project {
    let of_the_checkout = || checkout::commit(&env::current_dir().ok()?);
    let commit = env::var("CRASHGATE_COMMIT").ok().or_else(of_the_checkout);
    Project {
        version: env::var("CARGO_PKG_VERSION").unwrap_or_else(|_| UNKNOWN.into()),
        commit: commit.unwrap_or_else(|| UNKNOWN.into()),
        ..Project::default()
    }
}

/// A type's name without its crate's: `Kv`, or `tests::Kv`.
pub(super) fn name_of<S>() -> &'static str {
    let full = std::any::type_name::<S>();
    full.split_once("::").map_or(full, |(_crate, rest)| rest)
}
