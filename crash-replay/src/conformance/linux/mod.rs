//! Cuts on Linux: a file system on a loop device, whose image is copied while it is mounted.

mod background;
mod player;
mod volume;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use tempfile::TempDir;

use super::cut::Cut;
use super::error::KernelError;
use crate::{Image, Model, Trace, scratch_dir};
use background::Background;
use player::Player;
use volume::{Mounted, Recipe};

/// Room for the images of one run, which are sparse.
const SCRATCH_BYTES: u64 = 2 << 30;

// Paths in the scratch folder.
/// The image as it was formatted. Each run starts from a copy.
const BLANK_IMAGE: &str = "blank";
const LIVE_IMAGE: &str = "live";
const MOUNT_POINT: &str = "mount";
/// The root of the trace's files.
const DATA: &str = "mount/data";

pub struct LoopDisk {
    model: Model,
    recipe: Recipe,
    scratch: TempDir,
}

impl LoopDisk {
    pub fn with<T: Send>(
        model: Model,
        work: impl FnOnce(Self) -> Result<T, KernelError> + Send,
    ) -> Result<T, KernelError> {
        let skipped = |cause: &str| KernelError::Skipped(cause.into());
        let recipe = Recipe::of(model).ok_or_else(|| skipped("this model is not a file system"))?;
        if !rustix::process::geteuid().is_root() {
            return Err(skipped("mounting disk images needs root"));
        }
        let in_own_namespace = || {
            let disk = enter_mount_namespace().and_then(|()| Self::format(model, recipe));
            work(disk.map_err(|cause| skipped(&cause.to_string()))?)
        };
        let joined = std::thread::scope(|scope| scope.spawn(in_own_namespace).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn format(model: Model, recipe: Recipe) -> io::Result<Self> {
        let scratch = tempfile::Builder::new()
            .prefix("crash-replay-kernel-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(scratch_dir(SCRATCH_BYTES))?;
        let disk = Self {
            model,
            recipe,
            scratch,
        };
        fs::create_dir(disk.path(MOUNT_POINT))?;
        disk.recipe.format(&disk.path(BLANK_IMAGE))?;
        // A kernel that lacks this file system is found out now, while that still counts as a skip.
        disk.mount(&disk.path(BLANK_IMAGE))?;
        Ok(disk)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    fn copy_path(&self, number: usize) -> PathBuf {
        self.path(&format!("cut-{number}"))
    }

    fn mount(&self, image: &Path) -> io::Result<Mounted> {
        Mounted::new(&self.recipe, image, &self.path(MOUNT_POINT))
    }

    /// `points` are in ascending order.
    pub fn cut(&self, trace: &Trace, points: &[usize], seed: u64) -> io::Result<Vec<Cut>> {
        let provoked = self.play_and_copy(trace, points, seed)?;
        fs::remove_file(self.path(LIVE_IMAGE))?;
        // Only now are the copies mounted, since they share the identity of the live file system.
        let mut cuts = Vec::new();
        for (number, provoked) in provoked.into_iter().enumerate() {
            let copy = self.copy_path(number);
            let _recovered = self.mount(&copy)?;
            cuts.push(Cut {
                point: points[number],
                image: Image::load(self.path(DATA))?,
                provoked,
            });
            fs::remove_file(copy)?;
        }
        Ok(cuts)
    }

    /// Copies the image at each point. Returns the background work that came before each copy.
    fn play_and_copy(
        &self,
        trace: &Trace,
        points: &[usize],
        seed: u64,
    ) -> io::Result<Vec<Vec<String>>> {
        let mount_point = self.path(MOUNT_POINT);
        let data = self.path(DATA);
        volume::copy(&self.path(BLANK_IMAGE), &self.path(LIVE_IMAGE))?;
        let mounted = self.mount(&self.path(LIVE_IMAGE))?;
        trace.start.write_to(&data)?;
        rustix::fs::syncfs(File::open(&data)?)?;

        let mut player = Player::new(&data, trace);
        let mut background = Background::new(self.model, &mount_point, seed);
        let mut provoked = Vec::new();
        for (number, &point) in points.iter().enumerate() {
            while player.played() < point {
                player.step()?;
                background.provoke_now_and_then(&player)?;
            }
            background.provoke(&player)?;
            mounted.snapshot(&self.copy_path(number))?;
            provoked.push(background.log().to_vec());
        }
        Ok(provoked)
    }
}

/// Moves the calling thread into a mount namespace of its own.
fn enter_mount_namespace() -> io::Result<()> {
    const NONE: Option<&str> = None;
    let failed = |cause| io::Error::other(format!("cannot make a mount namespace: {cause}"));
    unshare(CloneFlags::CLONE_NEWNS).map_err(failed)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).map_err(failed)?;
    // The namespace came with a umask of its own, which must not alter the modes in a trace.
    rustix::process::umask(rustix::fs::Mode::empty());
    Ok(())
}
