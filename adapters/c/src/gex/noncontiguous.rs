//! Vector, indexed and strided transfers, as series of copies, puts, gets or packs under one event.

use super::direct::{View, copy_blocks};
use super::event::{Category, Handle};
use super::issuer::{Form, Issuer};
use super::packing::{PIECE_BYTES_MAX, Pack};
use super::route::{Local, Route};
use super::team::Tm;
use super::{Flags, directory, handler, topology};
use crate::boundary::{Array, Buffer, Call};
use crate::{api_lock, process};
use amring::{Endpoint, Handler, Stride};
use std::cell::Cell;
use std::ffi::c_int;

const ENABLE_LEAF_LC: Flags = 1 << 11;
const COMPLETION_BYTES_MAX: usize = 127;
/// Carries a peer-completion notice, whose argument is the client's handler. Clients' indices start at 128.
const COMPLETION: Handler<u32> = Handler::at(1);

thread_local!(static ARMED: Cell<Option<(u8, Buffer, usize)>> = const { Cell::new(None) });

/// `amring_gex_vis_t`: all of a call but its two layouts.
#[repr(C)]
struct Head {
    call: Call,
    tm: Tm,
    rank: u32,
    form: Form,
    is_put: c_int,
    flags: Flags,
}

struct Transfer<'a> {
    head: &'a Head,
    issuer: Issuer,
    /// The remote segment, once a piece has gone there directly.
    view: View,
    /// Not empty, if there is one.
    pack: Option<Pack>,
    notice: Option<(u8, Buffer, usize)>,
}

impl<'a> Transfer<'a> {
    fn new(head: &'a Head) -> Self {
        let notice = ARMED.take();
        if notice.is_some() && head.is_put == 0 {
            head.call.fail("only a put can have a peer-completion handler");
        }
        // The notice may leave only when the data has landed.
        let form = if notice.is_some() { Form::Blocking } else { head.form };
        let category = if head.is_put != 0 { Category::Put } else { Category::Get };
        let mut issuer = Issuer::new(head.call, form, category, head.flags);
        issuer.tracks_source = head.is_put != 0 && head.flags & ENABLE_LEAF_LC != 0;
        Self { head, issuer, view: View::NONE, pack: None, notice }
    }

    /// Not known beforehand, since a call that moves nothing need name no team.
    #[inline(always)]
    fn route(&self) -> Route {
        self.head.tm.route(self.head.call, self.head.rank)
    }

    #[inline(never)]
    fn blocks(&mut self, local: Buffer, remote: usize, stride: Stride) {
        let extent =
            |step: u64| step.saturating_mul(stride.count - 1).saturating_add(stride.block_bytes) as usize;
        let (local_len, remote_len) = (extent(stride.local_bytes), extent(stride.remote_bytes));
        let (call, route, is_put) = (self.head.call, self.route(), self.head.is_put != 0);
        if let Some(view) = route.view()
            && let Some(remote) = view.get(remote, remote_len)
            && self.issuer.commit()
        {
            self.view = view;
            let (local, remote) =
                ((local.span(local_len), stride.local_bytes), (remote, stride.remote_bytes));
            let (to, from) = if is_put { (remote, local) } else { (local, remote) };
            return copy_blocks(to, from, stride.block_bytes as usize, stride.count);
        }
        let place = directory::get(call, route.rank, route.remote);
        let (local, remote) = (route.local(call, local, local_len), place.at(call, remote, remote_len));
        if let Local::Host(local) = local
            && stride.block_bytes * stride.count <= PIECE_BYTES_MAX as u64
            && !place.is_on_device()
            && !topology::get(call).neighbourhoods.includes(route.rank)
        {
            let new = || Pack::new(place.range, is_put, process::get(call).limits.medium_bytes_max);
            let (pack, offset) = (self.pack.get_or_insert_with(new), remote.offset() - place.range.offset());
            for index in 0..stride.count {
                let block = local.part((index * stride.local_bytes) as usize, stride.block_bytes as usize);
                pack.add(&mut self.issuer, block, offset + index * stride.remote_bytes);
            }
            return;
        }
        self.issuer.access(route.rank, |endpoint, track| match (is_put, stride.count) {
            (true, 1) => endpoint.try_put(remote, local, track),
            (true, _) => endpoint.try_put_strided(remote, local, stride, track),
            (false, 1) => endpoint.try_get(remote, local, track),
            (false, _) => endpoint.try_get_strided(remote, local, stride, track),
        });
    }

    #[inline(always)]
    fn block(&mut self, local: Buffer, remote: usize, len: usize) {
        match self.view.get(remote, len) {
            Some(remote) if self.head.is_put != 0 => remote.copy_from(local.span(len)),
            Some(remote) => local.span(len).copy_from(remote),
            None => {
                let len = len as u64;
                let one = Stride { block_bytes: len, count: 1, local_bytes: len, remote_bytes: len };
                self.blocks(local, remote, one);
            }
        }
    }

    /// Moves the bytes of one list of pieces to or from those of another.
    fn lists(mut self, local: impl Pieces, mut remote: impl Pieces) -> Handle {
        let totals = (total(local.clone()), total(remote.clone()));
        if totals.0 != totals.1 {
            self.head
                .call
                .fail(format_args!("the local pieces have {} bytes, and the remote {}", totals.0, totals.1));
        }
        let mut there = Piece { start: Buffer::NULL, len: 0 };
        for mut here in local {
            while here.len > 0 {
                while there.len == 0 {
                    there = remote.next().unwrap_or_else(|| unreachable!());
                }
                let len = here.len.min(there.len);
                self.block(here.take(len), there.take(len).address(), len);
            }
        }
        self.finish()
    }

    /// Moves `levels`, innermost first, of elements of `len` bytes.
    fn levels(&mut self, local: Buffer, remote: usize, len: usize, levels: &[Level]) {
        match *levels {
            [] => self.block(local, remote, len),
            [Level { count, local: here, remote: there }] if here.min(there) >= len as isize => {
                let (local_bytes, remote_bytes) = (here as u64, there as u64);
                self.blocks(
                    local,
                    remote,
                    Stride { block_bytes: len as u64, count: count as u64, local_bytes, remote_bytes },
                );
            }
            [ref inner @ .., outer] => {
                for index in 0..outer.count as isize {
                    let remote = remote.wrapping_add_signed(index.wrapping_mul(outer.remote));
                    self.levels(local.offset(index.wrapping_mul(outer.local)), remote, len, inner);
                }
            }
        }
    }

    fn finish(mut self) -> Handle {
        if let Some(pack) = &mut self.pack {
            pack.send(&mut self.issuer);
        }
        let handle = self.issuer.finish();
        if let Some((index, payload, len)) = self.notice.filter(|_| handle == Handle::DONE) {
            let (call, rank, index) = (self.head.call, self.route().rank, u32::from(index));
            call.check(api_lock::with(call, |runtime| {
                runtime.job.request(rank, COMPLETION.medium(&index, payload.span(len)))
            }));
        }
        handle
    }
}

/// `gex_Memvec_t`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Piece {
    start: Buffer,
    len: usize,
}

impl Piece {
    fn take(&mut self, len: usize) -> Buffer {
        let start = self.start;
        *self = Self { start: start.offset(len as isize), len: self.len - len };
        start
    }
}

trait Pieces: Iterator<Item = Piece> + Clone {}
impl<T: Iterator<Item = Piece> + Clone> Pieces for T {}

fn total(pieces: impl Pieces) -> usize {
    pieces.fold(0, |sum, piece| sum.saturating_add(piece.len))
}

#[derive(Clone, Copy)]
struct Level {
    count: usize,
    local: isize,
    remote: isize,
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_vector(
    head: &Head,
    local_count: usize,
    local: Array<Piece>,
    remote_count: usize,
    remote: Array<Piece>,
) -> Handle {
    Transfer::new(head)
        .lists(local.slice(local_count).iter().copied(), remote.slice(remote_count).iter().copied())
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_indexed(
    head: &Head,
    local_count: usize,
    local: Array<Buffer>,
    local_len: usize,
    remote_count: usize,
    remote: Array<Buffer>,
    remote_len: usize,
) -> Handle {
    fn pieces(starts: &[Buffer], len: usize) -> impl Pieces {
        starts.iter().map(move |&start| Piece { start, len })
    }
    Transfer::new(head)
        .lists(pieces(local.slice(local_count), local_len), pieces(remote.slice(remote_count), remote_len))
}

#[unsafe(no_mangle)]
extern "C" fn amring_gex_strided(
    head: &Head,
    local: Buffer,
    local_strides: Array<isize>,
    remote: usize,
    remote_strides: Array<isize>,
    mut len: usize,
    counts: Array<usize>,
    depth: usize,
) -> Handle {
    let mut transfer = Transfer::new(head);
    if len > 0 && !counts.slice(depth).contains(&0) {
        let strides = local_strides.slice(depth).iter().zip(remote_strides.slice(depth));
        let mut levels = Vec::new();
        for (&count, (&local, &remote)) in
            counts.slice(depth).iter().zip(strides).filter(|(count, _)| **count > 1)
        {
            // Elements that adjoin on both sides are one longer element.
            if levels.is_empty() && [local, remote] == [len as isize; 2] {
                len = len.saturating_mul(count);
            } else {
                levels.push(Level { count, local, remote });
            }
        }
        transfer.levels(local, remote, len, &levels);
    }
    transfer.finish()
}

#[unsafe(no_mangle)]
extern "C" fn gex_VIS_SetPeerCompletionHandler(index: u8, payload: Buffer, len: usize, _: Flags) {
    if index != 0 && len > COMPLETION_BYTES_MAX {
        let error = amring::Error::TooLarge { len: len as u64, max: COMPLETION_BYTES_MAX as u64 };
        Call::new(c"gex_VIS_SetPeerCompletionHandler").fail(error);
    }
    ARMED.set((index != 0).then_some((index, payload, len)));
}

pub fn serve_completions(call: Call, endpoint: &mut Endpoint) {
    let run = |(): &mut (), request: amring::Request<'_>, &index: &u32| {
        handler::run_as_reply(index as u8, &request)
    };
    call.check(endpoint.at(COMPLETION.index()).on_request((), run));
}
