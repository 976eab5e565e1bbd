//! The flags that the commands of every layout share, and what may stand in their way.

use crash_replay::Content;
use crashgate_gate::{Command, Obstacle};

use super::batch_lines;

/// The ways to type a command that reads a batch. One with invalid lines is refused, unless they are skipped.
pub(super) fn with_a_batch(arguments: &str, bytes: &Content) -> Vec<Command> {
    let plain = Command::new(arguments, bytes);
    let is_an_object = |line: &&[u8]| line.starts_with(b"{");
    let mut commands = match batch_lines(bytes).iter().all(is_an_object) {
        true => vec![plain],
        false => vec![plain.clone().with("--skip-invalid"), plain.refused()],
    };
    commands.push(commands[0].against(Obstacle::UnreadableInput));
    commands
}

/// The same commands, and the first from inside the store's folder, and with its result as JSON behind the lock of
/// each of these `folders`.
pub(super) fn writing(mut commands: Vec<Command>, folders: &[&str]) -> Vec<Command> {
    let impatient = commands[0].clone().with("--json").with("--wait=0s");
    let locked_out = |folder: &&str| impatient.against(Obstacle::HeldLock(folder.to_string()));
    commands.push(commands[0].from_inside());
    commands.extend(folders.iter().map(locked_out));
    commands
}

/// The same commands, and dry runs of the first.
pub(super) fn and_dry_runs(mut commands: Vec<Command>) -> Vec<Command> {
    let dry_run = commands[0].dry("--dry-run");
    commands.extend([dry_run.clone().with("--json"), dry_run]);
    commands
}

/// A command that prints what is stored, and the same onto a full disk.
pub(super) fn reading(arguments: &str) -> Vec<Command> {
    let read = Command::reading(arguments);
    vec![read.against(Obstacle::FullOutput), read]
}
