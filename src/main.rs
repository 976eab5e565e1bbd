//! The `crashgate` command.

fn main() -> std::process::ExitCode {
    crashgate::cli::main()
}
