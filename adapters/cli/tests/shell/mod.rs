use std::process::Command;

pub const AMRING: &str = env!("CARGO_BIN_EXE_amring");

/// The status, output and errors of a shell line in which `amring` is the command under test.
pub fn shell(line: &str) -> (i32, String, String) {
    let script = format!("amring() {{ timeout 150 \"$AMRING\" \"$@\"; }}; {line}");
    let output = Command::new("sh").args(["-c", &script]).env("AMRING", AMRING).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}
