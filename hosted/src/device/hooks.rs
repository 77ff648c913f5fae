//! The host's side of a window: its doorbells, and its watch over the firmware.

use super::mapping::Mapping;
use super::{HOST, Options};
use crate::sys::diagnostic::report;
use crate::sys::error::{Doing, StartError};
use crate::sys::waiter::{Waiter, Waker};
use amring_core::Span;
use amring_core::nic::{Hooks, Loss, Watch};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

/// The longest sleep of a host that no interrupt can wake.
const NAP: Duration = Duration::from_micros(250);
/// How often the firmware is asked for a sign of life. A reset that rings no doorbell shows as soon.
const ASK_EVERY: Duration = Duration::from_millis(50);

pub(super) struct HostHooks {
    name: String,
    options: Options,
    interrupt: Option<Waker>,
    asked: Instant,
    overdue: bool,
    _mapping: Mapping,
}

impl HostHooks {
    pub fn new(
        name: String,
        mapping: Mapping,
        mut options: Options,
        waiter: &Waiter,
    ) -> Result<Self, StartError> {
        let interrupt = options.interrupt.take().map(|descriptor| Waker(Arc::new(descriptor)));
        if let Some(Waker(descriptor)) = &interrupt {
            rustix::io::ioctl_fionbio(descriptor, true).doing("make the interrupt non-blocking")?;
            waiter.add(descriptor, 0)?;
        }
        Ok(Self { name, options, interrupt, asked: Instant::now(), overdue: false, _mapping: mapping })
    }
}

impl Hooks for HostHooks {
    /// A host's mapping is coherent, or else not cached.
    fn invalidate(&mut self, _span: Span) {}

    fn write_back(&mut self, _span: Span) {
        fence(Ordering::SeqCst);
    }

    fn ring_doorbell(&mut self) {
        self.options.doorbell.iter_mut().for_each(|ring| ring());
    }

    fn arm(&mut self) -> Option<u64> {
        self.interrupt.iter().for_each(Waker::reset);
        Some(if self.interrupt.is_some() { ASK_EVERY } else { NAP }.as_nanos() as u64)
    }

    fn watch(&mut self, answered: bool) -> Watch {
        let Some(silence_max) = self.options.silence_max else { return Watch::Wait };
        let waited = self.asked.elapsed();
        // Only a look that began after the deadline counts: this process may have been stopped itself.
        let was_overdue = std::mem::replace(&mut self.overdue, !answered && waited > silence_max);
        if answered && waited > ASK_EVERY {
            self.asked = Instant::now();
            Watch::Ask
        } else if was_overdue && !answered {
            Watch::GiveUp
        } else {
            Watch::Wait
        }
    }

    fn lost(&mut self, why: Loss) {
        match &mut self.options.on_loss {
            Some(on_loss) => on_loss(why),
            None => report(HOST, format_args!("the firmware behind {} {why}", self.name)),
        }
    }
}
