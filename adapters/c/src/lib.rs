//! `libamring`: the entry points behind the headers in `include/`, each a translation onto the Rust API.
//!
//! | Module | Job |
//! |---|---|
//! | `boundary`, `callback` | C's pointers and functions as Rust values, and ending the job on misuse |
//! | `api_lock` | One caller at a time at the endpoint, and waiting |
//! | `process`, `exit` | Joining the job, and leaving it |
//! | `gex` | GASNet-EX |
//! | `am2` | AM-2 |
//! | `observe` | `amring.h` |
//! | `tools` | The functions of `gasnet_tools.h` |
//!
//! An entry point trusts its caller's pointers as far as the specification does, and checks the rest. All
//! are `extern "C"`, so a panic aborts the process and never unwinds into C.
#![allow(unsafe_code)]

mod am2;
mod api_lock;
mod boundary;
mod callback;
mod exit;
mod gex;
mod observe;
mod process;
mod tools;
