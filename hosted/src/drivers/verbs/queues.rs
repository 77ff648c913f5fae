//! The device's queues: completions, shared receives, and reliable connections.
#![allow(unsafe_code)]

use super::context::{Context, Handle, check, stop_blocking};
use super::device::{Address, Device};
use super::sys::{self, ibv_qp_attr, ibv_recv_wr, ibv_send_wr, ibv_sge, ibv_wc};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most work requests in one call.
pub(super) const CHAIN_MAX: usize = 16;
pub(super) type Chain = heapless::Vec<Work, CHAIN_MAX>;
/// No query gives a device's limit on inline data, so these are tried in turn.
const INLINE_BYTES: [u32; 5] = [220, 128, 64, 32, 0];
/// After the first try. As a count of retries for a receiver that is not ready, it means for ever.
const RETRIES: u8 = 7;
/// How long such a receiver is left alone: 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;

/// A completion queue, and the channel on which it wakes a sleeper.
pub(super) struct Completions {
    raw: Handle<sys::ibv_cq>,
    channel: Handle<sys::ibv_comp_channel>,
    context: Arc<Context>,
}

impl Completions {
    pub fn new(context: &Arc<Context>, entries: usize) -> io::Result<Arc<Self>> {
        let (calls, device) = (context.calls, context.raw.as_ptr());
        // SAFETY: the context is open, and each handle has its own destructor.
        let (raw, channel) = unsafe {
            let channel =
                Handle::new((calls.ibv_create_comp_channel)(device), calls.ibv_destroy_comp_channel)?;
            let made = (calls.ibv_create_cq)(device, entries as i32, null_mut(), channel.as_ptr(), 0);
            (Handle::new(made, calls.ibv_destroy_cq)?, channel)
        };
        let completions = Self { raw, channel, context: context.clone() };
        stop_blocking(completions.channel()).map(|()| Arc::new(completions))
    }

    /// Fills in the first of `entries`, and says how many.
    #[inline(always)]
    pub fn poll(&self, entries: &mut [ibv_wc]) -> io::Result<usize> {
        let poll = self.context.raw.fields().ops.poll_cq;
        // SAFETY: every provider has this call, which writes at most as many entries as it is given.
        let count =
            unsafe { poll.unwrap_unchecked()(self.raw.as_ptr(), entries.len() as i32, entries.as_mut_ptr()) };
        count.try_into().map_err(|_| io::Error::other("the completion queue has failed"))
    }

    pub fn channel(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.channel.fields().fd) }
    }

    /// The next completion makes the channel readable. One that is already there does not.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: every provider has this call.
        check(unsafe { self.context.raw.fields().ops.req_notify_cq.unwrap_unchecked()(self.raw.as_ptr(), 0) })
    }

    /// Empties the channel, and says whether it had anything.
    pub fn clear(&self) -> bool {
        let (calls, mut events) = (self.context.calls, 0);
        // SAFETY: the channel serves only this queue, and does not block.
        unsafe {
            while (calls.ibv_get_cq_event)(self.channel.as_ptr(), &mut null_mut(), &mut null_mut()) == 0 {
                events += 1;
            }
            (calls.ibv_ack_cq_events)(self.raw.as_ptr(), events);
        }
        events > 0
    }
}

/// Fills `requests` in from `items`, links them, and gives the first.
#[inline]
fn link<T, R>(
    requests: &mut [MaybeUninit<R>; CHAIN_MAX],
    items: &mut [T],
    mut request: impl FnMut(&mut T, *mut R) -> R,
) -> *mut R {
    let pairs = requests[..items.len()].iter_mut().zip(items).rev();
    pairs.fold(null_mut(), |next, (place, item)| place.write(request(item, next)))
}

pub(super) struct ReceiveQueue {
    raw: Handle<sys::ibv_srq>,
    context: Arc<Context>,
}

impl ReceiveQueue {
    pub fn new(context: &Arc<Context>, entries: usize) -> io::Result<Arc<Self>> {
        let mut wanted = sys::ibv_srq_init_attr { max_wr: entries as u32, max_sge: 1, ..Default::default() };
        let calls = context.calls;
        // SAFETY: the domain lives, and the handle has its own destructor.
        let raw = unsafe {
            Handle::new((calls.ibv_create_srq)(context.domain.as_ptr(), &mut wanted), calls.ibv_destroy_srq)?
        };
        Ok(Arc::new(Self { raw, context: context.clone() }))
    }

    /// Posts one to [`CHAIN_MAX`] registered buffers, each with its id.
    pub fn post(&self, buffers: &mut [(u64, ibv_sge)]) -> io::Result<()> {
        let mut requests = [MaybeUninit::uninit(); CHAIN_MAX];
        let first = link(&mut requests, buffers, |(wr_id, element), next| ibv_recv_wr {
            wr_id: *wr_id,
            next,
            sg_list: element,
            num_sge: 1,
        });
        let post = self.context.raw.fields().ops.post_srq_recv;
        // SAFETY: a provider that made the queue has this call, and the device checks each buffer's key.
        check(unsafe { post.unwrap_unchecked()(self.raw.as_ptr(), first, &mut null_mut()) })
    }
}

/// What the other end of a connection needs to know of a queue pair.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct End {
    pub number: u32,
    /// Random, so that no late packet for an earlier queue pair of this number fits.
    first_sequence: u32,
}

/// A work request.
#[derive(Clone, Copy, Default)]
pub(super) struct Work {
    pub id: u64,
    pub opcode: u32,
    pub flags: u32,
    /// With `IBV_SEND_INLINE`, it has an address of the process's own.
    pub local: ibv_sge,
    pub remote_address: u64,
    pub remote_key: u32,
    /// A send's immediate data; or what an atomic adds or expects, and what it stores.
    pub operands: [u64; 2],
}

impl Work {
    #[inline]
    fn request(&mut self, next: *mut ibv_send_wr) -> ibv_send_wr {
        let is_atomic = self.opcode >= sys::IBV_WR_ATOMIC_CMP_AND_SWP;
        ibv_send_wr {
            wr_id: self.id,
            next,
            // To some devices, a length of zero means 2 GiB.
            num_sge: (self.local.length > 0).into(),
            sg_list: &mut self.local,
            opcode: self.opcode,
            send_flags: self.flags,
            imm_data: (self.operands[0] as u32).to_be(),
            remote_addr: self.remote_address,
            compare_add: if is_atomic { self.operands[0] } else { self.remote_key.into() },
            swap: self.operands[1],
            rkey: self.remote_key,
            _rest: [0; 7],
        }
    }
}

/// One end of a reliable connection.
pub(super) struct QueuePair {
    raw: Handle<sys::ibv_qp>,
    pub end: End,
    pub depth: usize,
    pub inline_bytes_max: usize,
    completions: Arc<Completions>,
    _receives: Arc<ReceiveQueue>,
}

impl QueuePair {
    /// It holds `depth` work requests, or what the device allows, and lets the peer do what `access` says.
    pub fn new(
        device: &Device,
        (completions, receives): (&Arc<Completions>, &Arc<ReceiveQueue>),
        depth: usize,
        access: u32,
    ) -> io::Result<Self> {
        let (context, queue) = (&device.context, completions.raw.as_ptr());
        let depth = depth.min(context.limits.max_qp_wr as usize);
        let create = |max_inline_data| {
            let cap = sys::ibv_qp_cap {
                max_send_wr: depth as u32,
                max_send_sge: 1,
                max_inline_data,
                ..Default::default()
            };
            let (srq, qp_type) = (receives.raw.as_ptr(), sys::IBV_QPT_RC);
            let mut wanted = sys::ibv_qp_init_attr {
                send_cq: queue,
                recv_cq: queue,
                srq,
                cap,
                qp_type,
                ..Default::default()
            };
            // SAFETY: the queues are kept for as long as the handle, which has its own destructor.
            let raw = unsafe {
                let made = (context.calls.ibv_create_qp)(context.domain.as_ptr(), &mut wanted);
                Handle::new(made, context.calls.ibv_destroy_qp)?
            };
            io::Result::Ok((raw, max_inline_data.min(wanted.cap.max_inline_data) as usize))
        };
        let (raw, inline_bytes_max) = INLINE_BYTES[1..]
            .iter()
            .fold(create(INLINE_BYTES[0]), |made, &bytes| made.or_else(|_| create(bytes)))?;
        let first_sequence = u32::from_le_bytes(crate::sys::random()?) >> 8;
        let end = End { number: raw.fields().qp_num, first_sequence };
        let (completions, _receives) = (completions.clone(), receives.clone());
        let pair = Self { raw, end, depth, inline_bytes_max, completions, _receives };
        pair.enter(
            sys::IBV_QPS_INIT,
            ibv_qp_attr {
                port_num: device.port,
                pkey_index: device.partition_index,
                qp_access_flags: access,
                ..Default::default()
            },
            sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS,
        )?;
        Ok(pair)
    }

    fn enter(&self, qp_state: u32, attributes: ibv_qp_attr, mask: i32) -> io::Result<()> {
        let (modify, mut attributes) =
            (self.completions.context.calls.ibv_modify_qp, ibv_qp_attr { qp_state, ..attributes });
        // SAFETY: the library reads only the structure.
        check(unsafe { modify(self.raw.as_ptr(), &mut attributes, sys::IBV_QP_STATE | mask) })
    }

    /// Makes it ready to receive and send. A request fails once it has had no answer for about `patience_ms`.
    pub fn connect(&self, device: &Device, to: &Address, end: End, patience_ms: u64) -> io::Result<()> {
        // Each try lasts 4.096 µs times this power of two.
        let timeout = (patience_ms * 1_000_000 / 4096 / u64::from(RETRIES + 1)).next_power_of_two().ilog2();
        let attributes = ibv_qp_attr {
            ah_attr: device.path(to),
            path_mtu: device.address.mtu.min(to.mtu).into(),
            dest_qp_num: end.number,
            rq_psn: end.first_sequence,
            sq_psn: self.end.first_sequence,
            max_dest_rd_atomic: device.address.reads,
            max_rd_atomic: device.address.reads.min(to.reads),
            min_rnr_timer: NOT_READY_PAUSE,
            timeout: timeout.clamp(1, 31) as u8,
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            ..Default::default()
        };
        let path = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN | sys::IBV_QP_RQ_PSN;
        let receive = || {
            self.enter(
                sys::IBV_QPS_RTR,
                attributes,
                path | sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER,
            )
        };
        // On RoCE this asks the network for the peer's Ethernet address, and a busy network may not answer.
        let is_final = |result: &io::Result<()>| {
            !result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
        };
        std::iter::repeat_with(receive).take(RETRIES.into()).find(is_final).unwrap_or_else(receive)?;
        let retries = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
        self.enter(sys::IBV_QPS_RTS, attributes, retries | sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Nothing more is sent or received, and a receive buffer that it had begun to fill comes back.
    pub fn stop(&self) {
        // It fails only once the device has gone.
        let _ = self.enter(sys::IBV_QPS_ERR, Default::default(), 0);
    }

    /// Posts one to [`CHAIN_MAX`] requests, for which there is room. Inline data is readable during the call.
    #[inline(always)]
    pub fn post(&self, chain: &mut [Work]) -> io::Result<()> {
        let mut requests = [MaybeUninit::uninit(); CHAIN_MAX];
        let (first, post) =
            (link(&mut requests, chain, Work::request), self.completions.context.raw.fields().ops.post_send);
        // SAFETY: every provider has this call. It reads inline data, which comes from a span, and the device
        // checks the key of any other.
        check(unsafe { post.unwrap_unchecked()(self.raw.as_ptr(), first, &mut null_mut()) })
    }
}
