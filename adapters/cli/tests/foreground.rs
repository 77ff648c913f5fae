//! `amring run` as a shell's foreground command: signals, and a terminal.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// A job whose ranks run a shell script, and what it has shown so far.
struct Session {
    launcher: Child,
    screen: File,
    shown: String,
}

impl Session {
    fn start(mut command: Command, options: &str, script: &str, ours: OwnedFd, theirs: OwnedFd) -> Self {
        // The tests may have been started with SIGINT ignored.
        command.args(["--default-signal", env!("CARGO_BIN_EXE_amring"), "run"]);
        command.args(options.split(' ')).args(["sh", "-c", script]);
        command.stdout(theirs.try_clone().unwrap()).stderr(theirs);
        Self { launcher: command.spawn().unwrap(), screen: ours.into(), shown: String::new() }
    }

    fn in_pipe(options: &str, script: &str) -> Self {
        let ((ours, theirs), mut command) = (std::io::pipe().unwrap(), Command::new("env"));
        command.process_group(0).stdin(Stdio::null());
        Self::start(command, options, script, ours.into(), theirs.into())
    }

    fn on_terminal(options: &str, script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = openpt(flags).unwrap();
        let theirs = unlockpt(&ours).and_then(|()| ioctl_tiocgptpeer(&ours, flags)).unwrap();
        let mut command = Command::new("setsid");
        command.args(["--ctty", "env"]).stdin(theirs.try_clone().unwrap());
        Self::start(command, options, script, ours, theirs)
    }

    /// False at the end of the output.
    fn read(&mut self) -> bool {
        let ready =
            poll(&mut [PollFd::new(&self.screen, PollFlags::IN)], Some(&Timespec { tv_sec: 20, tv_nsec: 0 }));
        assert_eq!(ready, Ok(1), "nothing comes after {:?}", self.shown);
        let mut bytes = [0; 4096];
        let len = self.screen.read(&mut bytes).unwrap_or(0);
        self.shown += str::from_utf8(&bytes[..len]).unwrap();
        len > 0
    }

    fn expect(&mut self, count: usize, text: &str) {
        while self.shown.matches(text).count() < count {
            assert!(self.read(), "{text:?} is not {count} times in {:?}", self.shown);
        }
    }

    fn press(&mut self, keys: &str) {
        self.screen.write_all(keys.as_bytes()).unwrap();
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    /// The status, or the negative of the signal that ended the launcher.
    fn finish(&mut self) -> i32 {
        while self.read() {}
        let status = self.launcher.wait().unwrap();
        status.code().unwrap_or_else(|| -status.signal().unwrap())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
    }
}

const IDLE: &str = "echo ready; while :; do sleep 0.05 & wait; done";

/// Rank 0 is done at once and fails, which must not hurry rank 1.
fn checkpoint(signal: &str) -> String {
    format!(
        "trap 'echo got it; sleep $((PMI_RANK * 3 / 2)).$((PMI_RANK * 5)); echo saved; exit 3' {signal}; {IDLE}"
    )
}

#[test]
fn every_rank_gets_a_signal_once_and_time_to_act_on_it() {
    for (signal, name) in
        [(Signal::TERM, "TERM"), (Signal::INT, "INT"), (Signal::USR1, "USR1"), (Signal::HUP, "HUP")]
    {
        let mut session = Session::in_pipe("-n 2", &checkpoint(name));
        session.expect(2, "ready");
        kill_process_group(Pid::from_child(&session.launcher), signal).unwrap();
        assert_eq!(session.finish(), 3);
        assert_eq!(["got it", "saved"].map(|text| session.shown.matches(text).count()), [2, 2], "{name}");
    }
}

#[test]
fn ctrl_c_reaches_every_rank_once() {
    let mut session = Session::on_terminal("-n 2", &checkpoint("INT"));
    session.expect(2, "ready");
    session.press("\x03");
    assert_eq!(session.finish(), 3);
    assert_eq!(["got it", "saved"].map(|text| session.shown.matches(text).count()), [2, 2]);
}

#[test]
fn a_rank_under_a_wrapper_script_gets_its_time_too() {
    let rank = format!("trap 'sleep 0.3; echo saved; exit' TERM; {IDLE}");
    let mut session = Session::in_pipe("-n 2", &format!("sh -c \"{rank}\"; true"));
    session.expect(2, "ready");
    session.signal(Signal::TERM);
    session.expect(2, "saved");
    assert_eq!(session.finish(), 143);
}

/// Rank 0 leads no group there, so the launcher finds it by who writes to its socket.
#[test]
fn on_a_terminal_too_a_signal_passes_a_wrapper_script() {
    let rank =
        format!("trap 'echo saved; exit' TERM; echo cmd=get_appnum >&$PMI_FD; read -r _ <&$PMI_FD; {IDLE}");
    let mut session = Session::on_terminal("-n 2", &format!("bash -c \"{rank}\"; true"));
    session.expect(2, "ready");
    session.signal(Signal::TERM);
    session.expect(2, "saved");
    assert_eq!(session.finish(), 143);
}

#[test]
fn a_second_ctrl_c_or_the_deadline_ends_ranks_that_go_on() {
    let stubborn = format!("trap 'echo not now' INT TERM USR1; {IDLE}");
    let mut session = Session::on_terminal("-n 2 --grace 1000", &stubborn);
    session.expect(2, "ready");
    session.press("\x03");
    session.expect(2, "not now");
    std::thread::sleep(Duration::from_millis(200));
    session.press("\x03");
    assert_eq!(session.finish(), -2);

    let mut session = Session::in_pipe("-n 2 --grace 1", &stubborn);
    session.expect(2, "ready");
    // This one asks nobody to end, so it has no deadline.
    session.signal(Signal::USR1);
    std::thread::sleep(Duration::from_millis(1500));
    session.signal(Signal::TERM);
    session.expect(4, "not now");
    assert_eq!(session.finish(), 143);
    assert!(session.shown.contains("killed the ranks that still ran"));
}

#[test]
fn a_launcher_whose_reader_is_stuck_still_ends() {
    let mut session = Session::in_pipe("-n 2 --grace 1", "yes");
    session.expect(1, "y");
    std::thread::sleep(Duration::from_millis(200));
    session.signal(Signal::TERM);
    assert_eq!(session.launcher.wait().unwrap().code(), Some(143));
}

#[test]
fn prompts_and_progress_bars_show_as_they_are_written() {
    let script =
        r"[ $PMI_RANK = 0 ] || exit 0; printf 'name? '; read name; printf '\r%s 10%%' $name; read _; echo";
    let mut session = Session::on_terminal("-n 2", script);
    session.expect(1, "name? ");
    session.press("ada\n");
    session.expect(1, "\rada 10%");
    session.press("\n");
    assert_eq!(session.finish(), 0);
}

/// `sed` writes through the C library, which holds lines back unless its output is a terminal.
#[test]
fn a_printed_line_shows_at_once_and_outlives_a_crash() {
    let script = "{ echo line; sleep 20; } | sed s/^/$PMI_RANK/ & sleep 1; kill -KILL 0";
    let mut session = Session::on_terminal("-n 2", &format!("[ $PMI_RANK = 1 ] || exit 0; {script}"));
    assert_eq!(session.finish(), 137);
    assert!(session.shown.starts_with("1line\r\n"), "{:?}", session.shown);
}
