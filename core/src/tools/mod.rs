//! Seeing inside an endpoint: counts, performance variables and traces.

pub(crate) mod observe;
pub mod pvar;
pub mod rlog;
