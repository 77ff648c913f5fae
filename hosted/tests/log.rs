//! Where the library's diagnostics go. Each case is this test again, in a process of its own.

use amring::Job;
use amring::observe::{LevelFilter, set_log_level};
use std::process::Command;
use std::time::Duration;

struct Application;

impl log::Log for Application {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        eprintln!("taken {} {} {}", record.level(), record.target(), record.args());
    }

    fn flush(&self) {}
}

fn rank(case: &str) {
    if case == "facade" {
        log::set_logger(&Application).unwrap();
        log::set_max_level(LevelFilter::Info);
    }
    let mut job = Job::join().unwrap();
    if case == "silenced" {
        set_log_level(LevelFilter::Error);
    }
    if case != "facade" {
        job.wait_timeout(Duration::from_millis(1500), |_| false).unwrap_err();
    }
}

#[test]
fn diagnostics_follow_the_level_or_go_to_the_applications_logger() {
    if let Ok(case) = std::env::var("LOG_CASE") {
        return rank(&case);
    }
    let [facade, silenced, off] =
        [("facade", "off"), ("silenced", "info"), ("plain", "off")].map(|(case, level)| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.arg("--nocapture").envs([
                ("LOG_CASE", case),
                ("AMRING_LOG", level),
                ("AMRING_STALL_SECONDS", "1"),
            ]);
            std::thread::spawn(move || command.output().unwrap())
        });
    for (case, start) in [
        (facade, "taken INFO amring rank 0: is process "),
        (silenced, "amring: rank 0: is process "),
        (off, ""),
    ] {
        let output = case.join().unwrap();
        let lines = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && lines.starts_with(start), "{lines}");
        assert_eq!(lines.lines().count(), usize::from(!start.is_empty()), "{lines}");
    }
}
