//! The command as a user meets it: output and statuses.

mod shell;

use shell::shell;

#[test]
fn check_passes_on_its_own_ranks_and_under_a_launcher() {
    for (line, job) in [
        ("amring check -n 5", "5 ranks over shm"),
        ("amring run -n 1 --transport loopback \"$AMRING\" check", "1 rank over loopback"),
    ] {
        let (status, stdout, stderr) = shell(line);
        assert!(
            status == 0 && stdout.contains("checksum stress") && stdout.contains(job),
            "{stdout}{stderr}"
        );
    }
}

#[test]
fn bench_prints_a_table_raw_lines_or_json() {
    let rows = "rtt:8:10 rtt:1k:10 stream:8:10 stream:300:10 put:64K:2 get:1:2 fadd:8:2 barrier:0:2 allreduce:4096:2 poll:0:2 \
                short:64:9 long:100k:3 draft:200:9 duplex:8:9 incast:1k:9 put-strided:1k:2 get-strided:1k:2 put-region:9:2 \
                get-region:9:2 broadcast:1..4:2 reduce:9k:2 allgather:3:2 all-to-all:3:2";
    let (status, raw, _) = shell(&format!("amring bench -n 3 --raw {rows}"));
    let figures: Vec<_> = raw.lines().map(|line| line.split_once(' ').unwrap()).collect();
    assert_eq!((status, figures.len(), figures[1].0), (0, 25, "rtt:1024"));
    assert!(figures.iter().all(|(_, nanoseconds)| nanoseconds.parse::<f64>().unwrap() > 0.0));
    let json: serde_json::Value = serde_json::from_str(&shell("amring bench --json put:1M:1").1).unwrap();
    assert_eq!((&json["job"], &json["results"][0]["bytes"]), (&"2 ranks over shm".into(), &1_048_576.into()));
    assert!(shell("amring bench get:4k").1.contains("Bandwidth"));
    assert_eq!(shell("amring bench --raw"), (0, String::new(), String::new()));
}

#[test]
fn usage_errors_have_status_two_and_name_the_cause() {
    let cases = [
        ("run -n 0 true", "1..=4096"),
        ("run -n 2", "PROGRAM"),
        ("run -n 2 --transport pigeon true", "shm"),
        ("bench ping:8", "the kernels are rtt"),
        ("bench rtt:1M", "rtt takes 0 B to 64 KiB"),
        ("bench rtt:8:0", "operations"),
    ];
    for (arguments, cause) in cases {
        let (status, _, stderr) = shell(&format!("amring {arguments}"));
        assert!(status == 2 && stderr.contains(cause), "{arguments}: {stderr}");
    }
}

#[test]
fn info_shows_limits_and_settings_and_catches_typos() {
    let (status, stdout, stderr) = shell("export AMRING_POOL_BYTES=4m AMRING_DIRCT=0; amring info");
    assert!(
        status == 0
            && stdout.contains("64 KiB")
            && stdout.contains("4 MiB")
            && stderr.contains("did you mean AMRING_DIRECT?")
    );
    let (status, _, stderr) = shell("export AMRING_POOL_BYTES=lots; amring run -n 8 true");
    assert_eq!((status, stderr.matches("AMRING_POOL_BYTES is \"lots\"").count()), (1, 1));
}

#[test]
fn the_readme_shows_the_example_that_is_compiled() {
    let example = include_str!("../../../hosted/examples/add.rs");
    assert!(include_str!("../../../README.md").contains(example.split_once("\n\n").unwrap().1));
}
