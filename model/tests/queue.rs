//! The queue model where the golden cases are silent.

use crashgate_model::Earlier;
use crashgate_model::queue::Queue;

fn queue(text: &str) -> Queue {
    Queue::new(Some(text.into()), &["k"])
}

#[test]
fn keys_compare_by_tokens() {
    let same_key = |a, b| {
        queue(&format!("{{\"k\":{a}}}\n{{\"k\":{b}}}"))
            .figures()
            .superseded
            == 1
    };
    for (a, b) in [
        ("5", "0.5e1"),
        ("500", "5.00E+2"),
        ("-0", "0e7"),
        ("null", "null"),
        (r#"{"a":["\ud800", 1.0]}"#, r#"{ "\u0061":["\uD800",1]}"#),
        (r#"1,"k":2"#, "2"),
        ("1e1000000000000000", "1e1000000000000000"),
    ] {
        assert!(same_key(a, b), "{a} {b}");
    }
    for (a, b) in [
        ("5", "\"5\""),
        ("5", "-5"),
        ("9007199254740993", "9007199254740992"),
        (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#),
        ("1e1000000000000000", "10e999999999999999"),
    ] {
        assert!(!same_key(a, b), "{a} {b}");
    }
}

#[test]
fn compaction_keeps_keyless_rows_and_damage() {
    let mut queue =
        queue("\u{feff}{\"k\":1}\n\u{feff}{\"k\":1}\n\u{a0}\n{}\r\n{}\n\u{85}\n{\"k\":1.0}");
    assert_eq!(
        queue
            .damaged()
            .iter()
            .map(|line| line.number)
            .collect::<Vec<_>>(),
        [2, 6]
    );
    assert!(queue.compact());
    assert_eq!(
        queue.file().unwrap(),
        "\n\u{feff}{\"k\":1}\n{}\r\n{}\n\u{85}\n{\"k\":1.0}\n".as_bytes()
    );
    assert_eq!(queue.read(), [&b"{}"[..], b"{}", b"{\"k\":1.0}"]);
    assert!(!queue.compact());
}

#[test]
fn an_append_never_fuses_with_the_tail() {
    for (old, new) in [
        ("", "{}\n"),
        ("\u{feff}", "\u{feff}{}\n"),
        ("{", "{\n{}\n"),
        ("{}\n", "{}\n{}\n"),
    ] {
        let mut queue = queue(old);
        queue.append(&["{}"]);
        assert_eq!(queue.file().unwrap(), new.as_bytes());
    }
}

#[test]
fn only_a_torn_append_is_explained() {
    let explained = |old, found: &[u8]| {
        queue(old)
            .explain_append(&["{}"], Some(found), Earlier::Durable)
            .is_ok()
    };
    assert!(explained("{}\n", b"{}\n\0}\xff"));
    assert!(explained("{", b"{\0{"));
    assert!(explained("{}", b"{}\n\0"));
    assert!(!explained("{}", b"{}\0"), "the complete old row is lost");
    assert!(!explained("{}\n", b"{}"));
    assert!(!explained("{}\n", b"\0}\n"));
    assert!(!explained("{}\n", b"{}\nx"));
    assert!(!explained("{}\n", b"{}\n{}\n\0"));
    assert!(!explained("{}\n\0", b"{}\n\0{}\n"));
    assert!(
        queue("")
            .explain_append(&["{}"], None, Earlier::Durable)
            .is_err()
    );
    assert!(
        Queue::new(None, &["k"])
            .explain_append(&["{}"], None, Earlier::Durable)
            .is_ok()
    );
}

#[test]
fn a_compaction_is_all_or_nothing() {
    let queue = queue("{\"k\":1}\n{\"k\":1}\n");
    assert!(queue.explain_compaction(queue.file()).is_ok());
    assert!(queue.explain_compaction(Some(b"{\"k\":1}\n")).is_ok());
    assert!(queue.explain_compaction(Some(b"")).is_err());
    assert!(queue.explain_compaction(None).is_err());
}

#[test]
fn one_power_cut_may_leave_pages_of_several_unsynced_writes() {
    let failed = [br#"{"failed":1}"#.to_vec()];
    let explained = |old, found: &[u8]| {
        queue(old)
            .explain_append(&["{}"], Some(found), Earlier::Unsynced(&failed))
            .is_ok()
    };
    assert!(explained("{}\n", b"{}\n{}\n\0\0led\":1}\n{\"failed\":1}\n"));
    assert!(explained("{}\n\0", b"{}\n\0{}\n"));
    assert!(!explained("{}\n", b"{}\n{}\n{\"never\":1}\n"));
    assert!(!explained("{}\n", b"\0}\n{}\n"));
    assert!(!explained("{}", b"{}\0{}\n"));
}
