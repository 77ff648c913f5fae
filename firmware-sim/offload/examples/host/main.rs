//! The host process that `firmware-sim/image/run` starts against the emulated firmware.

mod serial;

use amring::device::{self, DEVICE};
use amring_offload::client::Client;
use amring_offload::{Tally, echo};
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
    /// The key-value store, behind a serial port that is a Unix socket
    Serial,
}

/// Sends requests to firmware, and checks every answer
#[derive(Parser)]
struct Arguments {
    firmware: Firmware,
    /// The window's file, or the port's socket
    path: PathBuf,
    /// Where the window starts in it
    #[arg(long, default_value_t = 0)]
    offset: u64,
    /// How many requests to send
    #[arg(long, default_value_t = 100_000)]
    requests: u32,
    /// A folder for the store's variables and trace
    #[arg(long)]
    save: Option<PathBuf>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let Arguments { firmware, path, offset, requests, save } = Arguments::parse();
    let options = device::Options { offset, start_timeout: Duration::from_secs(60), ..Default::default() };
    let mut endpoint = match firmware {
        Firmware::Echo | Firmware::Store => device::open(path, options)?,
        Firmware::Serial => serial::open(&path)?,
    };
    match firmware {
        Firmware::Echo => echo::check(&mut endpoint, DEVICE, requests)?,
        Firmware::Store | Firmware::Serial => {
            let mut client = Client::install(&mut endpoint, DEVICE)?;
            client.check_all(&mut endpoint, requests)?;
            let Tally { hits, misses } = client.tally;
            println!("host: expects {hits} hits and {misses} misses, and {} entries", client.entries());
            if let Some(folder) = save {
                let inspection = client.inspect(&mut endpoint)?;
                device::save(&mut endpoint, inspection, folder)?;
            }
            client.quit(&mut endpoint)?;
            let ended = endpoint.wait_timeout(Duration::from_secs(60), |_| false);
            if ended != Err(amring::Error::PeerLost(DEVICE)) {
                return Err("the firmware's end was not reported".into());
            }
        }
    }
    println!("host: verified the answers to {requests} requests");
    Ok(())
}
