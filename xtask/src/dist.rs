//! `cargo xtask dist`: the binaries, and the archives, wheels and npm package that carry them.
//!
//! Each installs with no compiler, no script and no download. A binary is linked statically, so it needs no
//! library of the host. Each processor has an archive and a wheel of its own. npm keeps one file for a version, so
//! that one carries every binary.

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};

use crate::{cargo, root, stdout_of};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENSES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const STATIC_PLATFORMS: &[&str] = &["manylinux_2_17", "manylinux2014", "musllinux_1_1"];
/// Promises nothing about the host's libraries, so PyPI refuses it.
const THIS_PLATFORM: &[&str] = &["linux"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The processors to build for. Another than this machine's needs its Rust target and its gcc
    #[arg(long, value_delimiter = ',', default_value = ARCH)]
    arch: Vec<Arch>,
    /// Package this binary, for tests, and build none. Give one for each processor
    #[arg(long, value_name = "FILE", conflicts_with = "arch")]
    binary: Vec<PathBuf>,
    /// The folder for the packages [default: target/dist]
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    /// As Rust, `uname -m` and a wheel's tags have it.
    fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    fn npm_name(self) -> &'static str {
        match self {
            Self::X86_64 => "x64",
            Self::Aarch64 => "arm64",
        }
    }

    /// By `e_machine` in the ELF header, so that no package is tagged for a processor that cannot run it.
    fn of(binary: &[u8]) -> anyhow::Result<Self> {
        match binary.strip_prefix(b"\x7fELF").and(binary.get(18..20)) {
            Some([62, 0]) => Ok(Self::X86_64),
            Some([183, 0]) => Ok(Self::Aarch64),
            _ => bail!("it is no ELF binary for x86-64 or arm64"),
        }
    }
}

type Binaries = BTreeMap<Arch, Vec<u8>>;

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (files, platforms) = if args.binary.is_empty() {
        let built: anyhow::Result<_> = args.arch.into_iter().map(build).collect();
        (built?, STATIC_PLATFORMS)
    } else {
        (args.binary, THIS_PLATFORM)
    };
    // Read first, since one of them may be about to be written over.
    let binaries = read_binaries(&files)?;
    let dist = args.into.unwrap_or_else(|| root().join("target/dist"));
    fs::create_dir_all(&dist).with_context(|| format!("cannot make {}", dist.display()))?;

    let mut made = Vec::new();
    for (&arch, bytes) in &binaries {
        if arch.name() == ARCH {
            let binary = dist.join("crashgate");
            write(&binary, bytes, 0o755)?;
            made.push(binary);
        }
        made.push(archive(arch, bytes, &dist)?);
        made.push(wheel(arch, bytes, platforms, &dist)?);
    }
    made.push(npm_package(&binaries, &dist)?);
    for file in made {
        println!("{}", file.display());
    }
    Ok(())
}

fn build(arch: Arch) -> anyhow::Result<PathBuf> {
    let name = arch.name();
    let target = format!("{name}-unknown-linux-gnu");
    let target_dir = root().join("target");
    let mut command = cargo(root());
    // Naming the target keeps the flag away from build scripts and procedural macros, which cannot be static.
    command
        .args(["build", "--locked", "--release", "--bin", "crashgate"])
        .args(["--target", &target, "--target-dir"])
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    if name != ARCH {
        command.arg(format!(
            "--config=target.{target}.linker='{name}-linux-gnu-gcc'"
        ));
    }
    stdout_of(&mut command)?;
    Ok(target_dir.join(target).join("release/crashgate"))
}

fn read_binaries(files: &[PathBuf]) -> anyhow::Result<Binaries> {
    let mut binaries = Binaries::new();
    for file in files {
        let shown = file.display();
        let bytes = fs::read(file).with_context(|| format!("cannot read {shown}"))?;
        let arch = Arch::of(&bytes).with_context(|| format!("cannot package {shown}"))?;
        let is_first = binaries.insert(arch, bytes).is_none();
        ensure!(is_first, "{shown} is a second binary for {}", arch.name());
    }
    Ok(binaries)
}

fn archive(arch: Arch, binary: &[u8], dist: &Path) -> anyhow::Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    write(&stage.path().join("crashgate"), binary, 0o755)?;
    copy_into(stage.path(), LICENSES)?;
    let members = [&["crashgate"][..], &LICENSES].concat();
    let file = dist.join(format!("crashgate-{}-linux.tar.gz", arch.name()));
    tar(stage.path(), &members, file)
}

fn npm_package(binaries: &Binaries, dist: &Path) -> anyhow::Result<PathBuf> {
    let stage = tempfile::tempdir()?;
    let package = stage.path().join("package");
    let bin = package.join("bin");
    for (arch, bytes) in binaries {
        write(
            &bin.join(format!("crashgate-{}", arch.npm_name())),
            bytes,
            0o755,
        )?;
    }
    copy_into(&bin, ["packaging/npm/crashgate"])?;
    copy_into(&package, LICENSES)?;
    let sources = ["README.md", "npm/index.js", "npm/index.d.ts"];
    copy_into(&package, sources.map(|it| format!("packaging/{it}")))?;

    let manifest = fs::read(root().join("packaging/npm/package.json"))?;
    let mut manifest: serde_json::Value = serde_json::from_slice(&manifest)?;
    manifest["version"] = VERSION.into();
    manifest["cpu"] = binaries.keys().map(|arch| arch.npm_name()).collect();
    // npm accepts a package from a workflow only if it names that workflow's repository.
    if let Ok(repository) = std::env::var("GITHUB_REPOSITORY") {
        manifest["repository"] = format!("github:{repository}").into();
    }
    let manifest = serde_json::to_vec_pretty(&manifest)?;
    write(&package.join("package.json"), &manifest, 0o644)?;
    let file = dist.join(format!("crashgate-{VERSION}.tgz"));
    tar(stage.path(), &["package"], file)
}

fn wheel(arch: Arch, binary: &[u8], platforms: &[&str], dist: &Path) -> anyhow::Result<PathBuf> {
    let staged = tempfile::NamedTempFile::new()?;
    write(staged.path(), binary, 0o755)?;
    let tags = platforms.iter().map(|it| format!("{it}_{}", arch.name()));
    let printed = stdout_of(
        Command::new("python3")
            .arg(root().join("packaging/python/build_wheel.py"))
            .args([staged.path(), dist])
            .args([VERSION, &Vec::from_iter(tags).join(".")]),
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
