//! A report as a list of blocks, which both Markdown and HTML are made from.
//!
//! Blocks hold plain text. Only the two renderers know markup, so they alone have to escape it.

mod html;
mod markdown;

use crash_replay::{Excerpt, FileView, Verdict};

pub(super) use self::markdown::table_rows;
use super::TracedOperation;
use super::text::grouped;

/// One report, ready to be rendered.
pub struct Page {
    /// Its headline.
    pub title: String,
    /// Gives the headline its colour.
    pub verdict: Verdict,
    /// Its body. Empty lists and tables are left out.
    pub blocks: Vec<Block>,
}

/// One part of a page.
pub enum Block {
    /// A heading.
    Section(String),
    /// A heading below a section's.
    Subsection(String),
    /// Running text.
    Paragraph(String),
    /// A list.
    Bullets(Vec<Phrase>),
    /// A table.
    Table {
        /// The headings.
        columns: Vec<String>,
        /// The cells, row by row.
        rows: Vec<Vec<Phrase>>,
    },
    /// Lines that are shown as they are.
    Code(String),
    /// A trace, with what became of each operation in one crash state.
    Timeline(Vec<TracedOperation>),
    /// A file before, after a whole run, and in a failing state.
    File(FileView),
}

/// The text of a bullet or a cell.
#[derive(Clone)]
pub enum Phrase {
    /// Any text.
    Plain(String),
    /// Something that a reviewer must not miss.
    Alarm(String),
    /// A name that a reader may search for.
    Name(String),
    /// A number, which is set flush right.
    Count(u64),
}

impl Block {
    /// A table with these headings.
    pub fn table(
        columns: &[impl AsRef<str>],
        rows: impl IntoIterator<Item = Vec<Phrase>>,
    ) -> Block {
        let columns = columns
            .iter()
            .map(|column| column.as_ref().into())
            .collect();
        Block::Table {
            columns,
            rows: rows.into_iter().collect(),
        }
    }

    /// A list of plain phrases.
    pub fn bullets(items: impl IntoIterator<Item = impl ToString>) -> Block {
        Block::Bullets(items.into_iter().map(Phrase::plain).collect())
    }

    /// A list of things that a reviewer must not miss.
    pub fn alarms(items: impl IntoIterator<Item = impl ToString>) -> Block {
        Block::Bullets(
            items
                .into_iter()
                .map(|item| Phrase::alarm_if(true, item))
                .collect(),
        )
    }

    fn is_empty(&self) -> bool {
        match self {
            Block::Bullets(items) => items.is_empty(),
            Block::Table { rows, .. } => rows.is_empty(),
            Block::Timeline(operations) => operations.is_empty(),
            _ => false,
        }
    }
}

impl Phrase {
    /// Anything that displays, as plain text.
    pub fn plain(text: impl ToString) -> Phrase {
        Phrase::Plain(text.to_string())
    }

    /// An alarm, or else plain text.
    pub fn alarm_if(is_alarming: bool, text: impl ToString) -> Phrase {
        if is_alarming {
            Phrase::Alarm(text.to_string())
        } else {
            Phrase::plain(text)
        }
    }
}

impl Page {
    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(|block| !block.is_empty())
    }
}

/// A heading and its body; nothing, if the body is empty.
pub fn section(title: &str, body: Vec<Block>) -> Vec<Block> {
    let title = (!body.iter().all(Block::is_empty)).then(|| Block::Section(title.into()));
    title.into_iter().chain(body).collect()
}

/// A file's three versions, each with a caption.
fn versions(file: &FileView) -> [(String, Option<&Excerpt>); 3] {
    let sides = [
        ("before", &file.before),
        ("after a whole run", &file.after),
        ("in this state", &file.crashed),
    ];
    sides.map(|(when, excerpt)| {
        let size = match excerpt {
            None => "missing".into(),
            Some(Excerpt {
                len, offset, bytes, ..
            }) if bytes.len() < *len => {
                format!(
                    "{} bytes, {} shown from byte {offset}",
                    grouped(*len as u64),
                    bytes.len()
                )
            }
            Some(Excerpt { len: 1, .. }) => "1 byte".into(),
            Some(Excerpt { len, .. }) => format!("{} bytes", grouped(*len as u64)),
        };
        (format!("{} {when}: {size}.", file.path), excerpt.as_ref())
    })
}
