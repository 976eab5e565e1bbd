//! One frame of any language, and whose code it is.
//!
//! Ownership goes by where package managers and toolchains put things, not by the project's folder: a program
//! is often checked from somewhere else.

use std::path::Path;

use crate::origin::{Language, Source};

/// Programs whose own frames say nothing of the script that they run. A version may follow the name.
const INTERPRETERS: &[&str] = &[
    "awk", "bun", "deno", "dotnet", "gawk", "java", "jvm", "lua", "luajit", "mawk", "node",
    "nodejs", "perl", "php", "pypy", "python", "ruby", "tcl", "tclsh",
];
const SHELLS: &[&str] = &["ash", "bash", "busybox", "dash", "fish", "ksh", "sh", "zsh"];
/// Whoever runs these can run `sync` too.
const FILE_COMMANDS: &[&str] = &[
    "cat", "cp", "dd", "install", "ln", "mkdir", "mv", "rm", "rmdir", "sed", "sync", "tee",
    "touch", "truncate",
];
const RUNTIME_LIBRARIES: &[&str] = &[
    "ld", "asan", "c", "c++", "gcc_s", "pthread", "std", "stdc++", "tsan", "uv",
];
const RUNTIME_FOLDERS: &[&str] = &[
    "/rustc/",
    "/rustlib/",
    "/rust/deps/",
    "/usr/include/",
    "/include/c++/",
    "/sysdeps/",
    "/libio/",
    "/lib-dynload/",
    "/concurrent/futures/",
    "/asyncio/",
    "/threading.py",
];
/// How the functions of the standard libraries of Rust, C++ and Go begin.
#[rustfmt::skip]
const RUNTIME_PREFIXES: &[&str] = &[
    "std::", "core::", "alloc::", "__gnu_cxx::",
    "archive/", "bufio.", "bytes.", "compress/", "encoding/", "fmt.", "internal/", "io.", "io/", "log.", "log/",
    "os.", "runtime.", "runtime/", "strings.", "sync.", "syscall.", "text/",
];
/// The C library's functions that do not begin with `_`, as a static binary has them.
#[rustfmt::skip]
const C_FUNCTIONS: &[&str] = &[
    "chmod", "creat", "exit", "fchmod", "fclose", "fdatasync", "fflush", "fopen", "fprintf", "fputs", "fsync",
    "ftruncate", "fwrite", "link", "mkdir", "msync", "new_do_write", "open", "openat", "printf", "puts", "pwrite",
    "remove", "rename", "renameat", "rmdir", "symlink", "syscall", "truncate", "unlink", "unlinkat", "write", "writev",
];
const LIBRARY_FOLDERS: &[&str] = &[
    "/node_modules/",
    "/site-packages/",
    "/dist-packages/",
    "/lib/python",
    "/registry/src/",
    "/git/checkouts/",
    "/pkg/mod/",
    "/vendor/",
];
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin",
    "/lib",
    "/lib64",
    "/nix/store",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/sbin",
    "/usr/share",
];

#[derive(Clone, Debug)]
pub struct Frame {
    /// The source file or, with no line, the binary.
    pub file: String,
    pub line: Option<u32>,
    pub function: Option<String>,
}

/// From the nearest to the user to the farthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Project,
    Library,
    /// The language itself. Every call passes through it, so it is never shown.
    Runtime,
}

impl Frame {
    pub fn owner(&self) -> Owner {
        let is_in = |folders: &[&str]| folders.iter().any(|it| self.file.contains(it));
        let is_builtin = self.file.starts_with("node:") || self.file.starts_with("<frozen ");
        let is_installed = |folder: &&str| Path::new(&self.file).starts_with(folder);
        if is_builtin || is_in(RUNTIME_FOLDERS) || self.is_standard_function() {
            Owner::Runtime
        } else if is_in(LIBRARY_FOLDERS) || SYSTEM_FOLDERS.iter().any(is_installed) {
            Owner::Library
        } else {
            Owner::Project
        }
    }

    fn is_standard_function(&self) -> bool {
        let name = self.function.as_deref().unwrap_or_default();
        let has_prefix = |prefix: &&str| name.trim_start_matches('<').starts_with(prefix);
        match self.line {
            // A line elsewhere is the user's, even in `impl Write for File`. Go keeps its library anywhere.
            Some(_) if self.file.ends_with(".go") || self.file.ends_with(".s") => {
                RUNTIME_PREFIXES.iter().any(has_prefix)
            }
            Some(_) => false,
            None => {
                name.starts_with('_')
                    || C_FUNCTIONS.contains(&name.trim_end_matches("64"))
                    || RUNTIME_PREFIXES.iter().any(has_prefix)
            }
        }
    }

    /// Whether it is one of the functions of Rust's library into which no caller of files is ever inlined. Reading
    /// that library's debug information would cost more than all else.
    pub fn is_rust_file_call(&self) -> bool {
        let name = self.function.as_deref().unwrap_or_default();
        let prefixes = [
            "std::fs::",
            "std::sys::fs::",
            "std::sys::fd::",
            "<std::sys::fs::",
            "<std::fs::File as std::",
            "<std::fs::File>::",
            "<std::fs::OpenOptions>::",
        ];
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The language of a frame of native code.
    pub fn language(&self) -> Option<Language> {
        self.line?;
        match self.file.rsplit_once('.')?.1 {
            "c" | "h" | "cc" | "cpp" | "cxx" | "hpp" => Some(Language::C),
            "go" => Some(Language::Go),
            "rs" => Some(Language::Rust),
            _ => None,
        }
    }
}

impl From<Frame> for Source {
    fn from(frame: Frame) -> Self {
        Self {
            file: frame.file,
            line: frame.line,
            function: frame.function,
            command: None,
        }
    }
}

/// A binary's name without `lib` and its version: `python` for `libpython3.11.so.1.0`.
pub fn family(binary: &Path) -> &str {
    let name = binary.file_name().and_then(|it| it.to_str());
    let name = name.unwrap_or_default();
    let is_library = name.contains(".so");
    let name = name.strip_prefix("lib").unwrap_or(name);
    // A user's `node-store` is not Node, but `libc-2.31.so` is the C library.
    let ends_it = |it: char| it.is_ascii_digit() || it == '.' || (is_library && it == '-');
    name.split(ends_it).next().unwrap_or_default()
}

pub fn is_interpreter(binary: &Path) -> bool {
    INTERPRETERS.contains(&family(binary)) || SHELLS.contains(&family(binary))
}

pub fn is_runtime(binary: &Path) -> bool {
    let is_library = binary.to_string_lossy().contains(".so");
    is_interpreter(binary) || (is_library && RUNTIME_LIBRARIES.contains(&family(binary)))
}

/// Whose code a binary is, by where it is installed. Its debug information names files on the machine that built it,
/// which could pass for the user's own.
pub fn owner_of(binary: &Path) -> Owner {
    let path = binary.to_string_lossy();
    let is_in = |folders: &[&str]| folders.iter().any(|it| path.contains(it));
    if is_runtime(binary) || is_in(RUNTIME_FOLDERS) {
        Owner::Runtime
    } else if is_in(LIBRARY_FOLDERS) {
        Owner::Library
    } else {
        Owner::Project
    }
}

pub fn is_file_command(binary: &Path) -> bool {
    FILE_COMMANDS.contains(&family(binary))
}

pub fn is_shell_command(binary: &Path) -> bool {
    SHELLS.contains(&family(binary)) || is_file_command(binary)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_belong_to_the_project_a_library_or_the_runtime() {
        use Owner::*;
        #[rustfmt::skip]
        let frames = [
            ("/usr/src/app/store.py", Some(1), "_save", Project),
            ("/app/.venv/lib/python3.12/site-packages/tinydb/storages.py", Some(1), "write", Library),
            ("/app/node_modules/conf/index.js", Some(1), "set", Library),
            ("/home/u/.cargo/registry/src/index/sled-1.0.0/src/log.rs", Some(1), "sled::log::flush", Library),
            ("/rustc/5980/library/std/src/fs.rs", Some(1), "std::fs::write", Runtime),
            ("/app/src/lib.rs", Some(1), "<std::fs::File as app::Save>::save", Project),
            ("/opt/go/src/os/file.go", Some(1), "os.Rename", Runtime),
            ("/app/main.go", Some(1), "main.save", Project),
            ("/app/static", None, "__libc_write", Runtime),
            ("/app/static", None, "save", Project),
            ("/usr/lib/libsqlite3.so.0", None, "sqlite3_step", Library),
        ];
        for (file, line, function, owner) in frames {
            let frame = Frame {
                file: file.into(),
                line,
                function: Some(function.into()),
            };
            assert_eq!(frame.owner(), owner, "{frame:?}");
        }
    }

    #[test]
    fn a_name_that_only_starts_like_a_runtime_is_none() {
        let names = ["python3.11", "libc-2.31.so", "node-store", "libcrypto.so.3"];
        let verdicts = names.map(|name| is_runtime(name.as_ref()));
        assert_eq!(verdicts, [true, true, false, false]);
    }
}
