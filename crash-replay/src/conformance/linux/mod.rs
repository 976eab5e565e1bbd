//! Real power cuts on Linux.

mod background;
mod player;
mod volume;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use super::{Cut, KernelError};
use crate::{Image, Model, OpKind, PAGE_BYTES, Trace};
use player::Player;
use volume::{Mounted, Recipe};

/// Room in memory for the images of one run, which are sparse.
const SCRATCH_BYTES: u64 = 2 << 30;
/// The chance of background work after an operation. Before a cut it is certain to be considered.
const PROVOKED_BETWEEN_OPS: f64 = 0.15;

pub struct Rig {
    model: Model,
    recipe: Recipe,
    scratch: TempDir,
}

impl Rig {
    pub fn with<T: Send>(
        model: Model,
        work: impl FnOnce(Self) -> Result<T, KernelError> + Send,
    ) -> Result<T, KernelError> {
        let skipped = |cause: &str| KernelError::Skipped(cause.into());
        let recipe = Recipe::of(model).ok_or_else(|| skipped("this model is not a file system"))?;
        if !rustix::process::geteuid().is_root() {
            return Err(skipped("mounting disk images needs root"));
        }
        let isolated =
            || work(Self::new(model, recipe).map_err(|cause| skipped(&cause.to_string()))?);
        std::thread::scope(|scope| scope.spawn(isolated).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Moves the calling thread into a mount namespace of its own.
    fn new(model: Model, recipe: Recipe) -> io::Result<Self> {
        unshare(CloneFlags::CLONE_NEWNS)
            .and_then(|()| {
                mount(
                    None::<&str>,
                    "/",
                    None::<&str>,
                    MsFlags::MS_REC | MsFlags::MS_PRIVATE,
                    None::<&str>,
                )
            })
            .map_err(|cause| io::Error::other(format!("cannot make a mount namespace: {cause}")))?;
        // The namespace came with a umask of its own, which must not alter the modes in a trace.
        rustix::process::umask(rustix::fs::Mode::empty());
        let parent = crate::scratch_dir(SCRATCH_BYTES);
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let scratch = tempfile::Builder::new()
            .prefix("crash-replay-kernel-")
            .permissions(private)
            .tempdir_in(parent)?;
        let rig = Self {
            model,
            recipe,
            scratch,
        };
        fs::create_dir(rig.path("mount"))?;
        rig.recipe.format(&rig.path("blank"))?;
        rig.mount(&rig.path("blank"))?;
        Ok(rig)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn mount(&self, image: &Path) -> io::Result<Mounted> {
        Mounted::new(&self.recipe, image, &self.path("mount"))
    }

    pub fn cut(&self, trace: &Trace, points: &[usize], seed: u64) -> io::Result<Vec<Cut>> {
        let (live, data) = (self.path("live"), self.path("mount/data"));
        let snapshot = |number: usize| self.path(&format!("cut-{number}"));
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut cuts = Vec::new();
        let mut provoked = Vec::new();

        volume::copy(&self.path("blank"), &live)?;
        let mounted = self.mount(&live)?;
        trace.start.write_to(&data)?;
        rustix::fs::syncfs(File::open(&data)?)?;
        let mut player = Player::new(&data, trace);
        for &point in points {
            while player.played() < point {
                player.step()?;
                if rng.random_bool(PROVOKED_BETWEEN_OPS) {
                    self.provoke(trace, &player, &mut rng, &mut provoked)?;
                }
            }
            self.provoke(trace, &player, &mut rng, &mut provoked)?;
            mounted.snapshot(&snapshot(cuts.len()))?;
            cuts.push(Cut {
                point,
                image: Image::default(),
                provoked: provoked.clone(),
            });
        }
        // Only now are the copies mounted, since they share the identity of the live file system.
        drop(player);
        drop(mounted);
        fs::remove_file(live)?;
        for (number, cut) in cuts.iter_mut().enumerate() {
            let _recovered = self.mount(&snapshot(number))?;
            cut.image = Image::load(&data)?;
            fs::remove_file(snapshot(number))?;
        }
        Ok(cuts)
    }

    /// Writes back up to two pages that the trace has written, and then perhaps commits.
    fn provoke(
        &self,
        trace: &Trace,
        player: &Player,
        rng: &mut ChaCha8Rng,
        log: &mut Vec<String>,
    ) -> io::Result<()> {
        let mut pages = Vec::new();
        for op in &trace.ops[..player.played()] {
            let (ino, bytes) = match &op.kind {
                OpKind::Write { ino, offset, data } => (ino, *offset..offset + data.len() as u64),
                OpKind::Truncate { ino, len } => (ino, *len..*len),
                _ => continue,
            };
            if let Some(path) = player.live.paths(*ino).pop() {
                pages.extend(
                    (bytes.start / PAGE_BYTES..bytes.end.div_ceil(PAGE_BYTES))
                        .map(|page| (path.clone(), page)),
                );
            }
        }
        let mut note = |what: &str| log.push(format!("after #{}: {what}", player.played()));
        for _ in 0..*[0, 0, 1, 1, 2].choose(rng).expect("not empty") {
            if let Some((path, page)) = pages.choose(rng) {
                background::write_back(&self.path("mount/data").join(path), *page)?;
                note(&format!("writeback of page {page} of {}", path.display()));
            }
        }
        match rng.random_range(0..6) {
            0..2 if self.model == Model::Btrfs => {
                note("commit");
                background::commit_btrfs(&self.path("mount"))
            }
            0..3 => {
                note("fsync of an unrelated file");
                background::sync_unrelated_file(&self.path("mount"))
            }
            _ => Ok(()),
        }
    }
}
