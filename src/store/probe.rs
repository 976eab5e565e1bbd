//! For tests: a temporary folder whose file calls can be counted and interfered with, and whose clock
//! moves only when it is told to.
#![allow(clippy::disallowed_methods)]

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use super::disk::{Disk, RealVfs, Step, Vfs};
use crashgate_vfs::{Call, Layer};

type Hook = Box<dyn FnMut(&Probe, Call, &Path) -> io::Result<()> + Send>;

#[derive(Clone)]
pub(crate) struct Probe(Arc<State>);

struct State {
    folder: tempfile::TempDir,
    now_ms: AtomicI64,
    calls: Mutex<Vec<(Call, PathBuf)>>,
    steps: Mutex<Vec<String>>,
    hook: Mutex<Option<Hook>>,
}

impl Probe {
    pub(crate) fn new() -> Probe {
        Probe(Arc::new(State {
            folder: tempfile::tempdir().unwrap(),
            now_ms: RealVfs.now_ms().into(),
            calls: Mutex::default(),
            steps: Mutex::default(),
            hook: Mutex::default(),
        }))
    }

    pub(crate) fn disk(&self) -> Disk {
        Disk {
            patience: Duration::ZERO,
            ..Disk::over(self.clone().over(Arc::new(RealVfs)))
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.folder.path().join(name)
    }

    /// Replaces a file, unseen.
    pub(crate) fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("new"), bytes).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    pub(crate) fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn set_modified(&self, name: &str, epoch_ms: i64) {
        let time = UNIX_EPOCH + Duration::from_millis(epoch_ms as u64);
        fs::File::open(self.path(name))
            .unwrap()
            .set_modified(time)
            .unwrap();
    }

    pub(crate) fn clock_ms(&self) -> i64 {
        self.0.now_ms.load(SeqCst)
    }

    pub(crate) fn wait(&self, ms: i64) {
        self.0.now_ms.fetch_add(ms, SeqCst);
    }

    /// Runs `hook` before each `call` on a path that ends in `ending`. Its error fails the call.
    pub(crate) fn on(
        &self,
        call: Call,
        ending: &'static str,
        mut hook: impl FnMut(&Probe) -> io::Result<()> + Send + 'static,
    ) {
        *self.0.hook.lock().unwrap() = Some(Box::new(move |probe, made, path| {
            if made == call && ends_in(path, ending) {
                hook(probe)
            } else {
                Ok(())
            }
        }));
    }

    /// As [`on`](Probe::on), for the first such call only.
    pub(crate) fn once(
        &self,
        call: Call,
        ending: &'static str,
        hook: impl FnOnce(&Probe) -> io::Result<()> + Send + 'static,
    ) {
        let mut hook = Some(hook);
        self.on(call, ending, move |probe| {
            hook.take().map_or(Ok(()), |hook| hook(probe))
        });
    }

    /// Starts the count of calls and steps anew.
    pub(crate) fn forget(&self) {
        self.0.calls.lock().unwrap().clear();
        self.0.steps.lock().unwrap().clear();
    }

    pub(crate) fn count(&self, call: Call, ending: &str) -> usize {
        self.0
            .calls
            .lock()
            .unwrap()
            .iter()
            .filter(|(made, path)| *made == call && ends_in(path, ending))
            .count()
    }

    pub(crate) fn steps(&self) -> Vec<String> {
        self.0.steps.lock().unwrap().clone()
    }
}

fn ends_in(path: &Path, ending: &str) -> bool {
    path.to_string_lossy().ends_with(ending)
}

impl Layer for Probe {
    fn before(&self, call: Call, path: &Path) -> io::Result<()> {
        self.0.calls.lock().unwrap().push((call, path.into()));
        self.0
            .hook
            .lock()
            .unwrap()
            .as_mut()
            .map_or(Ok(()), |hook| hook(self, call, path))
    }

    fn now_ms(&self, _: &dyn Vfs) -> i64 {
        self.clock_ms()
    }

    fn sleep(&self, _: &dyn Vfs, duration: Duration) {
        self.wait(duration.as_millis() as i64);
    }

    fn step(&self, _: &dyn Vfs, step: Step) -> bool {
        self.0.steps.lock().unwrap().push(step.to_string());
        false
    }
}
