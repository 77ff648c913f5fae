//! How libraries of this kind fail, each provoked on every driver that it concerns.
//!
//! | Module | The failure |
//! |---|---|
//! | `deaths` | A death becomes a hang |
//! | `stalls` | A slow rank is taken for dead, queues grow, or accepted work lies still |
//! | `meetings` | Work waits for a first connection |
//! | `leftovers` | Things outlive the job |
//! | `hosts` | The host is assumed to be roomy and plain |
//! | `memory` | One rank runs out of memory in a step that all take |
//! | `disturbances` | The library and its process get in each other's way |
//! | `endings` | The end loses messages, output or the status |
//! | `crowds` | Ranks spin without a core |
//! | `widths` | Lengths overflow |
//! | `strangers` | Someone else reaches a listener |
//! | `settings` | Names and values go unchecked |
//!
//! The `network` tests have the paths between hosts, and `traces` the failures of tracing. A test whose name
//! starts with `heavy_` needs gibibytes of memory.

#[path = "../common/mod.rs"]
mod common;
mod crowds;
mod deaths;
mod disturbances;
mod endings;
mod hosts;
mod leftovers;
mod meetings;
mod memory;
mod settings;
mod stalls;
mod strangers;
mod widths;
