//! What a driver or a platform implements, and the parts that it is built from.
//!
//! Every driver is a [`Channel`], which carries frames; firmware needs no more. A driver that moves the data of puts
//! and gets itself is also an [`Rma`], and one that maps its peers' memory a [`SharedMap`]. A [`Platform`] tells the
//! time, sleeps and ends the job. The source of [`Loopback`] is a whole driver to start from.

mod channel;
mod guarded;
mod loopback;
mod platform;
mod rma;
mod shared_map;

pub use crate::memory::gpu::{Blocks, Device, Export, StoredDevice};
pub use crate::memory::region::RegionId;
pub use crate::tools::observe::{Meter, Meters};
pub use crate::wire::Lane;
pub use crate::wire::buffer::{Doorbell, RxBatch, TxBuffer, published_bytes};
pub use crate::wire::frame::{FRAME_ALIGNMENT, HEAD_BYTES_MAX, frame_bytes_max};
pub use crate::wire::ring::{Reader, Ring, Writer};
pub use channel::{Capabilities, Channel, Consumed, Directory, Event, Features};
pub use guarded::Guarded;
pub use loopback::Loopback;
pub use platform::{Awaited, Idle, Others, Platform};
pub use rma::{Local, Posted, Rma, Ticket, Transfer};
pub use shared_map::{Mapping, SharedMap};
