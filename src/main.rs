//! The `crashgate` command.

/// Judging a crash state is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    crashgate::cli::main()
}
