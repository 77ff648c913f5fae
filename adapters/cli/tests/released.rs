//! Files that released versions wrote still read as they did. Each release has a folder in `tests/released`.

mod shell;

use shell::shell;
use std::fs;

#[test]
fn traces_and_boards_of_every_release_read_the_same() {
    let releases: Vec<_> =
        fs::read_dir("../../tests/released").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let scratch = tempfile::tempdir().unwrap();
        let copy = format!(
            "cd '{}' && cp -r '{}'/* .",
            scratch.path().display(),
            release.canonicalize().unwrap().display()
        );
        for (line, expected) in [
            ("amring trace print trace", "trace.txt"),
            ("amring trace print merged.rlog", "merged.txt"),
            (
                "amring trace merge trace -o again.rlog >/dev/null 2>&1 && amring trace print again.rlog",
                "merged.txt",
            ),
            ("gunzip variables.gz && amring pvars --file variables", "variables.txt"),
        ] {
            let expected = fs::read_to_string(release.join(expected)).unwrap();
            assert_eq!(shell(&format!("{copy} && {line}")), (0, expected, String::new()), "{line}");
        }
    }
}
