//! Serving and making calls under tokio, with no thread of amring's own polling.
//!
//! Each rank calls the next from several tasks, and then idles for the seconds given as an argument.

use amring::{Armed, Collective, Job, Procedure, SharedEndpoint, Team};
use std::error::Error;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Drives the endpoint from tokio's event loop. It ends only with an error.
async fn drive(shared: &SharedEndpoint<Job>) -> std::io::Result<()> {
    let driver = shared.driver().ok_or(std::io::ErrorKind::ResourceBusy)?;
    #[allow(unsafe_code)]
    // SAFETY: a driver's descriptor stays open, and the same, for as long as the driver exists.
    let mut driver = unsafe { AsyncFd::register_with_interest(driver, Interest::READABLE) }?;
    loop {
        match driver.get_mut().step() {
            Armed::Busy => tokio::task::yield_now().await,
            Armed::Ready(timeout) => {
                if let Ok(ready) =
                    tokio::time::timeout(timeout.unwrap_or(Duration::MAX), driver.readable()).await
                {
                    ready?.clear_ready();
                }
            }
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let idle = Duration::from_secs(std::env::args().nth(1).map_or(Ok(0), |seconds| seconds.parse())?);
    let mut job = Job::join()?;
    let served = job.store(0u64)?;
    let square = Procedure::register(&mut job, served, |served, _, number: u64| {
        *served += 1;
        number * number
    })?;
    let next = job.neighbour(1);
    let shared = SharedEndpoint::new(job)?;

    let ask = async |numbers: std::ops::Range<u64>| {
        for number in numbers {
            let answer =
                tokio::time::timeout(Duration::from_secs(60), shared.call(next, square, &number)).await??;
            assert_eq!(answer, number * number);
        }
        Ok::<(), Box<dyn Error>>(())
    };
    let work = async {
        tokio::try_join!(ask(0..1000), ask(1000..2000), ask(2000..3000))?;
        shared.run(Team::WORLD, Collective::barrier).await?;
        tokio::time::sleep(idle).await;
        Ok::<(), Box<dyn Error>>(())
    };
    tokio::select! {
        biased;
        driven = drive(&shared) => driven?,
        worked = work => worked?,
    }

    let job = shared.into_inner();
    assert_eq!(job[served], 3000);
    println!("rank {} served {} calls", job.rank(), job[served]);
    Ok(job.finalize()?)
}
