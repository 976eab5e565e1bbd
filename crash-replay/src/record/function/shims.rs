//! Version managers such as pyenv and asdf put a script in front of the interpreter, which takes several times as
//! long to run as the interpreter takes to start. So that script is asked once where the interpreter is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use super::Runtime;
use crate::Program;

/// For each shim and project, what it starts.
static KNOWN: Mutex<Vec<([PathBuf; 2], OsString)>> = Mutex::new(Vec::new());

/// What to start for a function of the project in `root`. Any launcher that is no shim is left to do its work.
pub fn interpreter(runtime: &Runtime, program: &Program, root: &Path) -> OsString {
    let name = runtime.command[0];
    let own_path = program
        .environment
        .iter()
        .rfind(|(variable, _)| variable == "PATH");
    let search_path = own_path
        .map(|it| it.1.clone())
        .or_else(|| std::env::var_os("PATH"));
    let search_path = search_path.unwrap_or_default();
    let folder = std::env::split_paths(&search_path).find(|folder| folder.join(name).is_file());
    let Some(shim) = folder
        .filter(|it| it.ends_with("shims"))
        .map(|it| it.join(name))
    else {
        return name.into();
    };

    let key = [shim, Path::new(".").join(root)];
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, interpreter)) = known.iter().find(|(other, _)| *other == key) {
        return interpreter.clone();
    }
    // The project's folder holds the file that names its version.
    let asked = Command::new(&key[0])
        .args(runtime.own_path)
        .envs(program.environment.iter().cloned())
        .current_dir(&key[1])
        .stdin(Stdio::null())
        .output();
    let printed = asked.map(|it| OsString::from_vec(it.stdout.trim_ascii_end().into()));
    let interpreter = printed
        .ok()
        .filter(|it| Path::new(it).is_file())
        .unwrap_or(name.into());
    known.push((key, interpreter.clone()));
    interpreter
}
