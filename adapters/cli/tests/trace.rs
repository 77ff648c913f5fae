//! `amring trace`, as a user runs it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// A record of `kind`: its header, `integers` and `times`.
fn record(kind: i32, integers: &[i32], times: &[f64]) -> Vec<u8> {
    let header = [kind, 8 + (size_of_val(integers) + size_of_val(times)) as i32];
    let integers = header.iter().chain(integers).flat_map(|integer| integer.to_le_bytes());
    integers.chain(times.iter().flat_map(|time| time.to_le_bytes())).collect()
}

/// A folder in which commands run.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let name = format!("{}-{}", std::thread::current().name().unwrap(), std::process::id());
        let folder = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name));
        fs::create_dir_all(folder.0.join("logs")).unwrap();
        folder
    }

    /// With `logs` of a ring of ranks. Each has `events` events, and sends to the next.
    fn ring(ranks: i32, events: usize) -> Self {
        let folder = Self::new();
        for rank in 0..ranks {
            let log = [
                record(4, &[1, rank, (rank + 1) % ranks, 7, 64, 0], &[1.0]),
                record(4, &[0, rank, (rank + ranks - 1) % ranks, 7, 64, 0], &[2.0]),
                record(2, &[rank, 1501, 0, 0], &[0.5, 3.0]).repeat(events),
                record(1, &[], &[]),
            ];
            fs::write(folder.0.join(format!("logs/log{rank}.irlog")), log.concat()).unwrap();
        }
        folder
    }

    /// Runs a shell line in which `amring` is the command under test: its status, output and errors.
    fn run(&self, line: &str) -> (i32, String, String) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"amring() {{ "$0" "$@"; }}; {line}"#), env!("CARGO_BIN_EXE_amring")]);
        let ended = shell.current_dir(&self.0).stdin(Stdio::null()).output().unwrap();
        let [out, errors] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (ended.status.code().unwrap(), out, errors)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

#[test]
fn a_folder_is_merged_and_the_result_feeds_every_tool() {
    let folder = Folder::ring(2, 1);
    for (tool, output, input) in
        [("merge", "a.rlog", "logs"), ("export", "a.json", "a.rlog"), ("report", "a.html", "a.rlog")]
    {
        let expected = (0, String::new(), format!("{output}: events: 2, arrows: 2\n"));
        assert_eq!(folder.run(&format!("amring trace {tool} -o {output} {input}")), expected);
    }
    assert_eq!(folder.run("amring trace print --only arrows,states --summary a.rlog").1, "num arrows: 2\n");
    let events = "RLOG_EVENT  -   1:1501, start:        0.5, end:          3, 0\n";
    assert_eq!(folder.run("amring trace print --except arrows logs/log1.irlog").1, events);
    assert_eq!(folder.run("amring trace print --validate logs"), (0, "faults: 0\n".into(), String::new()));
}

#[test]
fn damage_is_a_warning_and_a_foreign_file_an_error() {
    let folder = Folder::ring(1, 2);
    let (status, out, errors) =
        folder.run("head -c 130 logs/log0.irlog > cut.irlog; amring trace print cut.irlog");
    assert_eq!((status, out.lines().count()), (0, 3));
    assert!(errors.starts_with("amring: warning: cut.irlog: offset 120: "), "{errors}");

    let (status, _, errors) = folder.run("echo hello > notes; amring trace merge -o a.rlog logs notes");
    assert!(status == 1 && errors.starts_with("amring: notes is not an RLOG trace"), "{errors}");
    assert!(!folder.0.join("a.rlog").exists());
    assert_eq!(folder.run("amring trace print --validate logs").0, 1);
}

#[test]
fn bad_arguments_are_usage_errors() {
    let folder = Folder::ring(1, 1);
    let lines = [
        "print",
        "merge logs",
        "print --order --summary logs",
        "print --at nan logs",
        "report -o a --from 2 --to 1 logs",
    ];
    for line in lines {
        assert_eq!(folder.run(&format!("amring trace {line}")).0, 2, "{line}");
    }
}

#[test]
fn a_job_may_have_more_ranks_than_the_tool_has_descriptors() {
    let (status, _, errors) = Folder::ring(100, 1).run("ulimit -n 16; amring trace merge -o a.rlog logs");
    assert_eq!((status, errors.as_str()), (0, "a.rlog: events: 100, arrows: 100\n"));
}

#[test]
fn a_failed_write_is_an_error_and_leaves_nothing() {
    let folder = Folder::ring(1, 1000);
    for tool in ["merge", "export", "report"] {
        let (status, _, errors) =
            folder.run(&format!("trap '' XFSZ; ulimit -f 8; amring trace {tool} -o out logs"));
        assert!(status == 1 && errors.starts_with("amring: out: File too large"), "{errors}");
        assert_eq!(folder.run("ls -A").1, "logs\n");
    }
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let (_, out, errors) = Folder::ring(1, 20_000).run("(amring trace print logs; echo $? >&2) | head -1");
    assert_eq!((out.lines().count(), errors.as_str()), (1, "141\n"));
}

#[test]
fn a_pipe_gets_the_same_merged_bytes_as_a_file() {
    let line = "amring trace merge -o a.rlog logs && amring trace merge -o /dev/stdout logs | cmp - a.rlog";
    assert_eq!(Folder::ring(3, 5).run(line).0, 0);
}

#[test]
fn a_further_endpoint_has_a_row_and_states_of_its_own() -> Result<(), Box<dyn std::error::Error>> {
    use amring::rlog::StateId;
    use amring::settings::Settings;
    use amring::{Bundle, Job, Rank, Tag};

    let folder = Folder::new();
    let trace = folder.0.join("logs").to_str().unwrap().into();
    let mut settings = Settings::default();
    settings.trace = trace;
    let mut job = Job::join_with(&settings)?;
    job.trace().redescribe(StateId::handler(0), "at home", None);
    let (answered, solve) = (job.store(false)?, job.trace().describe("solve", None));
    let answer = job.on_reply(answered, |answered, _, (): &()| *answered = true)?;

    let mut other = job.create_endpoint(Tag::ALL)?;
    let own = other.trace().describe("own", None);
    let ask = other.on_request((), move |(), mut request, (): &()| {
        for state in [solve, own] {
            let entered = request.trace().enter();
            request.trace().leave(entered, state);
        }
        request.trace().send(Rank(0), 7, 1);
        request.reply(answer.short(&()))
    })?;
    let to = job.map_any(other.name(), Tag::ALL)?;
    job.request(to, ask.short(&()))?;
    Bundle::new([&mut *job, &mut other]).wait_until(|both| both[0][answered])?;
    job.trace().receive(Rank(0), 7, 1);
    other.close()?;
    job.finalize()?;

    let (status, _, errors) =
        folder.run("amring trace merge -o a.rlog logs && amring trace export -o a.json a.rlog");
    assert!(status == 0 && !errors.contains("warning"), "{errors}");
    let json: serde_json::Value = serde_json::from_slice(&fs::read(folder.0.join("a.json"))?)?;
    let entries = json["traceEvents"].as_array().unwrap();
    let rows = |name: &str| -> Vec<_> {
        let named = entries.iter().filter(|entry| entry["name"] == name || entry["args"]["name"] == name);
        named.map(|entry| entry["pid"].as_i64().unwrap()).collect()
    };
    assert_eq!([rows("rank 0"), rows("rank 0:1")], [[0, 0], [1, 1]]);
    assert_eq!(["at home", "handler 0 of endpoint 1", "solve", "own"].map(rows), [[0], [1], [1], [1]]);
    assert_eq!(["short request", "short reply", "message"].map(rows), [[0, 1], [1, 0], [0, 0]]);
    Ok(())
}
