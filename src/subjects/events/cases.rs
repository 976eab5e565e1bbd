//! The named scenarios, the races, and the cases that raw bytes spell.

use crashgate_gate::{Actor, Case, Closure, Files, Moves, Profile, Race, Scenario, SetupStep};
use crashgate_model::events::Row;

use super::EventsSubject;
use super::op::{Line, Op, line};
use super::script::{COMMAND, KINDS, MESSAGE, REASONING, Script, TIGHT_BYTE_BUDGET, item};
use super::state::State;

const ONE_ROW: &str = r#"{"id":"typed","thread_id":"a","sequence":99,"type":"system/operation","data":"{}","created_at":1}"#;
const READ_COMMAND: &str = "events timeline store/events.db --thread a";

fn case(setup: impl IntoIterator<Item = Op>, ops: Vec<Op>) -> Case<EventsSubject> {
    Case::new(EventsSubject::default(), Files::new(), ops)
        .after(setup.into_iter().map(SetupStep::Do).collect())
}

/// Thread "a", sequences 1 to 10: a turn with a command and a message.
fn first_turn(text: &str) -> Op {
    Script::new("a")
        .turn([item(COMMAND, "c", text), item(MESSAGE, "m", text)].concat())
        .import()
}

/// Sequences 11 to 18.
fn second_turn() -> Op {
    Script::new("a")
        .after(10)
        .turn(item(REASONING, "r", "hmm"))
        .import()
}

fn fork() -> Op {
    Op::Fork {
        thread: "a".into(),
        into: "b".into(),
        turn: None,
    }
}

fn rewind(cutoff: i64) -> Op {
    Op::Rewind {
        thread: "a".into(),
        cutoff,
    }
}

pub(super) fn scenarios() -> Vec<Scenario<EventsSubject>> {
    let (first, sweep, advance) = (
        || first_turn("done"),
        || Op::sweep(None),
        || Op::sweep(Some(1)),
    );
    // The same ids come back with the same metadata, and only the shared members differ.
    let edited = [
        first(),
        second_turn(),
        sweep(),
        rewind(1),
        first_turn("dote"),
        sweep(),
        second_turn(),
    ];
    let tight = Op::Sweep {
        max_advances: None,
        row_limit: 64,
        byte_budget: TIGHT_BYTE_BUDGET,
    };
    let flawed = Script::new("flawed").with_every_flaw().import();
    let every_skip = [
        flawed,
        tight,
        sweep(),
        Op::Rewind {
            thread: "flawed".into(),
            cutoff: 1,
        },
    ];
    // Each sequence of a folded turn in its turn: no import may take it, and a rewind there cuts no lifecycle in two.
    let stranger = |at: i64| {
        Script::new("a")
            .after(at - 1)
            .with(Script::stranger)
            .import()
    };
    let at_every_sequence = [first(), sweep()]
        .into_iter()
        .chain((1..=10).rev().flat_map(|at| [stranger(at), rewind(at)]))
        .chain([first(), sweep()]);
    vec![
        Scenario::new("import into a new database", case([], vec![first()])),
        Scenario::new("import", case([first(), sweep()], vec![second_turn()]))
            .adopting_unsynced_work()
            .also_typed("events import store/events.db", ONE_ROW, READ_COMMAND),
        Scenario::new("sweep", case([first(), second_turn()], vec![sweep()])).also_typed(
            "events sweep store/events.db --max-advances 1",
            "",
            "events export store/events.db --thread a",
        ),
        Scenario::new(
            "checkpoint",
            case([], vec![first(), Op::Checkpoint, advance()]),
        ),
        Scenario::new(
            "import with a rollback journal",
            case([first(), Op::UseRollbackJournal], vec![second_turn()]),
        ),
        Scenario::new("fork", case(at_every_sequence, vec![fork()])),
        Scenario::new("rewind", case(edited, vec![rewind(11)])).adopting_unsynced_work(),
        Scenario::new(
            "migrate",
            case(
                [first(), Op::Downgrade, sweep()],
                vec![Op::Migrate, advance()],
            ),
        ),
        Scenario::new(
            "sweep after every kind of skip",
            case(every_skip, vec![first(), advance()]),
        ),
    ]
}

/// Operations that the store refuses in no order. The fork ends before the last turn, so that its flags matter.
pub(super) fn typed() -> Vec<Case<EventsSubject>> {
    let import = Script::new("c").turn(item(MESSAGE, "m", "new")).import();
    let fork = Op::Fork {
        thread: "a".into(),
        into: "b".into(),
        turn: Some("turn1".into()),
    };
    let ops = vec![import, Op::sweep(Some(1)), Op::Settle, fork, rewind(11)];
    vec![
        case([first_turn("done"), second_turn()], ops),
        case([first_turn("done"), Op::Downgrade], vec![Op::Migrate]),
    ]
}

/// One import of more rows than SQLite's cache holds, which must still land whole or not at all.
pub(super) fn large(profile: Profile) -> Case<EventsSubject> {
    let text = "x".repeat(1000);
    let items = (0..profile.pick([40, 800, 2000])).map(|id| item(MESSAGE, &id.to_string(), &text));
    let import = Script::new("a").after(10).turn(items.flatten()).import();
    case([first_turn("done")], vec![import])
}

/// SQLite's bytes never repeat, so its search has a depth.
pub(super) fn closures(profile: Profile) -> Vec<Closure<EventsSubject>> {
    let ops = vec![Op::sweep(Some(1)), rewind(8)];
    let case = case([first_turn("done")], ops);
    let depth = profile.pick([1, 2, 2]);
    vec![Closure::to_depth(
        "every short path",
        case,
        Moves::Kills,
        depth,
    )]
}

pub(super) fn races() -> Vec<Race<EventsSubject>> {
    let page = || Op::NextPage {
        thread: "a".into(),
        budget: 4,
    };
    let advance = || Op::Sweep {
        max_advances: Some(1),
        row_limit: 64,
        byte_budget: 1 << 20,
    };
    let note = Script::new("a")
        .after(20)
        .with(|script| script.note(0))
        .import();
    let race = |name, setup: Vec<Op>, scripts: [Vec<Op>; 3]| {
        let mut numbers = 0..;
        let actors = scripts
            .iter()
            .map(|ops| Actor::Writer(numbers.by_ref().take(ops.len()).collect()))
            .collect();
        Race {
            name,
            case: case(setup, scripts.concat()),
            actors,
        }
    };
    let first = || first_turn("done");
    vec![
        race(
            "a sweep, imports and a paged read",
            vec![first()],
            [
                vec![advance(), advance()],
                vec![note, second_turn()],
                vec![page(), page(), page()],
            ],
        ),
        race(
            "two sweeps, a fork and a rewind",
            vec![first()],
            [
                vec![advance(), advance()],
                vec![advance()],
                vec![fork(), rewind(8)],
            ],
        ),
        race(
            "a migration, an import and a paged read",
            vec![first(), Op::Downgrade],
            [
                vec![Op::Migrate, advance()],
                vec![first()],
                vec![page(), page()],
            ],
        ),
    ]
}

/// The lines of a raw input are payloads, metadata and a line to import, in this order.
const PARTS: usize = 7;

pub(super) fn raw(bytes: &[u8]) -> Case<EventsSubject> {
    let text = String::from_utf8_lossy(bytes);
    let mut parts = text.split('\n').map(String::from);
    let [start, delta, request, completion, end, metadata] =
        std::array::from_fn(|_| parts.next().unwrap_or_default());
    let kind = KINDS
        .iter()
        .position(|kind| completion.contains(kind))
        .unwrap_or(MESSAGE);
    let mut rows = lifecycle_around_a_request(kind).rows;
    let owner = Row {
        id: "owner".into(),
        thread_id: "b".into(),
        sequence: 1,
        data: completion.clone(),
        completed_item_history: Some(metadata),
        ..rows[3].clone()
    };
    for (row, data) in rows
        .iter_mut()
        .zip([start, delta, request, completion, end])
    {
        row.data = data;
    }
    let last_part = bytes
        .splitn(PARTS, |&byte| byte == b'\n')
        .last()
        .unwrap_or_default();
    let imports = [rows, vec![owner]].map(|rows| Op::Import(rows.into_iter().map(Line).collect()));
    case(
        [],
        imports
            .into_iter()
            .chain([Op::Garbage(last_part.into())])
            .collect(),
    )
}

/// A start, a delta, a request, a completion and the turn's end. A file change has a note for its delta.
fn lifecycle_around_a_request(kind: usize) -> Script {
    let mut rows = item(kind, "i", "tëxt\n");
    let (start, completion) = (rows.remove(0), rows.pop());
    let request = Row {
        event_type: "client/turn/requested".into(),
        data: r#"{"initiator":"use"}"#.into(),
        ..Row::default()
    };
    let delta = rows.pop().unwrap_or(Row {
        event_type: "note".into(),
        ..request.clone()
    });
    let mut script = Script::new("a")
        .with(|script| script.begin_turn(false))
        .after(0);
    script.rows.clear();
    [start, delta, request]
        .into_iter()
        .chain(completion)
        .for_each(|row| script.push(row));
    script.with(|script| script.end_turn(None))
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let seed = |kind| {
        let (script, mut folded) = (lifecycle_around_a_request(kind), State::default());
        [script.clone().import(), Op::Settle]
            .iter()
            .for_each(|op| _ = folded.step(op));
        let owner = folded.events.threads()["a"]
            .physical()
            .next()
            .cloned()
            .unwrap_or_default();
        // The metadata goes in another thread, so its ids must be its own.
        let metadata = owner
            .completed_item_history
            .as_deref()
            .unwrap_or_default()
            .replace("\"a-", "\"source");
        let to_import = line(&Row {
            thread_id: "c".into(),
            id: "c".into(),
            ..owner
        });
        let parts: Vec<_> = script
            .rows
            .into_iter()
            .map(|row| row.data)
            .chain([metadata, to_import])
            .collect();
        parts.join("\n").into_bytes()
    };
    (0..KINDS.len()).map(seed).collect()
}
