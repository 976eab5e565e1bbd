//! Where each version of CPython keeps its frames, on a 64-bit processor, and how it encodes their lines.
//!
//! The numbers are `offsetof` in that version's headers. Since 3.13 the interpreter publishes its own offsets,
//! and the numbers are places in that table, `_Py_DebugOffsets`.

use super::task::{Task, word_at};

/// The length of a `bytes` or a `str`.
pub const OBJECT_LENGTH: u64 = 16;
pub const BYTES_DATA: u64 = 32;
pub const STRING_STATE: u64 = 32;

const PUBLISHED_BYTES: u64 = 512;
const PUBLISHED_COOKIE: &[u8] = b"xdebugpy";
const PUBLISHED_IS_FREE_THREADED: u64 = 16;

#[derive(Clone, Copy)]
pub struct Layout {
    pub interpreters: u64,
    pub interpreter_next: u64,
    pub threads: u64,
    pub thread_next: u64,
    pub thread_id: u64,
    pub thread_frame: u64,
    /// In 3.11 and 3.12 a thread points to a C frame, which has the Python frame here.
    pub c_frame_current: Option<u64>,
    pub frame_previous: u64,
    pub frame_code: u64,
    pub frame_instruction: u64,
    pub code_first_line: u64,
    pub code_file: u64,
    pub code_name: u64,
    pub code_line_table: u64,
    pub code_instructions: u64,
    /// Where the characters start: of an ASCII string, and of any other.
    pub string_data: [u64; 2],
    pub format: LineTable,
}

const V3_8: Layout = Layout {
    interpreters: 32,
    interpreter_next: 0,
    threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    c_frame_current: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_line_table: 120,
    code_instructions: 0,
    string_data: [48, 72],
    format: LineTable::Offsets,
};
const V3_10: Layout = Layout {
    frame_instruction: 96,
    format: LineTable::Ranges,
    ..V3_8
};
const V3_11: Layout = Layout {
    interpreters: 40,
    threads: 16,
    thread_id: 152,
    thread_frame: 56,
    c_frame_current: Some(8),
    frame_previous: 48,
    frame_instruction: 56,
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    code_line_table: 136,
    code_instructions: 184,
    format: LineTable::Locations,
    ..V3_8
};
const V3_12: Layout = Layout {
    threads: 72,
    thread_id: 136,
    c_frame_current: Some(0),
    frame_previous: 8,
    frame_code: 0,
    code_first_line: 68,
    code_instructions: 192,
    string_data: [40, 56],
    ..V3_11
};

impl Layout {
    /// That of Python 3.`minor`, whose `_PyRuntime` lies at `runtime`.
    pub fn of(minor: u8, task: Task, runtime: u64) -> Option<Self> {
        match minor {
            8 | 9 => Some(V3_8),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 => Self::published(task, runtime, [168, 192, 232, 280]),
            14 => Self::published(task, runtime, [192, 216, 256, 320]),
            15 => Self::published(task, runtime, [192, 240, 320, 384]),
            _ => None,
        }
    }

    /// The table has a group of offsets for each structure. These are the places of the first that we need of a
    /// thread, of its id, and of the first that we need of a frame and of a code object.
    fn published(task: Task, runtime: u64, places: [u64; 4]) -> Option<Self> {
        let [thread, thread_id, frame, code] = places;
        let table = task.bytes(runtime, PUBLISHED_BYTES)?;
        let at = |place| word_at(&table, place);
        if !table.starts_with(PUBLISHED_COOKIE) || at(PUBLISHED_IS_FREE_THREADED)? != 0 {
            return None;
        }
        Some(Self {
            interpreters: at(40)?,
            interpreter_next: at(64)?,
            threads: at(72)?,
            thread_next: at(thread)?,
            thread_frame: at(thread + 16)?,
            thread_id: at(thread_id)?,
            c_frame_current: None,
            frame_previous: at(frame)?,
            frame_code: at(frame + 8)?,
            frame_instruction: at(frame + 16)?,
            code_file: at(code)?,
            code_name: at(code + 8)?,
            code_line_table: at(code + 24)?,
            code_first_line: at(code + 32)?,
            code_instructions: at(code + 64)?,
            ..V3_12
        })
    }

    /// How much of a frame we need. The instruction is the last of its fields in every version.
    pub fn frame_bytes(&self) -> u64 {
        self.frame_instruction.saturating_add(8)
    }
}

/// How a code object maps instructions to lines.
#[derive(Clone, Copy)]
pub enum LineTable {
    /// Until 3.9: pairs of a distance in bytes, and the change of line after it.
    Offsets,
    /// In 3.10: pairs of a length in bytes, and the change of line before it.
    Ranges,
    /// Since 3.11: entries of several forms, each of which starts with a byte that has its top bit set.
    Locations,
}

impl LineTable {
    /// How far below the function's first line the instruction at `offset` stands.
    pub fn delta(self, table: &[u8], offset: u64) -> Option<i32> {
        let mut end = 0;
        let mut delta = 0_i32;
        let (pairs, _) = table.as_chunks();
        match self {
            Self::Offsets => {
                for &[distance, change] in pairs {
                    end += u64::from(distance);
                    if end > offset {
                        break;
                    }
                    delta += i32::from(change as i8);
                }
                Some(delta)
            }
            Self::Ranges => pairs.iter().find_map(|&[length, change]| {
                let change = Some(change as i8).filter(|it| *it != i8::MIN);
                delta += i32::from(change.unwrap_or(0));
                end += u64::from(length);
                (end > offset).then_some(delta)
            }),
            Self::Locations => table.chunk_by(|_, it| it & 0x80 == 0).find_map(|entry| {
                delta = delta.wrapping_add(match (entry[0] >> 3) & 15 {
                    form @ 10..=12 => i32::from(form - 10),
                    13 | 14 => signed_number(&entry[1..]),
                    _ => 0,
                });
                end += 2 * u64::from((entry[0] & 7) + 1);
                (end > offset).then_some(delta)
            }),
        }
    }
}

/// Six bits to a byte, the lowest first, with a seventh that says that more follow. The lowest is the sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let mut digits = bytes.split_inclusive(|byte| byte & 64 == 0);
    let digits = digits.next().unwrap_or_default().iter();
    let number = digits.rfold(0_u32, |sum, byte| sum << 6 | u32::from(byte & 63));
    let size = (number >> 1) as i32;
    if number & 1 == 0 { size } else { -size }
}
