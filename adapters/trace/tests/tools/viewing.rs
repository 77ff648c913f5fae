//! What the JSON and the page hold. `tests/browser.mjs` checks how the page behaves.

use crate::logs::{Folder, Log, pair};
use amring_trace::{Trace, Window};
use serde_json::{Value, json};
use std::fs;

const MARKUP: &str = "</script><!--<script>\"\\\n\u{2028}&amp;";

/// The entries but for metadata: each one's phase, rank, time, duration or flow, and name.
fn exported(folder: &Folder, window: Window) -> Value {
    folder.trace().export(&folder.path("out.json"), window).unwrap();
    let json: Value = serde_json::from_slice(&fs::read(folder.path("out.json")).unwrap()).unwrap();
    let entries = json["traceEvents"].as_array().unwrap().iter().filter(|entry| entry["ph"] != "M");
    entries
        .map(|it| json!([it["ph"], it["pid"], it["ts"], it.get("dur").or(it.get("id")), it["name"]]))
        .collect()
}

fn summary(folder: &Folder, trace: &Trace, window: Window) -> Value {
    trace.report(&folder.path("out.html"), window).unwrap();
    let page = fs::read_to_string(folder.path("out.html")).unwrap();
    serde_json::from_str(page.split_once(r#"id="summary">"#).unwrap().1.split_once('<').unwrap().0).unwrap()
}

#[test]
fn export_gives_slices_and_flows_in_microseconds() {
    let backwards = "message received before it was sent";
    let expected = json!([
        ["X", 0, 0.75e6, 0.75e6, "inner"],
        ["X", 0, 0.5e6, 3.5e6, "outer"],
        ["X", 1, 0.0, 3.5e6, "outer"],
        ["X", 0, 1e6, 0, "send"],
        ["s", 0, 1e6, 1, "message"],
        ["X", 1, 1.25e6, 0, "receive"],
        ["f", 1, 1.25e6, 1, "message"],
        ["X", 0, 2e6, 0, "receive"],
        ["s", 0, 2e6, 2, backwards],
        ["X", 1, 3e6, 0, "send"],
        ["f", 1, 3e6, 2, backwards],
    ]);
    assert_eq!(exported(&Folder::with(&pair()), Window::ALL), expected);
}

#[test]
fn a_window_clips_events_and_drops_arrows_that_leave_it() {
    let (folder, window) = (Folder::with(&pair()), Window { from: 2.5, to: 3.75 });
    assert_eq!(
        exported(&folder, window),
        json!([["X", 0, 2.5e6, 1.25e6, "outer"], ["X", 1, 2.5e6, 1e6, "outer"]])
    );
    let summary = summary(&folder, &folder.trace(), window);
    assert_eq!((&summary["states"][0]["total"], &summary["arrows"]), (&json!(2.25e9), &json!(0)));
}

#[test]
fn names_stay_text_and_negative_times_move_to_zero() {
    let folder =
        Folder::with(&[Log::new(0).state(1, MARKUP).event(1, 0, -2e-9, 0.0).event(2, 0, 0.0, 1e-9).end()]);
    assert_eq!(
        exported(&folder, Window::ALL),
        json!([["X", 0, 0.0, 0.002, MARKUP], ["X", 0, 0.002, 0.001, "state 2"]])
    );
    assert_eq!(summary(&folder, &folder.trace(), Window::ALL)["states"][0]["name"], MARKUP);
}

#[test]
fn own_time_leaves_out_nested_states_in_either_format() {
    let log = Log::new(0).event(3, 2, 2.0, 3.0).event(2, 1, 1.0, 4.0).event(1, 0, 0.0, 4.0);
    let folder = Folder::with(&[
        log.event(2, 1, 4.0, 6.0).event(1, 0, 4.0, 9.0).end(),
        Log::new(1).event(3, 0, 0.0, 3.0).end(),
    ]);
    for trace in [folder.trace(), folder.open("job.rlog", &folder.merged()).unwrap()] {
        let states = summary(&folder, &trace, Window::ALL)["states"].take();
        let row = |it: &Value| json!([it["count"], it["total"], it["own"], it["longest"], it["busiest"]]);
        let expected = json!([
            [2, 9e9, 4e9, 5_000_000_000u64, [0, 4e9]],
            [2, 5e9, 4e9, 3_000_000_000u64, [0, 4e9]],
            [2, 4e9, 4e9, 3_000_000_000u64, [1, 3e9]]
        ]);
        assert_eq!(states.as_array().unwrap().iter().map(row).collect::<Value>(), expected);
    }
}

#[test]
fn traffic_goes_from_row_to_column_and_a_large_job_shares_rows() {
    let folder = Folder::with(&pair());
    assert_eq!(
        summary(&folder, &folder.trace(), Window::ALL)["traffic"],
        json!([[0, 0], [1, 100], [1, 16], [0, 0]])
    );

    let receiver = (1..200).fold(Log::new(0), |log, peer| log.receive(peer, 0, 2.0)).end();
    let logs: Vec<_> = [receiver]
        .into_iter()
        .chain((1..200).map(|rank| Log::new(rank).send(0, 0, rank, 1.0).end()))
        .collect();
    let folder = Folder::with(&logs);
    let summary = summary(&folder, &folder.trace(), Window::ALL);
    assert_eq!(
        (&summary["ranksPerBlock"], &summary["traffic"][99 * 100]),
        (&json!(2), &json!([2, 198 + 199]))
    );
}

#[test]
fn the_librarys_own_arrows_are_named() {
    let tag = i32::MIN | 1 << 27 | 5;
    let folder = Folder::with(&[Log::new(0).send(0, tag, 8, 1.0).receive(0, tag, 2.0).end()]);
    assert_eq!(exported(&folder, Window::ALL)[1][4], "short reply");
    assert_eq!(summary(&folder, &folder.trace(), Window::ALL)["tags"]["names"]["-15"], "short reply");
}
