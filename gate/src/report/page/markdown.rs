//! A page as Markdown.

use super::{Block, Page, Phrase, versions};
use crate::report::text::{grouped, visible};

impl Page {
    /// The page as Markdown.
    pub fn markdown(&self) -> String {
        let title = format!("# {}\n", escaped(&self.title));
        [title]
            .into_iter()
            .chain(self.blocks().map(block))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

fn block(block: &Block) -> String {
    match block {
        Block::Section(title) => format!("## {}\n", escaped(title)),
        Block::Subsection(title) => format!("### {}\n", escaped(title)),
        Block::Paragraph(text) => escaped(text) + "\n",
        Block::Bullets(items) => items
            .iter()
            .map(|item| format!("- {}\n", phrase(item)))
            .collect(),
        Block::Table { columns, rows } => table(columns, rows.iter().cloned()),
        Block::Code(text) => fenced(text),
        Block::Timeline(operations) => {
            let rows = operations.iter().map(|it| {
                let fate = Phrase::alarm_if(it.fate.is_loss(), it.fate.in_words());
                let place = it.place.as_ref().map(|place| format!(", {place}"));
                vec![
                    Phrase::plain(it.text.trim().to_owned() + &place.unwrap_or_default()),
                    fate,
                    Phrase::plain(it.note.as_deref().unwrap_or_default()),
                ]
            });
            table(&["Operation", "In this state", "Note"], rows)
        }
        Block::File(file) => {
            let version = |(caption, excerpt): (String, Option<&super::Excerpt>)| match excerpt {
                Some(it) => {
                    format!(
                        "{}\n\n{}",
                        escaped(&caption),
                        fenced(&String::from_utf8_lossy(&it.bytes))
                    )
                }
                None => escaped(&caption) + "\n",
            };
            versions(file).map(version).join("\n")
        }
    }
}

fn phrase(phrase: &Phrase) -> String {
    match phrase {
        Phrase::Name(name)
            if name
                .chars()
                .all(|c| c.is_ascii_graphic() && !"`|\\".contains(c)) =>
        {
            format!("`{name}`")
        }
        Phrase::Plain(text) | Phrase::Name(text) => escaped(text),
        Phrase::Alarm(text) => format!("**{}**", escaped(text.trim())),
        Phrase::Count(count) => grouped(*count),
    }
}

/// Text that stays text in a paragraph or table cell.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' => {
            format!("\\{c}")
        }
        '\n' => " ".into(),
        _ => c.into(),
    };
    visible(text).chars().map(escape).collect()
}

/// A block that nothing in `text` can close.
fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{}\n{fence}\n", visible(text).trim_end())
}

fn table(columns: &[impl AsRef<str>], rows: impl Iterator<Item = Vec<Phrase>>) -> String {
    let heading = columns
        .iter()
        .map(|column| escaped(column.as_ref()))
        .collect();
    let rows = rows.map(|row| row.iter().map(phrase).collect());
    let lines = [heading, vec!["---".to_owned(); columns.len()]]
        .into_iter()
        .chain(rows);
    lines
        .map(|cells| format!("| {} |\n", cells.join(" | ")))
        .collect()
}

/// The cells, still escaped, of the table that opens a section.
pub(in crate::report) fn table_rows<'a>(markdown: &'a str, section: &str) -> Vec<Vec<&'a str>> {
    let title = format!("## {section}");
    let lines = markdown
        .lines()
        .skip_while(|line| *line != title)
        .skip(1)
        .skip_while(|line| line.is_empty());
    let rows = lines.map_while(|line| line.strip_prefix("| ")?.strip_suffix(" |"));
    rows.skip(2).map(|row| row.split(" | ").collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(escaped("<b>|[x](y)\n"), r"\<b\>\|\[x\](y) ");
        assert_eq!(fenced("````\n# out"), "`````text\n````\n# out\n`````\n");
        assert_eq!(phrase(&Phrase::Name("`<i>".into())), r"\`\<i\>");
    }
}
