//! The size sweep: every operation and path, to a peer and to oneself, with and without a completion, at
//! the least size, the greatest, and log-uniform ones between.
//!
//! The target makes and checks the data in its own handlers, so a fault in put cannot hide one in get.

use crate::fixture::{Outcome, ensure, pattern, read, segment};
use amring_core::{Counter, Endpoint, Error, Handler, Kind, Range, Rank, Sink, Source, State, Token, Track};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Bytes on both sides of each transfer that must not change.
const GUARD: u64 = 16;
const RANDOM_SIZES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operation {
    Medium,
    Long,
    Put,
    Get,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Path {
    Slice,
    Pieces,
    Closure,
    Range,
}

/// One transfer's data, and where it lies at the target.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Trial {
    seed: u64,
    offset: u64,
    len: u64,
}

impl Trial {
    fn data(self) -> Vec<u8> {
        pattern(self.seed, self.len as usize)
    }

    fn guarded(self, rank: Rank) -> Range {
        Range::in_segment(rank, self.offset - GUARD, self.len + 2 * GUARD)
    }

    fn has_landed(self, token: &Token<'_>) -> Result<bool, Error> {
        let mut found = vec![0; (self.len + 2 * GUARD) as usize];
        token.get(self.guarded(token.rank()), &mut found[..])?;
        Ok(found == with_guards(&self.data()))
    }
}

fn with_guards(data: &[u8]) -> Vec<u8> {
    [&[0xa5; GUARD as usize], data, &[0xa5; GUARD as usize]].concat()
}

struct Sweep {
    verdict: State<Option<bool>>,
    /// Writes the guards, and between them the data if told to, or else zeros.
    prepare: Handler<[u64; 4]>,
    /// Checks a Medium payload, or else what lies in the segment.
    verify: Handler<Trial>,
    done: Counter,
    /// This rank's side of zero-copy transfers.
    local: Range,
}

impl Sweep {
    fn new(endpoint: &mut Endpoint, local: Range) -> Result<Self, Error> {
        let verdict = endpoint.store(None)?;
        let answer = endpoint.on_reply(verdict, |verdict, _, intact: &u8| *verdict = Some(*intact == 1))?;
        let prepare =
            endpoint.on_request((), |(), mut request, &[seed, offset, len, filled]: &[u64; 4]| {
                let (trial, rank) = (Trial { seed, offset, len }, request.rank());
                let data = if filled == 1 { trial.data() } else { vec![0; len as usize] };
                request.put(trial.guarded(rank), &with_guards(&data)[..])
            })?;
        let verify = endpoint.on_request((), move |(), request, trial: &Trial| {
            let intact = match request.kind() {
                Kind::Short => trial.has_landed(&request)?,
                Kind::Medium => request.payload() == trial.data(),
                Kind::Long => {
                    trial.has_landed(&request)?
                        && request.range() == trial.guarded(request.rank()).part(GUARD, trial.len)
                }
            };
            request.reply(answer.short(&intact.into()))
        })?;
        Ok(Self { verdict, prepare, verify, done: endpoint.counter()?, local })
    }

    /// Whether the data arrived intact.
    fn run(
        &self,
        endpoint: &mut Endpoint,
        to: Rank,
        operation: Operation,
        path: Path,
        trial: Trial,
        counted: bool,
    ) -> Result<bool, Error> {
        let Trial { seed, offset, len } = trial;
        if operation != Operation::Medium {
            endpoint.request(
                to,
                self.prepare.short(&[seed, offset, len, (operation == Operation::Get).into()]),
            )?;
            endpoint.flush(to)?;
        }
        let (remote, local) = (endpoint.segment(to).part(offset, len), self.local.part(seed % 64, len));
        let track = if counted { self.done.into() } else { Track::NONE };
        if operation == Operation::Get {
            return Ok(self.get(endpoint, remote, local, path, track)? == trial.data());
        }
        let data = trial.data();
        endpoint.put(local, &data[..])?;
        let (head, tail) = data.split_at(data.len() / 3);
        let pieces = [head, &[], &tail[..tail.len() / 2], &tail[tail.len() / 2..]];
        let mut pack = |at: usize, buffer: &mut [u8]| buffer.copy_from_slice(&data[at..][..buffer.len()]);
        let blocks = path != Path::Range && (!counted || data.len() > endpoint.limits().long_bytes_max);
        let mut send = |endpoint: &mut Endpoint| {
            let source = match path {
                Path::Slice => Source::from(&data[..]),
                Path::Pieces => Source::gather(&pieces),
                Path::Closure => Source::pack(data.len(), &mut pack),
                Path::Range => local.into(),
            };
            let message = match operation {
                Operation::Medium => self.verify.medium(&trial, source),
                Operation::Long => self.verify.long(&trial, source, offset),
                _ if blocks => return endpoint.put(remote, source),
                _ => return endpoint.try_put(remote, source, track).map(drop),
            };
            if blocks {
                endpoint.request(to, message)
            } else {
                endpoint.queue_request(to, message, track).map(drop)
            }
        };
        endpoint.retry(&mut send)?;
        if counted && !blocks {
            endpoint.wait(self.done)?
        } else {
            endpoint.flush(to)?
        }
        if operation == Operation::Put {
            endpoint.request(to, self.verify.short(&trial))?;
            endpoint.flush(to)?;
        }
        Ok(endpoint[self.verdict].take() == Some(true))
    }

    fn get(
        &self,
        endpoint: &mut Endpoint,
        remote: Range,
        local: Range,
        path: Path,
        track: Track,
    ) -> Result<Vec<u8>, Error> {
        let mut data = vec![0; remote.len() as usize];
        match path {
            Path::Slice => endpoint.get(remote, &mut data[..])?,
            Path::Pieces => {
                let (head, tail) = data.split_at_mut(remote.len() as usize / 3);
                endpoint.get(remote, Sink::scatter(&mut [head, &mut [], tail]))?;
            }
            Path::Closure => {
                let mut unpack = |at: usize, bytes: &[u8]| data[at..][..bytes.len()].copy_from_slice(bytes);
                endpoint.get(remote, Sink::unpack(remote.len() as usize, &mut unpack))?;
            }
            Path::Range => {
                endpoint.retry(|endpoint| endpoint.try_get(remote, local, track))?;
                track.complete.map_or(Ok(()), |done| endpoint.wait(done))?;
                if track == Track::NONE {
                    endpoint.flush(remote.rank())?;
                }
                return read(endpoint, local);
            }
        }
        Ok(data)
    }
}

/// The greatest put and get is a third of the segment.
pub fn every_operation_and_path(endpoint: &mut Endpoint) -> Outcome {
    let own = segment(endpoint)?;
    let third = own.len() / 3;
    let sweep = Sweep::new(endpoint, own.at(2 * third))?;
    endpoint.barrier()?;
    let (limits, mut random) = (endpoint.limits(), fastrand::Rng::with_seed(endpoint.rank().0.into()));
    for (area, to) in [(0, endpoint.neighbour(1)), (third, endpoint.rank())] {
        for operation in [Operation::Medium, Operation::Long, Operation::Put, Operation::Get] {
            let limit = match operation {
                Operation::Medium => limits.medium_bytes_max as u64,
                Operation::Long => limits.long_bytes_max as u64,
                _ => u64::MAX,
            };
            let max = limit.min(third - 64 - 2 * GUARD);
            for path in [Path::Slice, Path::Pieces, Path::Closure, Path::Range] {
                let mut between = || {
                    let bits = random.u32(0..max.ilog2());
                    random.u64(1 << bits..2 << bits)
                };
                let counted: Vec<u64> =
                    [0, max].into_iter().chain((0..RANDOM_SIZES).map(|_| between())).collect();
                let uncounted = [0, max.isqrt(), max].map(|len| (len, false));
                for (len, counted) in counted.into_iter().map(|len| (len, true)).chain(uncounted) {
                    let trial = Trial { seed: random.u64(..), offset: area + GUARD + random.u64(0..64), len };
                    let intact = sweep.run(endpoint, to, operation, path, trial, counted)?;
                    ensure!(
                        intact,
                        "{operation:?} of {len} bytes by {path:?} with rank {to} (counted: {counted})"
                    );
                }
            }
        }
    }
    Ok(endpoint.barrier()?)
}
