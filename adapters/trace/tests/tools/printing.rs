//! The exact text of listings.

use crate::logs::{Folder, Log, pair};
use amring_trace::record::Communicator;
use amring_trace::{Error, Kind, Listing, Trace};

fn text<T>(write: impl FnOnce(&mut Vec<u8>) -> Result<T, Error>) -> String {
    let mut out = Vec::new();
    write(&mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn listed(trace: &Trace, summary: bool) -> String {
    text(|out| trace.print(Listing { kinds: &Kind::ALL.map(|(_, kind)| kind), summary }, out))
}

#[test]
fn a_ranks_log_is_listed_in_mpichs_columns() {
    let log = Log::new(12).state(7, "two\nlines\x1b[0m é").record(Communicator { id: 42, rank: 12 });
    let log = log.send(3, 5, 64, 1.0).receive(4, -6, 2.0).event(7, 1, 0.00001234567, 1234567.0);
    let folder = Folder::with(&[log.event(1501, 0, 0.0001, 999999.5).end()]);
    let expected = r"RLOG_STATE  - id:   7,    0  20 255 : two\nlines\u{1b}[0m é
RLOG_COMM   -  12, newcomm: 42
RLOG_IARROW -  12 ->   3, tag:   5, length: 64
RLOG_IARROW -  12 <-   4, tag:  -6, length: 9999
RLOG_EVENT  -  12:0007, start: 1.23457e-05, end: 1.23457e+06, 1
RLOG_EVENT  -  12:1501, start:     0.0001, end:      1e+06, 0
";
    assert_eq!(listed(&folder.trace(), false), expected);
    assert_eq!(listed(&folder.trace(), true), "num states: 1\nnum comms: 1\nnum arrows: 2\nnum events: 2\n");
}

#[test]
fn a_merged_file_is_listed_in_mpichs_columns() {
    let folder = Folder::with(&pair());
    let trace = folder.open("job.rlog", &folder.merged()).unwrap();
    let expected = "min rank: 0
max rank: 1
num states: 2
RLOG_STATE - id: 1502,    0  20 255 : inner
RLOG_STATE - id: 1501,    0  20 255 : outer
num arrows: 2
RLOG_ARROW -  0 ->  1, RIGHT tag:  8, len: 100, start: 1, end: 1.25
RLOG_ARROW -  1 ->  0, LEFT  tag:  3, len: 16, start: 2, end: 3
rank 0
num event recursions: 3
 level 0, num events: 1
RLOG_EVENT -   0:1501, start:  0.5, end:    4, 0
 level 1, num events: 0
 level 2, num events: 1
RLOG_EVENT -   0:1502, start: 0.75, end:  1.5, 2
num events total: 2
rank 1
num event recursions: 1
 level 0, num events: 1
RLOG_EVENT -   1:1501, start:    0, end:  3.5, 0
num events total: 1
";
    assert_eq!(listed(&trace, false), expected);
    assert!(listed(&trace, true).lines().eq(expected.lines().filter(|line| !line.starts_with("RLOG_"))));
}

#[test]
fn validation_finds_each_kind_of_fault_and_no_other() {
    assert_eq!(Folder::with(&pair()).trace().validate(&mut Vec::new()).unwrap(), 0);
    let log = Log::new(0).event(1, 0, 0.0, 2.0).event(1, 0, 1.0, 3.0).event(1, 1, 5.0, 4.0);
    let folder = Folder::with(&[log
        .send(0, 0, 0, 1.0)
        .receive(0, 0, 5.0)
        .send(0, 0, 0, 4.0)
        .receive(0, 0, 3.0)
        .end()]);
    let found = text(|out| folder.trace().validate(out));
    let expected = [
        "an arrow ends before it starts:",
        "arrows are out of order:",
        "an event starts before the last one of its level ends:",
        "an event ends before it starts:",
    ];
    assert!(found.lines().filter(|line| line.ends_with(':')).eq(expected), "{found}");
}

#[test]
fn events_are_found_by_time() {
    let log = |rank| {
        (0..20).map(|at| 2 * at + rank).fold(Log::new(rank), |log, at| log.event(at, 0, at.into(), 99.0))
    };
    let folder = Folder::with(&[log(0).end(), log(1).end()]);
    let states = |text: String| text.lines().map(|line| line[17..21].parse().unwrap()).collect::<Vec<i32>>();
    assert_eq!(states(text(|out| folder.trace().print_in_order(out))), Vec::from_iter(0..40));
    assert_eq!(states(text(|out| folder.trace().print_at(14.0, out))), [14, 13]);
    assert_eq!(states(text(|out| folder.trace().print_around(14.5, out))), Vec::from_iter(5..25));
    assert_eq!(states(text(|out| folder.trace().print_around(-1.0, out))), Vec::from_iter(0..10));
}
