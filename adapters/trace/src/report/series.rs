//! A run of intervals as text that `page/series.js` reads at any offset, with no decoding step before.
//!
//! Intervals are packed in groups. An index sums each group up, which is all that the page needs while the group is
//! narrower than a few pixels.
//!
//! | Part | Numbers |
//! |---|---|
//! | Index, per group | start, span, count, characters of detail, states, then each state and its nanoseconds |
//! | Detail, per interval | change of end (from the group's start at first), duration, change of each field |
//!
//! A number is zigzag-coded, then written five bits to a character, lowest first, from `?` to `~`; the sixth bit
//! says that more follow. No such character means anything to HTML.

use std::collections::BTreeMap;
use std::io::{self, Write};

const GROUP_MIN: u64 = 64;
/// Bounds the index, which the page reads in full.
const GROUPS_MAX: u64 = 250_000;
/// Beyond this many nanoseconds, JavaScript's numbers would soon lose some.
const TIME_MAX: i64 = 1 << 50;

/// How all series of a page are packed.
#[derive(Clone, Copy)]
pub struct Grouping {
    /// The time that the page calls zero.
    pub origin: i64,
    intervals: usize,
    /// A series keeps the detail of one group in this many nanoseconds, so only busy stretches lose any.
    spacing: u64,
}

impl Grouping {
    pub fn new(records: u64, records_max: u64, series: usize, [first, last]: [i64; 2]) -> Self {
        let intervals = GROUP_MIN.max(records / GROUPS_MAX);
        let kept = (records_max / intervals / series as u64).max(1);
        Self {
            origin: if first.abs() < TIME_MAX { 0 } else { first },
            intervals: intervals as usize,
            spacing: if records > records_max { last.abs_diff(first).div_ceil(kept).max(1) } else { 0 },
        }
    }
}

/// Intervals with `N` fields each. With just one, the field is a state, and the index has the time in each.
#[derive(Default)]
pub struct Series<const N: usize> {
    open: Vec<([i64; 2], [i32; N])>,
    index: Vec<u8>,
    detail: Vec<u8>,
    /// The end of the last group that kept its detail.
    kept: Option<i64>,
}

fn put(text: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest >= 32 {
        text.push(b'?' + 32 + (rest % 32) as u8);
        rest /= 32;
    }
    text.push(b'?' + rest as u8);
}

impl<const N: usize> Series<N> {
    pub fn push(&mut self, times: [i64; 2], fields: [i32; N], grouping: Grouping) {
        self.open.push((times, fields));
        if self.open.len() == grouping.intervals {
            self.close_group(grouping);
        }
    }

    fn close_group(&mut self, grouping: Grouping) {
        let hull = |[a, b]: [i64; 2], [start, end]: [i64; 2]| [a.min(start), b.max(end)];
        let Some([start, end]) = self.open.iter().map(|&(times, _)| times).reduce(hull) else { return };
        let before = self.detail.len();
        if self.kept.is_none_or(|kept| end.abs_diff(kept) >= grouping.spacing) {
            self.kept = Some(end);
            self.put_detail(start);
        }
        let mut states = BTreeMap::<i32, i64>::new();
        for ([start, end], fields) in self.open.iter().filter(|_| N == 1) {
            let total = states.entry(fields[0]).or_default();
            *total = total.saturating_add(end - start);
        }
        let counts = [self.open.len(), self.detail.len() - before, states.len()].map(|count| count as i64);
        let states = states.into_iter().flat_map(|(state, time)| [state.into(), time]);
        for number in [start - grouping.origin, end - start].into_iter().chain(counts).chain(states) {
            put(&mut self.index, number);
        }
        self.open.clear();
    }

    fn put_detail(&mut self, group_start: i64) {
        let mut previous = (group_start, [0; N]);
        for &([start, end], fields) in &self.open {
            put(&mut self.detail, end - previous.0);
            put(&mut self.detail, end - start);
            for (field, earlier) in fields.into_iter().zip(previous.1) {
                put(&mut self.detail, i64::from(field) - i64::from(earlier));
            }
            previous = (end, fields);
        }
    }

    /// Writes the index, as an element of `class`, and the detail as the element after it.
    pub fn write(mut self, class: &str, grouping: Grouping, out: &mut impl Write) -> io::Result<()> {
        self.close_group(grouping);
        for (class, text) in [(class, self.index), ("detail", self.detail)] {
            write!(out, r#"<script type="text/plain" class="{class}">"#)?;
            out.write_all(&text)?;
            writeln!(out, "</script>")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_has_the_documented_text() {
        let (grouping, mut series) = (Grouping::new(2, 100, 1, [10, 40]), Series::default());
        series.push([10, 12], [3], grouping);
        series.push([20, 40], [2], grouping);
        series.close_group(grouping);
        // 10, 30, 2, 8, 2; 2, 20; 3, 2.
        assert_eq!(series.index, b"S{@COCCg@EC");
        // 2, 2, 3; 28, 20, -1.
        assert_eq!(series.detail, b"CCEw@g@@");
    }

    #[test]
    fn past_the_limit_only_busy_stretches_lose_detail() {
        let grouping = Grouping::new(64_000, 6400, 1, [0, 10_000_000]);
        let detail = |step: i64, count: i64| {
            let mut series = Series::default();
            (0..count).for_each(|at| series.push([at * step, at * step + 1], [0], grouping));
            series.detail.len()
        };
        assert_eq!(detail(1, 64_000), 64 * 3, "one group of a thousand");
        // All ten groups: three characters for each step, but one for the first of a group.
        assert_eq!(detail(15_000, 640), 10 * (64 * 5 - 2));
    }
}
