//! `amring pvars`, `amring top` and `amring run --trace`, on a job that this test binary is the ranks of.

use amring::pvar::{Class, Definition, Object, Type};
use amring::{Endpoint, Error, Rank};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

fn amring(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_amring")).args(arguments).output().unwrap()
}

fn text(arguments: &[&str]) -> String {
    let output = amring(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Rank 1 takes 7 messages and then never calls again, while rank 0 waits for it in a barrier.
fn rank(endpoint: &mut Endpoint) -> Result<(), Error> {
    let taken = endpoint.store(0)?;
    let take = endpoint.on_request(taken, |taken, _, (): &()| *taken += 1)?;
    let awkward = Definition::new("9 \"odd\"\x1b_total", Class::Level, Type::Double, "Two\nlines.");
    let level = endpoint.variables()?.register(&Definition { elements: &["a\\\"\n"], ..awkward })?;
    endpoint.variables()?.add(level, Object::NONE, 2.5)?;
    if endpoint.rank() == Rank(0) {
        (0..7).try_for_each(|_| endpoint.request(Rank(1), take.medium(&(), &[0u8; 100])))?;
        return endpoint.barrier();
    }
    endpoint.wait_until(|endpoint| endpoint[taken] == 7)?;
    println!("\nstuck {}", std::process::id());
    std::thread::sleep(Duration::from_secs(150));
    Ok(())
}

/// Its ranks end with it.
struct Launcher(Child);

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn top_until(pid: &str, state: &str) -> String {
    let deadline = Instant::now() + Duration::from_secs(100);
    loop {
        let page = text(&["top", "--pid", pid, "--count", "1", "--interval", "0.05"]);
        if page.contains(state) {
            return page;
        }
        assert!(Instant::now() < deadline, "{page}");
    }
}

#[test]
fn a_stuck_job_shows_its_counts_and_what_it_waits_for() {
    if amring::is_launched() {
        amring::run(rank);
        return;
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_amring"));
    command
        .args(["run", "-n", "2"])
        .arg(std::env::current_exe().unwrap())
        .args(["--nocapture", "a_stuck_job"]);
    let mut launcher = Launcher(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(launcher.0.stdout.take().unwrap()).lines();
    let pid = &lines.find_map(|line| line.unwrap().strip_prefix("stuck ").map(String::from)).unwrap();

    let page = top_until(pid, "waits for rank 1 in a collective");
    assert!(page.contains("2 of 2 ranks") && page.contains("not waiting"), "{page}");
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::STOP).unwrap();
    top_until(pid, "stopped");

    let ranks: Value = serde_json::from_str(&text(&["pvars", "--pid", pid, "--json"])).unwrap();
    let received = &ranks[1]["variables"]["amring_traffic_received_bytes"]["values"][0];
    assert_eq!(received, &json!({ "peer": "0", "kind": "medium request", "value": 700 }));
    assert_eq!(ranks[0]["variables"]["amring_wait_awaited"]["values"][0]["label"], "collective");

    let job = ranks[0]["job"].as_str().unwrap();
    let metrics = text(&["pvars", "--job", job, "--rank", "0", "--format", "openmetrics"]);
    let labels = format!("job_id=\"{job}\",rank=\"0\",endpoint=\"0\"");
    for line in [
        "# TYPE amring_traffic_sent_messages counter".into(),
        format!("amring_traffic_sent_messages_total{{{labels},peer=\"1\",kind=\"medium request\"}} 7"),
        r"# HELP pvar_9__odd___total_ Two\nlines.".into(),
        format!(r#"pvar_9__odd___total_{{{labels},element="a\\\"\n"}} 2.5"#),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert!(metrics.ends_with("\n# EOF\n") && !metrics.contains("rank=\"1\""));

    let table = text(&["pvars", "--job", job]);
    assert!(
        table.lines().any(|line| line.contains("peer 1, medium request") && line.ends_with(" 700")),
        "{table}"
    );
    assert!(table.contains("odd") && !table.contains(['\x1b']) && !table.contains("bad_frames"));
}

#[test]
fn no_job_and_no_board_are_errors_that_say_so() {
    let own = std::process::id().to_string();
    for (arguments, cause) in [
        (["pvars", "--pid", &own], "no rank of yours on this host matches"),
        (["top", "--file", file!()], "pvars.rs: No such file"),
        (["pvars", "--file", "Cargo.toml"], "Cargo.toml: this is no board of variables"),
    ] {
        let output = amring(&arguments);
        assert!(
            output.status.code() == Some(1) && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn run_traces_into_a_folder_once() {
    if amring::is_launched() {
        amring::run(Endpoint::barrier);
        return;
    }
    let (folder, program) =
        (concat!(env!("CARGO_TARGET_TMPDIR"), "/a trace "), std::env::current_exe().unwrap());
    let _ = std::fs::remove_dir_all(folder);
    let arguments = ["run", "-n", "2", "--trace", folder, program.to_str().unwrap(), "run_traces"];
    text(&arguments);
    assert!(text(&["trace", "print", folder]).contains("barrier"));
    let again = amring(&arguments);
    assert_eq!(String::from_utf8_lossy(&again.stderr).matches("already holds a trace").count(), 1);
    assert_eq!((again.status.code(), again.stdout.len()), (Some(1), 0));
}
