//! A page as one HTML file, with no script and nothing to fetch.

use crash_replay::{Excerpt, FileView};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Page, Phrase, versions};
use crate::report::text::{grouped, visible};
use crate::report::{Fate, TracedOperation};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

impl Page {
    /// The page as one HTML file.
    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { (visible(&self.title)) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    main {
                        h1 class=(self.verdict.to_string()) { (visible(&self.title)) }
                        @for it in self.blocks() { (block(it)) }
                    }
                }
            }
        };
        page.into_string() + "\n"
    }
}

fn block(block: &Block) -> Markup {
    match block {
        Block::Section(title) => html! { h2 { (visible(title)) } },
        Block::Subsection(title) => html! { h3 { (visible(title)) } },
        Block::Paragraph(text) => html! { p { (visible(text)) } },
        Block::Bullets(items) => html! { ul { @for item in items { li { (phrase(item)) } } } },
        Block::Table { columns, rows } => table(columns, rows),
        Block::Code(text) => html! { pre { (visible(text)) } },
        Block::Timeline(operations) => timeline(operations),
        Block::File(file) => file_versions(file),
    }
}

fn phrase(phrase: &Phrase) -> Markup {
    match phrase {
        Phrase::Plain(text) => html! { (visible(text)) },
        Phrase::Alarm(text) => html! { strong { (visible(text)) } },
        Phrase::Name(name) => html! { code { (visible(name)) } },
        Phrase::Count(count) => html! { (grouped(*count)) },
    }
}

fn table(columns: &[String], rows: &[Vec<Phrase>]) -> Markup {
    let is_count = |column| {
        rows.iter()
            .all(|row| matches!(row.get(column), Some(Phrase::Count(_))))
    };
    let counts: Vec<bool> = (0..columns.len()).map(is_count).collect();
    html! {
        div.scroll tabindex="0" {
            table {
                thead { tr { @for (column, &count) in columns.iter().zip(&counts) { th.count[count] { (visible(column)) } } } }
                tbody {
                    @for row in rows {
                        tr { @for (cell, &count) in row.iter().zip(&counts) { td.count[count] { (phrase(cell)) } } }
                    }
                }
            }
        }
    }
}

fn timeline(operations: &[TracedOperation]) -> Markup {
    let crash = operations
        .iter()
        .take_while(|it| it.fate != Fate::NotReached)
        .count();
    let (begun, not_begun) = operations.split_at(crash);
    let item = |it: &TracedOperation| {
        html! {
            li class=(it.fate.to_string()) {
                span.fate { (it.fate.in_words()) }
                code { (visible(it.text.trim())) }
                @if let Some(note) = &it.note { em { (visible(note)) } }
                @if let Some(place) = &it.place { small { (visible(place)) } }
            }
        }
    };
    html! {
        ol.timeline aria-label="What reached the disk" {
            @for it in begun { (item(it)) }
            li.cut { span.fate { "stops here" } }
            @for it in not_begun { (item(it)) }
        }
    }
}

fn file_versions(file: &FileView) -> Markup {
    let [before, after, (caption, crashed)] = versions(file);
    let text = |bytes: &[u8]| visible(&String::from_utf8_lossy(bytes));
    let crashed = crashed.map(|it| it.bytes.split_at(agreeing_bytes(it, file.after.as_ref())));
    html! {
        div.versions {
            @for (caption, excerpt) in [before, after] {
                figure {
                    figcaption { (visible(&caption)) }
                    @if let Some(it) = excerpt { pre { span { (text(&it.bytes)) } } }
                }
            }
            figure.crashed {
                figcaption { (visible(&caption)) }
                @if let Some((same, rest)) = crashed { pre { span { (text(same)) } mark { (text(rest)) } } }
            }
        }
    }
}

/// How much of the start of an excerpt is as in `other`, in whole characters.
fn agreeing_bytes(excerpt: &Excerpt, other: Option<&Excerpt>) -> usize {
    let Some(other) = other else { return 0 };
    let agrees =
        |&(index, byte): &(usize, &u8)| match (excerpt.offset + index).checked_sub(other.offset) {
            Some(index) => other.bytes.get(index) == Some(byte),
            // The excerpts start no later than the first difference.
            None => true,
        };
    let same = excerpt.bytes.iter().enumerate().take_while(agrees).count();
    let starts_a_character = |index: &usize| {
        excerpt
            .bytes
            .get(*index)
            .is_none_or(|byte| byte & 0xC0 != 0x80)
    };
    (0..=same).rfind(starts_a_character).unwrap_or(0)
}
