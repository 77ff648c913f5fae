//! The timed loops, written against the public interface as a user would write them.

use amring::{Atomic, Collective, Counter, Endpoint, Error, Handler, Operator, Rank, Reduction, State, Team};
use std::hint::black_box;
use std::ops::RangeInclusive;

pub const SEGMENT_BYTES: usize = 64 << 20;
const MEDIUM_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    /// A request and its reply; 8 bytes travel as two arguments, and a payload's every cache line is read
    Rtt,
    /// A request with no reply, timed until the receiver has handled the last and said so
    Stream,
    /// A put that does not block, timed until all are complete at the target
    Put,
    /// A blocking get
    Get,
    /// A blocking 64-bit fetch-and-add
    Fadd,
    /// A barrier on all ranks
    Barrier,
    /// The sum of SIZE/8 doubles on all ranks
    Allreduce,
    /// A poll that finds nothing, after an exchange with every rank
    Poll,
}

impl Kernel {
    pub fn sizes(self) -> RangeInclusive<usize> {
        match self {
            Self::Rtt | Self::Stream => 0..=MEDIUM_BYTES,
            Self::Put | Self::Get => 0..=SEGMENT_BYTES,
            Self::Fadd => 8..=8,
            Self::Barrier | Self::Poll => 0..=0,
            Self::Allreduce => 0..=SEGMENT_BYTES / 2,
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::Barrier | Self::Allreduce | Self::Poll)
    }
}

/// On a page, as a segment is.
#[repr(align(4096))]
struct Payload([u8; MEDIUM_BYTES]);

#[derive(Default)]
struct Tally {
    arrived: u64,
    awaited: u64,
    checksum: u64,
}

impl Tally {
    fn count(&mut self, [a, b]: [u32; 2]) {
        self.checksum = self.checksum.wrapping_add(a.wrapping_add(b).into());
        self.arrived += 1;
    }

    /// Reads one word of every cache line, as a receiver that uses its payload must.
    fn touch(&mut self, payload: &[u8]) {
        let words = payload.as_chunks().0.iter().step_by(8).copied().map(u64::from_ne_bytes);
        self.checksum = words.fold(self.checksum, u64::wrapping_add);
        self.arrived += 1;
    }
}

pub struct Kernels {
    tally: State<Tally>,
    ping: Handler<[u32; 2]>,
    ping_data: Handler<()>,
    sink: Handler<[u32; 2]>,
    sink_data: Handler<()>,
    done: Counter,
    payload: &'static [u8],
}

impl Kernels {
    pub fn new(endpoint: &mut Endpoint) -> Result<Self, Error> {
        let (tally, payload) =
            (endpoint.store(Tally::default())?, &Box::leak(Box::new(Payload([1; MEDIUM_BYTES]))).0[..]);
        let pong = endpoint.on_reply(tally, |tally, _, arguments: &[u32; 2]| tally.count(*arguments))?;
        let pong_data = endpoint.on_reply(tally, |tally, reply, (): &()| tally.touch(reply.payload()))?;
        Ok(Self {
            ping: endpoint.on_request(tally, move |tally, request, &[a, b]: &[u32; 2]| {
                tally.arrived += 1;
                request.reply(pong.short(&[b, a]))
            })?,
            ping_data: endpoint.on_request(tally, move |tally, request, (): &()| {
                tally.touch(request.payload());
                let len = request.payload().len();
                request.reply(pong_data.medium(&(), &payload[..len]))
            })?,
            sink: endpoint.on_request(tally, |tally, _, arguments: &[u32; 2]| tally.count(*arguments))?,
            sink_data: endpoint
                .on_request(tally, |tally, request, (): &()| tally.touch(request.payload()))?,
            done: endpoint.counter()?,
            tally,
            payload,
        })
    }

    /// Work that is not timed: real data in the source, and connections for a poll to pass over.
    pub fn prepare(&self, endpoint: &mut Endpoint, kernel: Kernel, size: usize) -> Result<(), Error> {
        let own = endpoint.segment(endpoint.rank());
        if kernel == Kernel::Poll {
            endpoint.ranks().try_for_each(|rank| endpoint.request(rank, self.sink.short(&[0, 0])))?;
            self.receive(endpoint, endpoint.size().into())?;
        }
        let pieces =
            (0..size).step_by(MEDIUM_BYTES).filter(|_| endpoint.rank().0 < 2 || kernel.is_collective());
        pieces
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|offset| endpoint.put(own.at(offset as u64), self.payload))
    }

    #[inline]
    fn receive(&self, endpoint: &mut Endpoint, more: u64) -> Result<(), Error> {
        let tally = self.tally;
        endpoint[tally].awaited += more;
        let awaited = endpoint[tally].awaited;
        endpoint.wait_until(|endpoint| endpoint[tally].arrived >= awaited)
    }

    pub fn run(
        &self,
        endpoint: &mut Endpoint,
        kernel: Kernel,
        size: usize,
        operations: u64,
    ) -> Result<(), Error> {
        let (size, peer) = black_box((size, Rank(1)));
        let own = endpoint.segment(endpoint.rank());
        let (local, remote) = black_box((own.part(0, size as u64), endpoint.segment(peer)));
        let payload = &self.payload[..size.min(MEDIUM_BYTES)];
        match (kernel, endpoint.rank().0) {
            (Kernel::Rtt, 0) if size == 8 => repeat(endpoint, operations, |endpoint, index| {
                endpoint.request(peer, self.ping.short(&[index as u32, 1]))?;
                self.receive(endpoint, 1)
            }),
            (Kernel::Rtt, 0) => repeat(endpoint, operations, |endpoint, _| {
                endpoint.request(peer, self.ping_data.medium(&(), payload))?;
                self.receive(endpoint, 1)
            }),
            (Kernel::Rtt, 1) => self.receive(endpoint, operations),
            (Kernel::Stream, 0) => {
                if size == 8 {
                    repeat(endpoint, operations, |endpoint, index| {
                        endpoint.request(peer, self.sink.short(&[index as u32, 1]))
                    })?;
                } else {
                    repeat(endpoint, operations, |endpoint, _| {
                        endpoint.request(peer, self.sink_data.medium(&(), payload))
                    })?;
                }
                self.receive(endpoint, 1)
            }
            (Kernel::Stream, 1) => {
                self.receive(endpoint, operations)?;
                endpoint.request(Rank(0), self.sink.short(&[0, 0]))
            }
            (Kernel::Put, 0) => {
                let done = self.done;
                repeat(endpoint, operations, move |endpoint, _| {
                    endpoint.retry(
                        #[inline(always)]
                        move |endpoint| endpoint.try_put(remote, local, done).map(drop),
                    )
                })?;
                endpoint.wait(done)
            }
            (Kernel::Get, 0) => repeat(endpoint, operations, |endpoint, _| endpoint.get(remote, local)),
            (Kernel::Fadd, 0) => repeat(endpoint, operations, |endpoint, _| {
                endpoint.atomic(remote, Atomic::Add(1u64)).map(|old| _ = black_box(old))
            }),
            (Kernel::Barrier, _) => repeat(endpoint, operations, |endpoint, _| endpoint.barrier()),
            (Kernel::Allreduce, _) => {
                let (sum, len) = (Reduction::of::<f64>(Operator::Add), size as u64 / 8 * 8);
                let (source, result) = (own.part(0, len), own.part(own.len() / 2, len));
                repeat(endpoint, operations, |endpoint, _| {
                    endpoint.run(Team::WORLD, Collective::allreduce(result, sum).with_source(source))
                })
            }
            (Kernel::Poll, 0) => repeat(endpoint, operations, |endpoint, _| {
                black_box(endpoint.poll());
                Ok(())
            }),
            _ => Ok(()),
        }
    }
}

/// Each loop is a function of its own, as it would be in a user's program.
#[inline(never)]
fn repeat(
    endpoint: &mut Endpoint,
    operations: u64,
    mut operation: impl FnMut(&mut Endpoint, u64) -> Result<(), Error>,
) -> Result<(), Error> {
    (0..operations).try_for_each(|index| operation(endpoint, index))
}
