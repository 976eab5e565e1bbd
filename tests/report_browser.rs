//! report.html in a real browser.

mod support;

use serde_json::{Value, json};
use support::{BINARY, Ran, Sandbox};

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&amp;<!--<script>.txt";
const CONTENT: &str = "</pre></main><script>document.title='owned'</script>";

/// Looks at the report from a page beside it, since the report itself allows no script.
const PROBE: &str = r#"<iframe src="crashgate-out/report.html" width="400" height="900"></iframe><script>
onload = () => {
  const page = frames[0].document, all = query => [...page.querySelectorAll(query)];
  document.body.textContent = "@" + encodeURIComponent(JSON.stringify({
    title: page.title,
    foreign: all("script, img, [src], [href], [onerror]").length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    losses: all(".timeline :is(.lost, .partly)").map(it => it.innerText),
    backgrounds: new Set(all(".timeline li").map(it => frames[0].getComputedStyle(it).backgroundColor)).size,
    versions: all(".versions")[0].innerText,
  })) + "@";
};</script>"#;

fn seen_in_chromium(sandbox: &Sandbox) -> Value {
    sandbox.write("probe.html", PROBE);
    let mut chromium = sandbox.command("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    chromium.args([
        "--allow-file-access-from-files",
        "--user-data-dir=profile",
        "--dump-dom",
    ]);
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let dom = Ran::of(chromium.arg(format!("file://{}", sandbox.path("probe.html").display())))
        .exits(0)
        .stdout;
    let seen = percent_encoding::percent_decode_str(dom.split('@').nth(1).expect(&dom));
    serde_json::from_slice(&seen.collect::<Vec<_>>()).expect(&dom)
}

#[track_caller]
fn assert_draws_a_failure(seen: &Value, title: &str, file: &str) {
    assert_eq!(
        [&seen["title"], &seen["foreign"], &seen["overflows"]],
        [&json!(title), &json!(0), &json!(false)]
    );
    assert!(seen["losses"][0].as_str().unwrap().contains(file), "{seen}");
    assert_eq!(seen["backgrounds"], 2, "what was lost stands out");
    for when in ["before", "after a whole run", "in this state"] {
        assert!(
            seen["versions"]
                .as_str()
                .unwrap()
                .contains(&format!("{file} {when}")),
            "{seen}"
        );
    }
}

#[test]
#[ignore = "needs chromium"]
fn hostile_names_and_bytes_stay_text_in_the_page_of_a_check() {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("data/{HOSTILE}"), "old\n");
    let script = r#"printf %s "$2" > "$1.new" && mv "$1.new" "$1""#;
    let check = [
        "check", "--dir", "data", "--fs", "posix", "--", "sh", "-c", script, "sh", HOSTILE, CONTENT,
    ];
    Ran::of(sandbox.command(BINARY).args(check)).exits(1);
    let seen = seen_in_chromium(&sandbox);
    assert_draws_a_failure(&seen, "crashgate check: FAIL", HOSTILE);
    assert!(
        seen["versions"].as_str().unwrap().contains(CONTENT),
        "{seen}"
    );
    let junit = String::from_utf8(sandbox.read("crashgate-out/junit.xml")).unwrap();
    assert!(
        junit.contains("<failure") && junit.contains("&lt;img") && !junit.contains("<img"),
        "{junit}"
    );
}

#[test]
#[ignore = "needs chromium"]
fn the_page_of_the_gate_draws_a_planted_bug() {
    let sandbox = Sandbox::new();
    sandbox
        .run("verify --layout queue --suite crash --plant no-file-sync")
        .exits(1);
    let title = "crashgate verify: FAIL with the planted bug no-file-sync";
    assert_draws_a_failure(&seen_in_chromium(&sandbox), title, "queue.jsonl");
}
