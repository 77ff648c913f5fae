//! The host process that `firmware-sim/image/run` starts against the emulated firmware.

use amring::device::{self, DEVICE};
use amring_offload::{client::Client, echo};
use clap::{Parser, ValueEnum};
use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, ValueEnum)]
enum Firmware {
    /// Echoes, behind a window
    Echo,
    /// The key-value store, behind a window
    Store,
}

/// Sends requests to firmware, and checks every answer
#[derive(Parser)]
struct Arguments {
    firmware: Firmware,
    /// The window's file
    path: PathBuf,
    /// Where the window starts in it
    #[arg(long, default_value_t = 0)]
    offset: u64,
    /// How many requests to send
    #[arg(long, default_value_t = 100_000)]
    requests: u32,
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { firmware, path, offset, requests } = Arguments::parse();
    let options = device::Options { offset, start_timeout: Duration::from_secs(60), ..Default::default() };
    let mut endpoint = device::open(path, options)?;
    match firmware {
        Firmware::Echo => echo::check(&mut endpoint, DEVICE, requests)?,
        Firmware::Store => {
            let mut client = Client::install(&mut endpoint, DEVICE)?;
            client.check_all(&mut endpoint, requests)?;
            println!("host: expects {} hits and {} misses", client.tally.hits, client.tally.misses);
            client.quit(&mut endpoint)?;
        }
    }
    println!("host: verified the answers to {requests} requests");
    Ok(())
}
