//! Lets a test serve as the program that it records.

use crash_replay::Program;

/// The calling test, as a program that runs `body` and nothing else.
pub fn this_test(body: impl FnOnce()) -> Program {
    if std::env::var_os("CRASHGATE_DIR").is_some() {
        body();
        std::process::exit(0);
    }
    let name = std::thread::current().name().unwrap().to_owned();
    Program::new(std::env::current_exe().unwrap()).args(["--exact", "--nocapture", &name])
}
