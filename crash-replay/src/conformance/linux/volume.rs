//! Disk images: formatted, mounted through a loop device, and copied.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::Model;

/// A copy is taken again, up to this often, while the device is being written.
const COPY_TRIES_MAX: usize = 200;
const COPY_RETRY_DELAY: Duration = Duration::from_millis(5);

/// How to make and mount one kind of file system.
pub struct Recipe {
    kind: &'static str,
    format_options: &'static [&'static str],
    /// The timed commit is put off, so that a run depends only on its seed.
    mount_options: &'static str,
}

impl Recipe {
    /// The least that XFS accepts. Images are sparse.
    const IMAGE_BYTES: u64 = 300 << 20;

    pub fn of(model: Model) -> Option<Self> {
        const EXT4: &[&str] = &[
            "-b4096",
            "-N8192",
            "-Elazy_itable_init=0,lazy_journal_init=0",
            "-O^fast_commit",
        ];
        let (kind, format_options, mount_options) = match model {
            Model::Ext4Journal => ("ext4", EXT4, "data=journal,commit=600"),
            Model::Ext4 => ("ext4", EXT4, "data=ordered,commit=600"),
            Model::Xfs => ("xfs", &[][..], "nouuid"),
            Model::Btrfs => ("btrfs", &[][..], "commit=300"),
            // No file system stands behind the others, so no cut can test them.
            _ => return None,
        };
        Some(Self {
            kind,
            format_options,
            mount_options,
        })
    }

    pub fn format(&self, image: &Path) -> io::Result<()> {
        File::create_new(image)?.set_len(Self::IMAGE_BYTES)?;
        run(Command::new(format!("mkfs.{}", self.kind))
            .arg("-q")
            .args(self.format_options)
            .arg(image))
        .map(drop)
    }
}

/// Runs a command to its end, and returns what it printed.
fn run(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|cause| io::Error::other(format!("cannot run {program}: {cause}")))?;
    if !output.status.success() {
        return Err(io::Error::other(format!(
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Copies an image, and keeps it sparse.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    run(Command::new("cp").arg("--sparse=always").arg(from).arg(to)).map(drop)
}

/// A mounted image. Dropping it unmounts, which also frees the loop device.
pub struct Mounted {
    image: PathBuf,
    at: PathBuf,
    /// The file in which the kernel counts the device's requests.
    statistics: PathBuf,
}

impl Mounted {
    pub fn new(recipe: &Recipe, image: &Path, at: &Path) -> io::Result<Self> {
        let device = run(Command::new("losetup")
            .args(["--find", "--show"])
            .arg(image))?;
        // Detaching a device that is in use only marks it to be freed by its last user, and the
        // open file keeps anyone else from being given it in between.
        let held = File::open(&device);
        run(Command::new("losetup").args(["--detach", &device]))?;
        let _held = held?;
        mount(
            Some(&*device),
            at,
            Some(recipe.kind),
            MsFlags::empty(),
            Some(recipe.mount_options),
        )
        .map_err(|cause| io::Error::other(format!("cannot mount {}: {cause}", recipe.kind)))?;
        let statistics = Path::new("/sys/block")
            .join(device.trim_start_matches("/dev/"))
            .join("stat");
        Ok(Self {
            image: image.into(),
            at: at.into(),
            statistics,
        })
    }

    /// Copies the image as it was at one instant. A copy counts only if the device's counters show
    /// that no write was under way or arrived meanwhile.
    pub fn snapshot(&self, to: &Path) -> io::Result<()> {
        /// A column of the device's `stat` file.
        const REQUESTS_IN_FLIGHT: usize = 8;
        for _ in 0..COPY_TRIES_MAX {
            let before = fs::read_to_string(&self.statistics)?;
            if before.split_whitespace().nth(REQUESTS_IN_FLIGHT) == Some("0") {
                copy(&self.image, to)?;
                if fs::read_to_string(&self.statistics)? == before {
                    return Ok(());
                }
            }
            std::thread::sleep(COPY_RETRY_DELAY);
        }
        Err(io::Error::other(
            "the loop device never became quiet enough to copy",
        ))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        // Should this fail, the mount still goes with its namespace.
        _ = umount2(&self.at, MntFlags::MNT_DETACH);
    }
}
