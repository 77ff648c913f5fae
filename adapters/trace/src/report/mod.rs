//! Writes one HTML page that needs nothing else: a timeline, a traffic matrix and the time per state.
//!
//! The totals are computed here. The timeline's records are embedded as text that the page decodes only where it
//! looks closely, so opening it costs little more than reading the file.

mod series;
mod totals;

use crate::survey::Level;
use crate::window::runs_backwards;
use crate::{Error, Tally, Trace, Window};
use amring_core::rlog::tag_name;
use serde_json::{Value, json};
use series::{Grouping, Series};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use totals::Totals;

const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/format.js"),
    include_str!("page/series.js"),
    include_str!("page/timeline.js"),
    include_str!("page/controls.js"),
    include_str!("page/tables.js"),
    include_str!("page/main.js"),
);

/// The most records that a page holds one by one, at about 7 bytes each. An arrow counts as two.
const RECORDS_MAX: u64 = 16_000_000;
/// Where a tag is split, so that the kind and the sequence number in the library's own tags each change little.
const TAG_LOW_BITS: u32 = 27;

struct Timeline {
    /// Each event's field is its state.
    levels: BTreeMap<Level, Series<1>>,
    /// The fields: source, destination, the tag's high bits, its low bits, the size and whether it runs backwards.
    arrows: Series<6>,
}

impl Trace {
    /// Writes `window` as one self-contained HTML page.
    pub fn report(&self, output: &Path, window: Window) -> Result<Tally, Error> {
        self.write_to(output, |file| {
            let totals = Totals::of(self, window)?;
            let records = totals.tally.events + 2 * totals.tally.arrows;
            let grouping = Grouping::new(records, RECORDS_MAX, self.survey.levels.len() + 2, totals.times);
            let timeline = self.timeline(window, grouping)?;
            let mut summary = totals.json(&self.survey, grouping.origin);
            summary["title"] = self.title().into();
            summary["warnings"] = self.warnings().iter().map(ToString::to_string).collect();
            summary["levels"] = json!(timeline.levels.keys().collect::<Vec<_>>());
            summary["thinned"] = (records > RECORDS_MAX).into();
            summary["tags"] = json!({ "lowBits": TAG_LOW_BITS, "names": tag_names() });
            write_page(&mut BufWriter::new(file), &summary, timeline, grouping)?;
            Ok(totals.tally)
        })
    }

    /// The name of the only file, or of the first file's folder.
    fn title(&self) -> String {
        let first =
            self.inputs.first().and_then(|input| std::path::absolute(&input.path).ok()).unwrap_or_default();
        let named = if self.inputs.len() > 1 { first.parent().unwrap_or(&first) } else { &first };
        named.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn timeline(&self, window: Window, grouping: Grouping) -> Result<Timeline, Error> {
        let (mut levels, mut arrows) = (BTreeMap::new(), Series::default());
        self.events(|event| {
            if let Some(times) = window.event(event) {
                let series: &mut Series<1> = levels.entry((event.rank, event.depth)).or_default();
                series.push(times, [event.state], grouping);
            }
            Ok(())
        })?;
        self.arrows(|arrow| {
            if let Some(times) = window.arrow(arrow) {
                let (high, low) = (arrow.tag >> TAG_LOW_BITS, arrow.tag & ((1 << TAG_LOW_BITS) - 1));
                let backwards = runs_backwards(arrow).into();
                arrows.push(
                    times,
                    [arrow.source, arrow.destination, high, low, arrow.bytes, backwards],
                    grouping,
                );
            }
            Ok(())
        })?;
        Ok(Timeline { levels, arrows })
    }
}

/// The kinds of the library's own arrows, by their tags' high bits.
fn tag_names() -> BTreeMap<i32, &'static str> {
    (i32::MIN >> TAG_LOW_BITS..0).filter_map(|high| Some((high, tag_name(high << TAG_LOW_BITS)?))).collect()
}

fn write_page(
    out: &mut impl Write,
    summary: &Value,
    timeline: Timeline,
    grouping: Grouping,
) -> io::Result<()> {
    out.write_all(PAGE.replace("/* style */", STYLE).as_bytes())?;
    // Users' text is only ever inside JSON strings, and without a `<` it cannot end their element.
    let summary = summary.to_string().replace('<', "\\u003c");
    writeln!(out, r#"<script type="application/json" id="summary">{summary}</script>"#)?;
    for series in timeline.levels.into_values() {
        series.write("level", grouping, out)?;
    }
    timeline.arrows.write("arrows", grouping, out)?;
    writeln!(out, "<script type=\"module\">\n{SCRIPT}</script>")?;
    out.flush()
}
