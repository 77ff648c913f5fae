//! Every rank sends one message to rank 0, which then runs the command in the arguments, if there is one. A command
//! that uses amring itself is a job of its own.

use amring::Rank;
use std::error::Error;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    amring::run(|endpoint| -> Result<(), Box<dyn Error>> {
        let heard = endpoint.store(0)?;
        let greet = endpoint.on_request(heard, |heard, _, (): &()| *heard += 1)?;
        endpoint.request(Rank(0), greet.short(&()))?;
        if endpoint.rank() != Rank(0) {
            return Ok(());
        }
        endpoint.wait_until(|endpoint| endpoint[heard] == endpoint.size())?;
        println!("heard from {} ranks", endpoint[heard]);
        let mut command = std::env::args_os().skip(1);
        if let Some(program) = command.next()
            && !Command::new(program).args(command).status()?.success()
        {
            return Err("the command failed".into());
        }
        Ok(())
    })
}
