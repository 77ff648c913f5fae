//! AM-2. Constants here have the values that `amudp.h` gives them.
//!
//! Handles are numbers that are never reused, so one that has been freed is refused like any other bad one.

mod endpoint;
mod handler;
mod message;
mod spmd;
mod statistics;
mod translation;

pub use endpoint::Objects;

use crate::boundary::Call;
use amring::Error;
use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

const ERR_RESOURCE: c_int = 3;

#[unsafe(no_mangle)]
static AMX_VerboseErrors: AtomicI32 = AtomicI32::new(0);

/// Why a call failed: each is an `AM_ERR_` code.
#[derive(Clone, Copy)]
enum Refusal {
    NotInitialised(&'static str),
    BadArgument(Error),
    Resource(Error),
    InUse,
}

type Outcome<T = ()> = Result<T, Refusal>;

const fn bad(rule: &'static str) -> Refusal {
    Refusal::BadArgument(Error::Invalid(rule))
}

const fn resource(rule: &'static str) -> Refusal {
    Refusal::Resource(Error::Invalid(rule))
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::TooLarge { .. } | Error::NoSuchRank { .. } => Self::BadArgument(error),
            _ => Self::Resource(error),
        }
    }
}

/// The call's result code.
fn conclude(call: Call, outcome: Outcome) -> c_int {
    let (code, error) = match outcome {
        Ok(()) => return 0,
        Err(Refusal::NotInitialised(rule)) => (1, Error::Invalid(rule)),
        Err(Refusal::BadArgument(error)) => (2, error),
        Err(Refusal::Resource(error)) => (ERR_RESOURCE, error),
        Err(Refusal::InUse) => return 5,
    };
    if AMX_VerboseErrors.load(Relaxed) != 0 {
        call.report(error);
    }
    code
}

/// Defines entry points whose bodies give an [`Outcome`], and have the name of the call.
macro_rules! calls {
    ($(fn $name:ident($call:pat $(, $parameter:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> std::ffi::c_int {
            let call = crate::boundary::Call::named(concat!(stringify!($name), "\0"));
            let body = |$call: crate::boundary::Call| -> super::Outcome { $body };
            super::conclude(call, body(call))
        }
    )*};
}
use calls;

impl<T> crate::boundary::Out<'_, T> {
    /// Refuses null, for a call that is about to change something.
    fn required(self) -> Outcome<Self> {
        Some(self).filter(Self::is_wanted).ok_or(bad("the place for a result is null"))
    }

    fn give(self, value: T) -> Outcome {
        self.required().map(|place| place.set(value))
    }
}
