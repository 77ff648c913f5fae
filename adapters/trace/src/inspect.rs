//! Questions about a whole trace: whether its times make sense, and what happened when.

use crate::print::merged_line;
use crate::read::Item;
use crate::record::Event;
use crate::{Error, Trace};
use std::collections::BTreeMap;
use std::io::Write;

/// How many events [`Trace::print_around`] shows on each side.
const NEIGHBOURS: usize = 10;

fn lines<'a>(events: impl IntoIterator<Item = &'a Event>, out: &mut impl Write) -> Result<(), Error> {
    Ok(events.into_iter().try_for_each(|&event| merged_line(&Item::Event(event), out))?)
}

impl Trace {
    /// Lists reversed intervals, overlap within a level and misordered arrows, and returns how many there are.
    pub fn validate(&self, out: &mut impl Write) -> Result<u64, Error> {
        let mut faults = 0;
        let mut fault = |what: &str, items: &[Item]| {
            faults += 1;
            writeln!(out, "{what}:")?;
            items.iter().try_for_each(|item| merged_line(item, out))
        };
        let mut previous = None;
        self.arrows(|&arrow| {
            if arrow.start > arrow.end {
                fault("an arrow ends before it starts", &[Item::Arrow(arrow)])?;
            }
            if let Some(earlier) = previous.replace(arrow).filter(|earlier| earlier.end > arrow.end) {
                fault("arrows are out of order", &[earlier, arrow].map(Item::Arrow))?;
            }
            Ok(())
        })?;
        let mut previous = BTreeMap::new();
        self.events(|&event| {
            if event.start > event.end {
                fault("an event ends before it starts", &[Item::Event(event)])?;
            }
            let earlier = previous.insert((event.rank, event.depth), event);
            if let Some(earlier) = earlier.filter(|earlier| earlier.end > event.start) {
                fault(
                    "an event starts before the last one of its level ends",
                    &[earlier, event].map(Item::Event),
                )?;
            }
            Ok(())
        })?;
        Ok(faults)
    }

    /// Lists, for each level of each rank, the last event to start by `time`.
    pub fn print_at(&self, time: f64, out: &mut impl Write) -> Result<(), Error> {
        let mut latest = BTreeMap::<_, Event>::new();
        self.events(|&event| {
            let level = (event.rank, event.depth);
            if event.start <= time && latest.get(&level).is_none_or(|other| other.start <= event.start) {
                latest.insert(level, event);
            }
            Ok(())
        })?;
        lines(latest.values(), out)
    }

    /// Lists all events in order of their start. This holds them in memory.
    pub fn print_in_order(&self, out: &mut impl Write) -> Result<(), Error> {
        lines(&self.by_start()?, out)
    }

    /// Lists the last ten events to start by `time`, and the next ten. This holds all events in memory.
    pub fn print_around(&self, time: f64, out: &mut impl Write) -> Result<(), Error> {
        let events = self.by_start()?;
        let after = events.partition_point(|event| event.start <= time);
        lines(&events[after.saturating_sub(NEIGHBOURS)..events.len().min(after + NEIGHBOURS)], out)
    }

    fn by_start(&self) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        self.events(|&event| {
            events.push(event);
            Ok(())
        })?;
        events.sort_by(|a, b| a.start.total_cmp(&b.start).then((a.rank, a.depth).cmp(&(b.rank, b.depth))));
        Ok(events)
    }
}
