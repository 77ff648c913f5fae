//! A bug that shared memory hides. Pass `--fixed` to add the line that mends it.

use amring_sim::{Endpoint, Faults, Simulation};
use std::process::ExitCode;

fn halo(endpoint: &mut Endpoint, fixed: bool) -> Result<(), Box<dyn std::error::Error>> {
    let own = endpoint.attach(8)?;
    endpoint.put(endpoint.segment(endpoint.neighbour(1)), &42u64)?;
    if fixed {
        endpoint.flush_all()?;
    }
    endpoint.barrier()?;
    let mut found = 0u64;
    endpoint.get(own, &mut found)?;
    if found == 42 { Ok(()) } else { Err(format!("the halo holds {found}").into()) }
}

fn main() -> ExitCode {
    let fixed = std::env::args().any(|argument| argument == "--fixed");
    let simulation = Simulation::new(3).faults(Faults::RECOVERABLE);
    match simulation.sweep(0..1000, |endpoint| halo(endpoint, fixed)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::FAILURE
        }
    }
}
