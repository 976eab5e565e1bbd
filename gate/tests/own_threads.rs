//! A store whose own thread rewrites its one file after each write, with or without the writer's lock.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crashgate_gate::{Env, Gate, Report, Result, Subject, Suite};

/// With this variable the compactor takes no lock. Children inherit it.
const UNLOCKED: &str = "COMPACTS_UNLOCKED";
const TEST: &str = "a_compactor_that_takes_the_lock_passes";

struct Register {
    folder: PathBuf,
    lock: Arc<Mutex<()>>,
    compactor: Option<(mpsc::Sender<()>, JoinHandle<io::Result<()>>)>,
}

fn read(folder: &Path) -> io::Result<Vec<u8>> {
    match fs::read(folder.join("value")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other,
    }
}

fn replace(folder: &Path, temporary: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create(folder.join(temporary))?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(folder.join(temporary), folder.join("value"))?;
    File::open(folder)?.sync_all()
}

impl Drop for Register {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.compactor.take() {
            drop(requests);
            // Some stores wait like this. The spinning thread must not keep the turn from the one that it waits for.
            while !thread.is_finished() {
                thread::sleep(Duration::from_micros(10));
            }
            _ = thread.join();
        }
    }
}

impl Subject for Register {
    type Op = u8;
    type Store = Register;
    type Model = Vec<u8>;

    fn open(env: &Env) -> Result<Register> {
        let (folder, lock) = (env.path().to_owned(), Arc::new(Mutex::new(())));
        let (requests, received) = mpsc::channel();
        let (its_folder, its_lock) = (folder.clone(), lock.clone());
        let thread = thread::spawn(move || {
            received.iter().try_for_each(|()| {
                let takes_the_lock = std::env::var_os(UNLOCKED).is_none();
                let _held = takes_the_lock.then(|| its_lock.lock().unwrap());
                replace(&its_folder, "compacted", &read(&its_folder)?)
            })
        });
        Ok(Register {
            folder,
            lock,
            compactor: Some((requests, thread)),
        })
    }

    fn apply(register: &mut Register, value: &u8) -> Result<()> {
        let _held = register.lock.lock().unwrap();
        replace(&register.folder, "new", &[*value])?;
        if let Some((requests, _)) = &register.compactor {
            requests.send(())?;
        }
        Ok(())
    }

    fn step(model: &mut Vec<u8>, value: &u8) {
        *model = vec![*value];
    }

    fn observe(register: &mut Register) -> Result<Vec<u8>> {
        Ok(read(&register.folder)?)
    }
}

#[test]
fn a_compactor_that_takes_the_lock_passes() {
    let gate = Gate::<Register>::new().history(8).scale(0.3);
    let skipped = [Suite::Fuzz, Suite::Faults, Suite::Crash].into_iter();
    let gate = skipped.fold(gate, |gate, suite| gate.skip(suite, "one suite shows it"));
    let gate = gate.skip_check(Suite::Model, "random sequences", "it races by chance");
    gate.run().assert_pass();
}

#[test]
fn a_compactor_without_the_lock_is_caught_and_replayed() {
    let out = tempfile::tempdir().unwrap();
    let run_test = |variables: &[(&str, &str)]| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([TEST, "--exact"]).env(UNLOCKED, "1");
        command.env("CRASHGATE_OUT", out.path());
        command.envs(variables.iter().copied()).output().unwrap()
    };
    assert!(!run_test(&[]).status.success());
    let report = Report::read(&out.path().join(TEST).join("report.json")).unwrap();
    let finding = &report.findings()[0];
    let words = "another order of the store's threads passes";
    assert!(finding.to_string().contains(words), "{finding}");

    let replayed = run_test(&[("CRASHGATE_REPLAY", finding.folder.as_deref().unwrap())]);
    let said = String::from_utf8_lossy(&replayed.stdout);
    assert!(said.contains("not kept"), "{said}");
}
