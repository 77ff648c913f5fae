//! What the cases share: failures, test data, and a segment.

use amring_core::{Endpoint, Error, Range};
use std::fmt;
use std::time::Duration;

const SEGMENT_BYTES: usize = 5 << 20;

/// Why a case failed.
#[derive(Debug)]
pub enum Failure {
    /// A call failed that should not have.
    Call(Error),
    /// A result was wrong.
    Mismatch(String),
}

/// The result of a case.
pub type Outcome = Result<(), Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Call(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::Mismatch(what) => write!(f, "mismatch: {what}"),
        }
    }
}

impl std::error::Error for Failure {}

macro_rules! ensure {
    ($condition:expr) => {
        $crate::fixture::ensure!($condition, "not {}", stringify!($condition))
    };
    ($condition:expr, $($what:tt)+) => {
        if !$condition {
            return Err($crate::Failure::Mismatch(format!("{} ({}:{})", format_args!($($what)+), file!(), line!())));
        }
    };
}

macro_rules! ensure_eq {
    ($actual:expr, $expected:expr) => {{
        let (actual, expected) = ($actual, $expected);
        $crate::fixture::ensure!(
            actual == expected,
            "{} is {actual:?}, not {expected:?}",
            stringify!($actual)
        );
    }};
}
pub(crate) use ensure;
pub(crate) use ensure_eq;

/// Bytes that differ for each seed and place.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// This rank's segment, which is attached unless it already is.
pub fn segment(endpoint: &mut Endpoint) -> Result<Range, Error> {
    let own = endpoint.segment(endpoint.rank());
    if own.is_empty() { endpoint.attach(SEGMENT_BYTES) } else { Ok(own) }
}

/// The bytes of a range, on any rank.
pub fn read(endpoint: &mut Endpoint, range: Range) -> Result<Vec<u8>, Error> {
    let mut bytes = vec![0; range.len() as usize];
    endpoint.get(range, &mut bytes[..]).map(|()| bytes)
}

/// Returns once every rank's earlier operations are complete.
pub fn settle(endpoint: &mut Endpoint) -> Result<(), Error> {
    endpoint.flush_all()?;
    endpoint.barrier()
}

/// Serves peers for long enough that those who wait fall asleep.
pub fn pause(endpoint: &mut Endpoint) -> Result<(), Error> {
    endpoint
        .wait_timeout(Duration::from_millis(2), |_| false)
        .or_else(|error| (error == Error::TimedOut).then_some(()).ok_or(error))
}
