//! Sends 8-byte messages to itself and handles them, with variables on and a paused trace, for callgrind to
//! count. `.ci/steps/60-observe` runs it with and without the counters.
//!
//! Arguments: `short` or `medium`, the messages between two polls, and the messages in all.

#[path = "../tests/alone/mod.rs"]
mod alone;

use amring_core::{Endpoint, Error, Handler, Rank, pvar, rlog};
use std::hint::black_box;

struct Nowhere([u8; 256]);

impl rlog::Disk for Nowhere {
    fn now(&mut self) -> u64 {
        0
    }

    fn buffer(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn flush(&mut self, _filled: usize) -> bool {
        true
    }

    fn close(&mut self, _trailer: &[u8]) {}
}

#[inline(never)]
fn send_short(endpoint: &mut Endpoint, to: Rank, handler: Handler<u64>) -> Result<(), Error> {
    endpoint.request(to, handler.short(&1))
}

#[inline(never)]
fn send_medium(endpoint: &mut Endpoint, to: Rank, handler: Handler<()>) -> Result<(), Error> {
    endpoint.request(to, handler.medium(&(), &1u64))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [shape, burst, messages] = &arguments[..] else {
        return Err("give: short|medium BURST MESSAGES".into());
    };
    let (is_short, burst, messages) =
        (shape == "short", burst.parse::<u64>()?.max(1), messages.parse::<u64>()?);
    let mut endpoint = alone::bare();
    if cfg!(feature = "counters") {
        endpoint.enable_variables(&pvar::Config::LIBRARY_ONLY)?;
        endpoint.start_trace(Nowhere([0; 256]))?;
        endpoint.enable_trace(false);
    }
    let handled = endpoint.store(0)?;
    let short = endpoint.on_request(handled, |handled, _, one: &u64| *handled += one)?;
    let medium = endpoint
        .on_request(handled, |handled, request, (): &()| *handled += u64::from(request.payload()[0]))?;
    let to = black_box(Rank(0));
    for _ in 0..messages / burst {
        for _ in 0..burst {
            if is_short {
                send_short(&mut endpoint, to, short)
            } else {
                send_medium(&mut endpoint, to, medium)
            }?;
        }
        endpoint.poll();
    }
    while endpoint.poll() > 0 {}
    let counted: u64 = endpoint.statistics().traffic.received.iter().sum();
    println!("handled {} counted {counted}", endpoint[handled]);
    Ok(())
}
