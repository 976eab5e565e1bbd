//! Programs that lose data and once passed, each beside a correct twin that must still pass.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod support;

use support::{Ran, Sandbox};

const ITEMS: [&str; 2] = ["--ack", r"^ok (?<item>\w+)"];
const KILL: [&str; 2] = ["--fs", "kill"];
const EXT4: [&str; 2] = ["--fs", "ext4"];
const OLD: [&str; 4] = ["--setup", "echo old > f", "--read", "cat f"];
const LOG: [&str; 4] = ["--setup", ": > log", "--read", "grep -ax '.;' log; true"];
/// `put` leaves the directory unsynced, and `save` does not.
const WRITERS: &str = r#"put() { echo "$2" > t; sync t; mv t $1; }; save() { put "$@"; sync .; };"#;

fn check(options: &[&[&str]], script: &str) -> Ran {
    Sandbox::new().check(&options.concat(), &format!("{WRITERS} {script}"))
}

/// Builds a C program in which `BUG` is 1 or 0, and checks it. Every command finds it as `$P`.
fn check_c(options: &[&[&str]], source: &str, has_bug: bool, script: &str) -> Ran {
    const HEADERS: &str = "fcntl.h poll.h stdio.h stdlib.h string.h sys/random.h sys/sendfile.h sys/shm.h \
                           sys/socket.h sys/xattr.h netinet/in.h signal.h unistd.h";
    let sandbox = Sandbox::new();
    let includes = HEADERS.split(' ').map(|it| format!("#include <{it}>\n"));
    sandbox.write("p.c", includes.collect::<String>() + source);
    let bug = format!("-DBUG={}", u8::from(has_bug));
    let flags = ["-w", "-D_GNU_SOURCE", &bug, "-o", "p", "p.c"];
    Ran::of(sandbox.command("cc").args(flags)).exits(0);
    let mut command = sandbox.command(support::BINARY);
    command.env("P", sandbox.path("p")).arg("check");
    let shell = if script == CLIENT { "bash" } else { "sh" };
    Ran::of(
        command
            .args(options.concat())
            .args(["--", shell, "-ec", script]),
    )
}

#[test]
fn an_item_in_a_list_on_one_line_must_have_its_new_value() {
    for layout in ["ann=A,bob=B", "A:ann,B:bob"] {
        let line = |ann, bob| layout.replace('A', ann).replace('B', bob);
        let setup = format!("echo {} > f", line("1", "2"));
        let options: [&[&str]; 3] = [&["--setup", &setup, "--read", "cat f"], &ITEMS, &EXT4];
        let (first, second) = (line("2", "2"), line("2", "1"));
        let run =
            |how| format!("{how} f {first}; echo ok ann; {how} f {second}; echo ok bob; sync .");
        check(&options, &run("save")).exits(0);
        check(&options, &run("put"))
            .exits(1)
            .says("not as it was acknowledged");
    }
}

#[test]
fn a_batch_may_be_half_done_in_a_list_on_one_line() {
    let read = [
        "--setup",
        "echo 0 > z",
        "--read",
        "echo $(grep -H . [a-e] z 2> /dev/null)",
    ];
    let batches =
        "save c 3; echo ok c; put a 1; put b 2; put e 5; sync .; echo ok b; echo ok a; echo ok e";
    check(&[&read, &ITEMS, &EXT4], batches).exits(0);
}

#[test]
fn a_record_that_was_replaced_or_removed_may_not_come_back() {
    let files = [
        "--setup",
        "echo k old > r1; echo x > r0",
        "--read",
        "cat r?",
    ];
    let options: [&[&str]; 3] = [&files, &ITEMS, &EXT4];
    check(&options, "save r2 'k new'; rm r1; sync .; echo ok k").exits(0);
    check(&options, "save r2 'k new'; rm r1; echo ok k; sync .")
        .exits(1)
        .says("not as it was acknowledged");
    check(&options, "save r1 'k new'; echo ok k; rm r0")
        .exits(1)
        .says("still shows `x`");
}

#[test]
fn an_item_may_return_to_its_old_value_but_not_before_that_is_written() {
    let options: [&[&str]; 3] = [
        &["--setup", "echo k 1 > f", "--read", "cat f"],
        &ITEMS,
        &EXT4,
    ];
    let run = |how| format!("{how} f 'k 2'; echo ok k; save f 'k 1'; echo ok k");
    check(&options, &run("save")).exits(0);
    check(&options, &run("put"))
        .exits(1)
        .says("not as it was acknowledged");
}

#[test]
fn an_item_must_be_whole_at_its_last_acknowledgement() {
    let read = "for k in ?.v; do echo $k=$(cat $k); done";
    let check_read = |read: &str, script| {
        check(
            &[&["--setup", "echo 0 > 0.v", "--read", read], &ITEMS, &KILL],
            script,
        )
    };
    // A line that passes from one item to the next is no late change of the first.
    let with_last = format!("{read}; echo last $k");
    check_read(&with_last, "for k in a b; do put $k.v 1; echo ok $k; done").exits(0);
    check_read(
        read,
        ": > a.v; echo ok a; echo 1 >> a.v; put b.v 1; echo ok b",
    )
    .exits(2)
    .says("`a` still changes after its last acknowledgement");
}

#[test]
fn two_names_of_one_file_are_not_taken_for_two_equal_files() {
    let files = ["--setup", "echo old > f; cp f snap", "--read", "cat f snap"];
    let options: [&[&str]; 3] = [&files, &["--then", "echo more >> f"], &KILL];
    let run = |copy| format!("echo new > t; {copy} f s; mv s snap; mv t f");
    check(&options, &run("cp")).exits(0);
    check(&options, &run("ln")).exits(1).says("after --then");
}

#[test]
fn a_file_is_not_taken_for_its_copy_by_a_reader_that_knows_its_number() {
    let read = "test $(stat -c %i f) = $(cat number) -o -e moving && cat f";
    let files = [
        "--setup",
        "echo old > f; stat -c %i f > number",
        "--read",
        read,
    ];
    let options: [&[&str]; 3] = [&files, &["--unchanged"], &KILL];
    let renumber = "cp f t; mv t f; put number $(stat -c %i f)";
    check(&options, &format!("touch moving; {renumber}; rm moving")).exits(0);
    check(&options, renumber).exits(1);
}

#[test]
fn a_cache_that_is_trusted_by_its_time_can_keep_that_and_lose_its_bytes() {
    let setup = "echo old > f; echo old > cache; touch -d @1000 f; touch -d @2000 cache";
    let read = "if test cache -nt f; then cat cache; else cat f; fi";
    let options: [&[&str]; 2] = [&["--setup", setup, "--read", read], &EXT4];
    check(&options, "save f new; sleep 0.02; save cache new").exits(0);
    check(&options, "save f new; sleep 0.02; echo new 1<> cache").exits(1);
}

#[test]
fn a_name_outside_the_data_is_not_excused_by_how_it_begins() {
    for name in ["~/.tmp-journal", "~/.npm-journal"] {
        let run = format!("echo new > {name}; save f new; rm {name}");
        check(&[&OLD, &KILL], &run).exits(0);
        let read = format!("cat {name} 2> /dev/null || cat f");
        check(&[&OLD[..2], &["--read", &read], &KILL], &run)
            .exits(2)
            .says("outside the data directory");
    }
}

#[test]
fn shared_memory_that_outlives_a_kill_is_outside_the_data() {
    let source = format!(
        "int main(int count) {{
            if (count > 1) return shmctl(shmget({key}, 64, IPC_CREAT | IPC_EXCL | 0600), IPC_RMID, 0);
            return BUG && shmget({key}, 64, 0) >= 0;
        }}",
        key = 0x5c00_0000 + std::process::id()
    );
    let options: [&[&str]; 3] = [&OLD[..2], &["--read", "$P && cat f"], &KILL];
    let run = "$P journal; echo new > t; mv t f";
    check_c(&options, &source, false, run).exits(0);
    check_c(&options, &source, true, run)
        .exits(2)
        .says("/proc/sysvipc/shm/0x5c");
}

#[test]
fn faults_strike_a_punch_a_change_of_mode_and_a_change_of_time() {
    let read = "test ! -e live || { tr -d '\\0' < f; stat -c '%a %Y' f; }";
    let options: [&[&str]; 2] = [
        &["--faults", "--setup", "echo secret > f", "--read", read],
        &KILL,
    ];
    let source = r#"int main(int count, char **ignored) {
        int f = open("f", O_WRONLY);
        #define MUST(name, call) if (call && !(BUG && !strcmp(ignored[1], name))) return 1;
        MUST("punch", fallocate(f, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096))
        MUST("mode", fchmod(f, 0600))
        MUST("time", futimens(f, (struct timespec[2]){0}))
        return mkdir("live", 0755);
    }"#;
    check_c(&options, source, false, "exec $P").exits(0);
    for (call, words) in [
        ("punch", "fallocate f"),
        ("mode", "attribute of f"),
        ("time", "touch f"),
    ] {
        check_c(&options, source, true, &format!("exec $P {call}"))
            .exits(1)
            .says(words);
    }
}

#[test]
fn a_fault_finds_its_call_however_many_come_before_it() {
    // Each run looks at one more name than the last.
    let source = r#"int main(int count, char **probes) {
        for (int i = atoi(probes[1]); i > 0; i--) access("spill", F_OK);
        int t = open("t", O_WRONLY | O_CREAT | O_TRUNC, 0644);
        if (write(t, "n", 1) != 1 && !BUG) return 1;
        return write(t, "\n", 1) != 1 || rename("t", "f");
    }"#;
    let run = r#"echo >> "$CRASHGATE_ROOT/runs"; exec $P $(wc -l < "$CRASHGATE_ROOT/runs")"#;
    let options: [&[&str]; 3] = [&OLD, &KILL, &["--faults", "--allow-write", "."]];
    check_c(&options, source, false, run).exits(0);
    check_c(&options, source, true, run)
        .exits(1)
        .says("at `write t, 1 byte` goes unreported");
}

#[test]
fn a_required_fault_that_never_strikes_leaves_no_pass() {
    let run = r#"echo >> "$CRASHGATE_ROOT/runs"
                 test $(wc -l < "$CRASHGATE_ROOT/runs") -gt 2 || test ! -e spill; mkdir d"#;
    check(
        &[&KILL, &["--faults", "--allow-write", ".", "--read", "ls"]],
        run,
    )
    .exits(2)
    .says("the fault did not strike at `stat spill`");
}

#[test]
fn a_signal_strikes_the_last_commit_with_no_sample() {
    let source = r#"int log_file, committed;
        void roll_back(int signal) { ftruncate(log_file, committed); _exit(1); }
        int main(void) {
            log_file = open("log", O_WRONLY | O_APPEND);
            signal(SIGTERM, roll_back);
            for (int i = 1; i < 7; i++) {
                if (dprintf(log_file, "%d;\n", i) != 3) return 1;
                committed = BUG && i > 3 ? 3 : 3 * i;
                printf("ok %d\n", i);
            }
            return 0;
        }"#;
    let options: [&[&str]; 4] = [&LOG, &ITEMS, &KILL, &["--faults", "--sample", "1"]];
    check_c(&options, source, false, "exec $P").exits(0);
    check_c(&options, source, true, "exec $P")
        .exits(1)
        .says("SIGTERM");
}

/// The start of a server in C, up to its first client, and a client that prints the reply.
const SERVER: &str = r#"int listen_on_loopback(void) {
    struct sockaddr_in at = {AF_INET, htons(atoi(getenv("CRASHGATE_PORT"))), htonl(INADDR_LOOPBACK)};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(server, (void *)&at, sizeof at) || listen(server, 1)) exit(1);
    return server;
}"#;
const CLIENT: &str = "exec 3<> /dev/tcp/127.0.0.1/$CRASHGATE_PORT; head -n 1 <&3";
const SERVED: [&str; 6] = [
    "--serve",
    "exec $P $CRASHGATE_PORT",
    "--ack",
    "^ok",
    "--crashes",
    "1",
];

#[test]
fn a_server_that_replies_before_it_writes_is_recorded_so() {
    let main = r#"int main(void) {
        int client = accept(listen_on_loopback(), 0, 0), log = open("log", O_WRONLY | O_APPEND);
        if (BUG) send(client, "ok\n", 3, 0);
        write(log, "1;\n", 3);
        if (!BUG) send(client, "ok\n", 3, 0);
        pause();
    }"#;
    let source = [SERVER, main].concat();
    check_c(&[&LOG, &SERVED, &KILL], &source, false, CLIENT).exits(0);
    check_c(&[&LOG, &SERVED, &KILL], &source, true, CLIENT)
        .exits(1)
        .says("acknowledged before it is written");
}

#[test]
fn faults_strike_what_a_server_does_after_its_last_reply() {
    let main = r#"int main(void) {
        int client = accept(listen_on_loopback(), 0, 0);
        send(client, "ok\n", 3, 0);
        read(client, &(char){0}, 1);
        poll(0, 0, 100);
        if (!rename("new", "t") || BUG) rename("t", "log");
        pause();
    }"#;
    let source = [SERVER, main].concat();
    let files = [
        "--setup",
        "echo '1;' | tee log > new; : > t",
        "--read",
        "cat log",
    ];
    let options: [&[&str]; 4] = [
        &files,
        &SERVED,
        &KILL,
        &["--unchanged", "--faults", "--jobs", "8"],
    ];
    check_c(&options, &source, false, CLIENT).exits(0);
    check_c(&options, &source, true, CLIENT)
        .exits(1)
        .says("at `rename new` goes unreported");
}

#[test]
fn allow_undone_does_not_excuse_durable_data_that_was_not_acknowledged_yet() {
    for ack in [&[][..], &["--ack", "^ok"], &ITEMS] {
        let options: [&[&str]; 4] = [&LOG, &EXT4, &["--allow", "undone"], ack];
        let run = |first, second| {
            format!("echo '1;' >> log; {first}; sort log > t; {second}; mv t log; echo ok 1")
        };
        check(&options, &run("sync log", "sync t")).exits(0);
        check(&options, &run(":", ":")).exits(0);
        check(&options, &run("sync log", ":"))
            .exits(1)
            .says("had been on the disk");
    }
}

#[test]
fn a_next_write_that_destroys_an_acknowledged_record_is_not_learnt_as_legal() {
    let files = [
        "--setup",
        ": > log; echo 0 > len",
        "--read",
        "cat log; wc -l < log",
    ];
    let then =
        "n=$(cat len); head -n $n log > t; echo next >> t; mv t log; echo $((n + 1)) > t; mv t len";
    let options: [&[&str]; 3] = [
        &files,
        &["--then", then, "--ack", "^ok", "--crashes", "1"],
        &KILL,
    ];
    check(&options, "echo row >> log; echo ok; put len 1")
        .exits(1)
        .says("after --then it prints `next` in place of `row`");
}

#[test]
fn a_race_is_judged_by_the_next_write_too() {
    let add = |who| {
        format!("read n < count; echo $((n + 1)) > t{who}; mv t{who} count; echo {who} >> log")
    };
    let then = "read n < count; head -n $n log > t; echo c >> t; mv t log";
    let files = [
        "--setup",
        ": > log; echo 0 > count",
        "--read",
        "cat log",
        "--then",
        then,
    ];
    let race = |lock| {
        let [first, second] = ["a", "b"].map(|who| format!("{lock} {}", add(who)));
        check(
            &[&files, &KILL, &["--crashes", "1", "--race", &second]],
            &first,
        )
    };
    race("exec 9>> lock; flock 9;").exits(0);
    race("").exits(1).says("read looks right, but after --then");
}

#[test]
fn a_reader_can_meet_half_of_a_copy_between_descriptors() {
    let source = r#"int main(int count, char **call) {
        int from = open("new", O_RDONLY), to = open(BUG ? "f" : "u", O_WRONLY | O_CREAT, 0644), ends[2];
        if (call[1][0] == 's') sendfile(to, from, 0, 99);
        if (call[1][0] == 'c') copy_file_range(from, 0, to, 0, 99, 0);
        if (call[1][0] == 'p' && !pipe(ends) && sendfile(ends[1], from, 0, 99)) splice(ends[0], 0, to, 0, 99, 0);
        return !BUG && rename("u", "f");
    }"#;
    let setup = "printf %064d 0 > f; tr 0 1 < f > new";
    let options: [&[&str]; 2] = [
        &["--setup", setup, "--read", "cat f", "--race", "cat f"],
        &KILL,
    ];
    check_c(&options, source, false, "exec $P sendfile").exits(0);
    for call in ["sendfile", "copy_file_range", "pipe"] {
        check_c(&options, source, true, &format!("exec $P {call}"))
            .exits(1)
            .says("race");
    }
}

#[test]
fn a_reader_can_meet_a_write_at_any_of_its_changes() {
    // The middle of the change lies in the padding, where the reader sees the old value whole.
    let record = |time, value: &str| format!("printf '{time}:%200s:{}\\n'", value.repeat(32));
    let setup = format!("{} > f; {} > new", record(1, "a"), record(2, "b"));
    let value = "cut -d: -f3 f";
    let options: [&[&str]; 2] = [
        &["--setup", &setup, "--read", value, "--race", value],
        &KILL,
    ];
    check(&options, "cp new t; mv t f").exits(0);
    check(&options, "dd if=new of=f conv=notrunc status=none")
        .exits(1)
        .says("race");
}
