//! Numbers and users' text, made fit to show.

use std::borrow::Cow;

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

/// One word of a command that a reader may paste.
pub(crate) fn shell_word(word: &str) -> Cow<'_, str> {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=,:".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// Text that stays text in a Markdown paragraph or table cell.
pub(crate) fn markdown_text(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' => format!("\\{c}"),
        _ if c.is_control() => " ".into(),
        _ => c.into(),
    };
    text.chars().map(escape).collect()
}

/// A fenced block that nothing in `text` can close.
pub(crate) fn markdown_block(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{}\n{fence}\n", text.trim_end())
}

/// A Markdown table. The cells are Markdown already.
pub(crate) fn markdown_table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rule = vec!["---"; heading.len()];
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    format!("| {} |\n| {} |\n{rows}", heading.join(" | "), rule.join(" | "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(shell_word("a b'$(c)"), r"'a b'\''$(c)'");
        assert_eq!(markdown_text("<b>|[x](y)\n"), r"\<b\>\|\[x\](y) ");
        assert_eq!(markdown_block("````\n# out"), "`````text\n````\n# out\n`````\n");
    }
}
