//! Shows what a launcher makes of a job that fails: `ending abort`, `exit`, `crash` or `never`.
//!
//! Rank 1 ends the job with status 7, exits without finalizing, crashes, or computes for ever, while the
//! others wait for it in a barrier.

fn main() -> std::process::ExitCode {
    let how = std::env::args().nth(1).unwrap_or_default();
    amring::run(|endpoint| {
        if endpoint.rank().0 == 1 {
            println!("rank 1 ends by {how}");
            match how.as_str() {
                "abort" => endpoint.abort(7),
                "exit" => std::process::exit(0),
                "crash" => std::process::abort(),
                _ => std::thread::sleep(std::time::Duration::MAX),
            }
        }
        endpoint.barrier()
    })
}
