//! Records as text, in the words and columns of MPICH's `printirlog` and `printrlog`.

use crate::read::{Input, Item, Layout, Reader, Run, buffer_bytes};
use crate::record::{Arrow, Event, HalfArrow, State};
use crate::{Error, Trace};
use std::io::{self, Write};

/// A kind of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A merged file's range of ranks.
    Header,
    /// Definitions of states.
    States,
    /// Memberships of communicators.
    Communicators,
    /// Messages, or their ends.
    Arrows,
    /// Stays in a state.
    Events,
}

impl Kind {
    /// Every kind, with its name.
    pub const ALL: [(&str, Self); 5] = [
        ("header", Self::Header),
        ("states", Self::States),
        ("comms", Self::Communicators),
        ("arrows", Self::Arrows),
        ("events", Self::Events),
    ];

    fn of(item: &Item) -> Self {
        match item {
            Item::State(_) => Self::States,
            Item::Event(_) => Self::Events,
            Item::Half(_) | Item::Arrow(_) => Self::Arrows,
            Item::Communicator(_) => Self::Communicators,
        }
    }
}

/// What [`Trace::print`] shows.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    /// Only these kinds.
    pub kinds: &'a [Kind],
    /// Counts in place of records.
    pub summary: bool,
}

impl Trace {
    /// Lists each file in turn, under its name if there are several.
    pub fn print(&self, listing: Listing, out: &mut impl Write) -> Result<(), Error> {
        for input in &self.inputs {
            if self.inputs.len() > 1 {
                writeln!(out, "==> {} <==", input.path.display())?;
            }
            match &input.layout {
                Some(layout) => merged(input, layout, listing, out)?,
                None => rank_log(input, listing, out)?,
            }
        }
        Ok(())
    }
}

fn rank_log(input: &Input, listing: Listing, out: &mut impl Write) -> Result<(), Error> {
    let mut counts = [0u64; Kind::ALL.len()];
    Reader::new(input, None, buffer_bytes(1)).each(|item| {
        let kind = Kind::of(&item);
        counts[kind as usize] += 1;
        if !listing.summary && listing.kinds.contains(&kind) {
            rank_log_line(&item, out)?;
        }
        Ok(())
    })?;
    for (name, kind) in Kind::ALL {
        if listing.summary && kind != Kind::Header && listing.kinds.contains(&kind) {
            writeln!(out, "num {name}: {}", counts[kind as usize])?;
        }
    }
    Ok(())
}

fn merged(input: &Input, layout: &Layout, listing: Listing, out: &mut impl Write) -> Result<(), Error> {
    let list = |run: Run, out: &mut dyn Write| match listing.summary {
        true => Ok(()),
        false => Reader::new(input, Some(run), buffer_bytes(1)).each(|item| Ok(merged_line(&item, out)?)),
    };
    let total = |runs: &[Run]| runs.iter().map(|run| run.count).sum::<u64>();
    if let Some([low, high]) = layout.ranks.filter(|_| listing.kinds.contains(&Kind::Header)) {
        writeln!(out, "min rank: {low}\nmax rank: {high}")?;
    }
    for (kind, name, runs) in
        [(Kind::States, "states", &layout.states), (Kind::Arrows, "arrows", &layout.arrows)]
    {
        if listing.kinds.contains(&kind) && total(runs) > 0 {
            writeln!(out, "num {name}: {}", total(runs))?;
            runs.iter().try_for_each(|&run| list(run, out))?;
        }
    }
    for (rank, levels) in layout.events.iter().filter(|_| listing.kinds.contains(&Kind::Events)) {
        writeln!(out, "rank {rank}\nnum event recursions: {}", levels.len())?;
        for (level, &run) in levels.iter().enumerate() {
            writeln!(out, " level {level}, num events: {}", run.count)?;
            list(run, out)?;
        }
        writeln!(out, "num events total: {}", total(levels))?;
    }
    Ok(())
}

/// A user's text, unable to start a line of its own or to steer a terminal.
fn plain(bytes: &[u8]) -> String {
    let visible = |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    String::from_utf8_lossy(bytes).chars().map(visible).collect()
}

/// C's `%g` of a finite number, with so many significant digits.
fn general(value: f64, digits: usize) -> String {
    fn trimmed(text: &str) -> &str {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    // The exponent that picks the notation is the one after rounding.
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("finite");
    let exponent: i32 = exponent.parse().expect("an integer");
    match usize::try_from(digits as i32 - 1 - exponent) {
        Ok(decimals) if exponent >= -4 => trimmed(&format!("{value:.decimals$}")).into(),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

fn definition(state: &State) -> String {
    format!("id: {:3}, {:>12} : {}", state.id, plain(state.colour()), plain(state.name()))
}

fn rank_log_line(item: &Item, out: &mut dyn Write) -> io::Result<()> {
    match *item {
        Item::State(state) => writeln!(out, "RLOG_STATE  - {}", definition(&state)),
        Item::Communicator(member) => {
            writeln!(out, "RLOG_COMM   - {:3}, newcomm: {}", member.rank, member.id)
        }
        Item::Half(HalfArrow { direction, rank, peer, tag, bytes, .. }) => {
            let way = if direction == HalfArrow::SEND { "->" } else { "<-" };
            writeln!(out, "RLOG_IARROW - {rank:3} {way} {peer:3}, tag: {tag:3}, length: {bytes}")
        }
        Item::Event(Event { rank, state, depth, start, end, .. }) => {
            let (start, end) = (general(start, 6), general(end, 6));
            writeln!(out, "RLOG_EVENT  - {rank:3}:{state:04}, start: {start:>10}, end: {end:>10}, {depth}")
        }
        Item::Arrow(_) => merged_line(item, out),
    }
}

pub(crate) fn merged_line(item: &Item, out: &mut dyn Write) -> io::Result<()> {
    match *item {
        Item::State(state) => writeln!(out, "RLOG_STATE - {}", definition(&state)),
        Item::Arrow(Arrow { source, destination, tag, bytes, direction, start, end, .. }) => {
            let way = if direction == Arrow::RIGHT { "RIGHT" } else { "LEFT " };
            write!(out, "RLOG_ARROW - {source:2} -> {destination:2}, {way} tag:{tag:3}, len: {bytes}, ")?;
            writeln!(out, "start: {}, end: {}", general(start, 6), general(end, 6))
        }
        Item::Event(Event { rank, state, depth, start, end, .. }) => {
            let (start, end) = (general(start, 7), general(end, 7));
            writeln!(out, "RLOG_EVENT - {rank:3}:{state:04}, start: {start:>4}, end: {end:>4}, {depth}")
        }
        Item::Half(_) | Item::Communicator(_) => rank_log_line(item, out),
    }
}
