//! `cargo xtask dist`: the binary, and the archive, npm package and wheel that carry it.
//!
//! Each installs with no compiler, no script and no download. The binary is linked statically, so it needs no
//! library of the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;

use crate::{cargo, root, stdout_of};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const TARGET: &str = "x86_64-unknown-linux-gnu";
const ARCHIVE: &str = "crashgate-x86_64-linux.tar.gz";
const LICENSES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const STATIC_PLATFORMS: &str = "manylinux_2_17_x86_64.manylinux2014_x86_64.musllinux_1_1_x86_64";
/// Promises nothing about the host's libraries, so PyPI refuses it.
const THIS_PLATFORM: &str = "linux_x86_64";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Package this binary, for tests on this machine, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The folder for the packages [default: target/dist]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (built, platforms) = match args.binary {
        Some(binary) => (binary, THIS_PLATFORM),
        None => (build()?, STATIC_PLATFORMS),
    };
    let dist = args.into.unwrap_or_else(|| root().join("target/dist"));
    let binary = dist.join("crashgate");
    // Read first, since the two may be one file.
    let bytes = fs::read(&built).with_context(|| format!("cannot read {}", built.display()))?;
    write(&binary, &bytes, 0o755)?;

    let made = [
        archive(&bytes, &dist)?,
        npm_package(&bytes, &dist)?,
        wheel(&binary, platforms, &dist)?,
    ];
    for file in [binary].iter().chain(&made) {
        println!("{}", file.display());
    }
    Ok(())
}

fn build() -> anyhow::Result<PathBuf> {
    let target_dir = root().join("target");
    // Naming the target keeps the flag away from build scripts and procedural macros, which cannot be static.
    stdout_of(
        cargo(root())
            .args(["build", "--locked", "--release", "--bin", "crashgate"])
            .args(["--target", TARGET, "--target-dir"])
            .arg(&target_dir)
            .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static"),
    )?;
    Ok(target_dir.join(TARGET).join("release/crashgate"))
}

fn archive(binary: &[u8], dist: &Path) -> anyhow::Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    write(&stage.path().join("crashgate"), binary, 0o755)?;
    copy_into(stage.path(), LICENSES)?;
    let members = [&["crashgate"][..], &LICENSES].concat();
    tar(stage.path(), &members, dist.join(ARCHIVE))
}

fn npm_package(binary: &[u8], dist: &Path) -> anyhow::Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let package = stage.path().join("package");
    write(&package.join("bin/crashgate"), binary, 0o755)?;
    copy_into(&package, LICENSES)?;
    let sources = ["README.md", "npm/index.js", "npm/index.d.ts"];
    copy_into(&package, sources.map(|it| format!("packaging/{it}")))?;

    let manifest = fs::read(root().join("packaging/npm/package.json"))?;
    let mut manifest: serde_json::Value = serde_json::from_slice(&manifest)?;
    manifest["version"] = VERSION.into();
    // npm accepts a package from a workflow only if it names that workflow's repository.
    if let Ok(repository) = std::env::var("GITHUB_REPOSITORY") {
        manifest["repository"] = format!("github:{repository}").into();
    }
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    write(&package.join("package.json"), &manifest, 0o644)?;
    let file = dist.join(format!("crashgate-{VERSION}.tgz"));
    tar(stage.path(), &["package"], file)
}

fn wheel(binary: &Path, platforms: &str, dist: &Path) -> anyhow::Result<PathBuf> {
    let printed = stdout_of(
        Command::new("python3")
            .arg(root().join("packaging/python/build_wheel.py"))
            .args([binary, dist])
            .args([VERSION, platforms]),
    )?;
    Ok(printed.trim_end().into())
}

/// The same members give the same bytes, whoever packs them and when.
fn tar(stage: &Path, members: &[&str], file: PathBuf) -> anyhow::Result<PathBuf> {
    stdout_of(
        Command::new("tar")
            .args([
                "--sort=name",
                "--mtime=2020-01-01T00:00Z",
                "--mode=a+rX,go-w",
            ])
            .args(["--owner=0", "--group=0", "--numeric-owner", "-czf"])
            .arg(&file)
            .arg("-C")
            .arg(stage)
            .args(members),
    )?;
    Ok(file)
}

/// Copies files of the checkout, without their folders.
fn copy_into(dir: &Path, sources: impl IntoIterator<Item: AsRef<Path>>) -> anyhow::Result<()> {
    for source in sources {
        let source = root().join(source);
        let name = source.file_name().expect("each source is a file");
        fs::copy(&source, dir.join(name))
            .with_context(|| format!("cannot copy {}", source.display()))?;
    }
    Ok(())
}

fn write(file: &Path, bytes: &[u8], mode: u32) -> anyhow::Result<()> {
    fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| fs::write(file, bytes))
        .and_then(|()| fs::set_permissions(file, fs::Permissions::from_mode(mode)))
        .with_context(|| format!("cannot write {}", file.display()))
}
