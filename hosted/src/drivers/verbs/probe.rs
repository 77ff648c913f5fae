//! Finding out at start-up whether verbs joins all of a job's ranks. Having a device does not show that: it may
//! be on another fabric, or on an Ethernet that drops RoCE. So each rank reads from the next.

use super::bounce;
use super::device::{Address, Device, Pinned};
use super::queues::{Completions, End, QueuePair, ReceiveQueue, Work};
use super::regions::TABLE_BYTES;
use super::sys::{self, ibv_wc};
use crate::settings::Settings;
use crate::sys::error::{Doing, StartError};
use crate::sys::linger;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// A limit on locked memory has to leave room for this many endpoints' buffers, or else for some regions.
const ENDPOINTS_MIN: usize = 4;
const PATIENCE_MS: u64 = 2000;
/// A packet of the largest MTU, since a switch may pass only short ones.
const READ_BYTES: usize = 4096;

/// What a rank tells its two neighbours.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Invitation {
    address: Address,
    reader: End,
    server: End,
    memory: u64,
    remote_key: u64,
}

pub(crate) struct Probe {
    reader: QueuePair,
    server: QueuePair,
    completions: Arc<Completions>,
    memory: Pinned,
    device: Device,
}

impl Probe {
    /// Does all that needs no other rank.
    pub fn new(settings: &Settings) -> Result<Self, StartError> {
        let device = Device::open(settings)?;
        let bytes = ENDPOINTS_MIN * (settings.verbs_receive_bytes.0 + bounce::BYTES + TABLE_BYTES);
        // Whether a limit holds depends on privileges and on what is locked already, so near it only trying tells.
        if getrlimit(Resource::Memlock).current.is_some_and(|limit| limit < 2 * bytes as u64) {
            device.pinned(bytes.next_multiple_of(1 << 20), 0)?;
        }
        let completions = Completions::new(&device.context, 2).doing("make a completion queue")?;
        let receives = ReceiveQueue::new(&device.context, 1).doing("make a shared receive queue")?;
        let pair =
            |access| QueuePair::new(&device, (&completions, &receives), 1, access).doing("make a queue pair");
        let (reader, server) = (pair(0)?, pair(sys::IBV_ACCESS_REMOTE_READ)?);
        let memory = device.pinned(2 * READ_BYTES, sys::IBV_ACCESS_REMOTE_READ)?;
        Ok(Self { reader, server, completions, memory, device })
    }

    /// The device, port and address that were chosen.
    pub fn describe(&self) -> String {
        self.device.to_string()
    }

    pub fn has_atomics(&self) -> bool {
        self.device.address.has_atomics != 0
    }

    pub fn invitation(&self) -> Invitation {
        Invitation {
            address: self.device.address,
            reader: self.reader.end,
            server: self.server.end,
            memory: self.memory.address,
            remote_key: self.memory.remote_key().into(),
        }
    }

    pub fn connect(&self, previous: &Invitation, next: &Invitation) -> Result<(), StartError> {
        let device = &self.device;
        for (pair, to, end) in [(&self.reader, next, next.server), (&self.server, previous, previous.reader)]
        {
            if to.address.is_ethernet != device.address.is_ethernet {
                return Err(StartError::new(
                    "some ranks have InfiniBand and some RoCE; set AMRING_VERBS_DEVICE",
                ));
            }
            pair.connect(device, &to.address, end, PATIENCE_MS)
                .doing(format_args!("connect from {device}"))?;
        }
        Ok(())
    }

    /// Reads from the next rank, once that has connected.
    pub fn read(&self, next: &Invitation) -> Result<(), StartError> {
        let work = Work {
            opcode: sys::IBV_WR_RDMA_READ,
            flags: sys::IBV_SEND_SIGNALED,
            local: self.memory.element(self.memory.memory.skip(READ_BYTES)),
            remote_address: next.memory,
            remote_key: next.remote_key as u32,
            ..Work::default()
        };
        self.reader.post(&mut [work]).doing("post a read")?;
        let (mut entry, mut polled) = ([ibv_wc::default()], Ok(0));
        linger(Duration::from_millis(2 * PATIENCE_MS), || {
            polled = self.completions.poll(&mut entry);
            !matches!(polled, Ok(0))
        });
        let status = match polled.doing("poll for a completion")? {
            0 => "no answer".into(),
            _ if entry[0].status == sys::IBV_WC_SUCCESS => return Ok(()),
            _ => super::context::describe(self.device.context.calls.ibv_wc_status_str, entry[0].status),
        };
        let advice =
            "check the fabric, or set AMRING_VERBS_DEVICE, AMRING_VERBS_GID_INDEX or AMRING_VERBS_PKEY";
        Err(StartError::new(format!("{} does not reach the next rank: {status}; {advice}", self.device)))
    }
}
