//! Which bytes the model holds a store to refusing, and which to taking.

use crashgate_model::Format;

#[track_caller]
fn assert_all_are(format: Format, examples: &[&[u8]]) {
    for bytes in examples {
        assert_eq!(Format::of(bytes), format, "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_whole_file_of_another_format_must_be_refused() {
    assert_all_are(
        Format::Other,
        &[
            b"[{\"a\":1},{\"a\":2}]\n",
            b"[\n{\"a\":1},\n{\"a\":2}\n]\n",
            b"{\n  \"a\": 1\n}\n",
            b"\xef\xbb\xbf[{\"a\":1}]",
            b"{\"a\":1}\r{\"a\":2}\r",
            b"\xff\xfe{\0",
            b"SQLite format 3\0",
        ],
    );
}

#[test]
fn damaged_rows_must_be_taken() {
    assert_all_are(
        Format::JsonLines,
        &[
            b"",
            b"{\"a\":1}\r\n{\"a\":2}\r\n",
            b"{\"a\":1}\n{\"a\"",
            b"\0\0\0\n{\"a\":1}\n",
            b"[stray\n{\"a\":1}\n",
            b"words\n",
        ],
    );
}

#[test]
fn what_only_begins_as_another_format_may_be_either() {
    assert_all_are(
        Format::Unclear,
        &[
            b"[{\"a\":1},",
            b"[1,2]\n",
            b"[\n{\"a\":1}\n,{\"a\":2}\n]\n",
            b"{\n  \"a\": 1,\n",
            b"{\"a\":1}\r{\"a\"",
            b"\x89PNG\r\n",
        ],
    );
}
