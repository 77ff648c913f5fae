//! Typed calls: a request and its reply, as a function and a future.

use super::future::{OnDrop, unless_full};
use super::{Interest, SharedEndpoint};
use amring_core::{Context, Destination, Endpoint, Error, Handler, State, Token, Track};
use slab::Slab;
use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::task::Waker;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Names one call of a procedure from `A` to `R`. The types are here so that ranks which disagree on them get
/// [`Fault::WrongType`](amring_core::Fault::WrongType).
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Call<A, R> {
    /// Its key among the outstanding calls, and its number among all, so that a late reply finds no other's.
    key: u32,
    number: u32,
    types: PhantomData<fn(A) -> R>,
}

struct Outstanding<R> {
    number: u32,
    reply: Option<R>,
    waker: Option<Waker>,
}

struct Calls<R> {
    outstanding: Slab<Outstanding<R>>,
    made: u32,
}

/// A function from `A` to `R` that peers can [`call`](SharedEndpoint::call). It takes two handler slots, so
/// callers and servers register their procedures in the same order.
pub struct Procedure<A, R> {
    request: Handler<Call<A, R>>,
    calls: State<Calls<R>>,
}

impl<A, R> Clone for Procedure<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Procedure<A, R> {}

fn payload<T: FromBytes>(token: &Token<'_>) -> Result<T, Error> {
    T::read_from_bytes(token.payload())
        .map_err(|_| Error::Invalid("caller and server disagree on a procedure's types"))
}

impl<A: FromBytes + IntoBytes + Immutable + 'static, R: FromBytes + IntoBytes + Immutable + Send + 'static>
    Procedure<A, R>
{
    /// Has `serve` answer calls, as a request handler would. Fails with [`Error::TooLarge`] if either
    /// type is larger than a Medium payload.
    pub fn register<C: Context>(
        endpoint: &mut Endpoint,
        context: C,
        mut serve: impl FnMut(&mut C::Value, &mut Token<'_>, A) -> R + Send + 'static,
    ) -> Result<Self, Error> {
        let (len, max) = (size_of::<A>().max(size_of::<R>()), endpoint.limits().medium_bytes_max);
        if len > max {
            return Err(Error::TooLarge { len: len as u64, max: max as u64 });
        }
        let calls = endpoint.store(Calls { outstanding: Slab::new(), made: 0 })?;
        let answer =
            endpoint.on_reply(calls, |calls: &mut Calls<R>, reply, &Call::<A, R> { key, number, .. }| {
                if let Some(call) =
                    calls.outstanding.get_mut(key as usize).filter(|call| call.number == number)
                {
                    call.reply = Some(payload(&reply)?);
                    call.waker.take().into_iter().for_each(Waker::wake);
                }
                Ok(())
            })?;
        let request = endpoint.on_request(context, move |value, mut request, call: &Call<A, R>| {
            let argument = payload(&request)?;
            let result = serve(value, &mut request, argument);
            request.reply(answer.medium(call, &result))
        })?;
        Ok(Self { request, calls })
    }

    #[inline]
    fn send(self, endpoint: &mut Endpoint, to: impl Destination, argument: &A) -> Result<usize, Error> {
        let calls = &mut endpoint[self.calls];
        let call =
            Call { key: calls.outstanding.vacant_key() as u32, number: calls.made, types: PhantomData };
        match endpoint.try_request(to, self.request.medium(&call, argument)) {
            Err(Error::Full) => {
                _ = endpoint.queue_request(to, self.request.medium(&call, argument), Track::NONE)?
            }
            sent => sent?,
        }
        let calls = &mut endpoint[self.calls];
        calls.made = calls.made.wrapping_add(1);
        Ok(calls.outstanding.insert(Outstanding { number: call.number, reply: None, waker: None }))
    }
}

impl<E: BorrowMut<Endpoint> + Send + 'static> SharedEndpoint<E> {
    /// Calls `procedure` on `to`, and gives its result. It fails if that peer is lost or freed, and with
    /// [`Error::Undelivered`] if the call or its reply is returned and an error handler takes the fault.
    #[inline]
    pub async fn call<A, R>(
        &self,
        to: impl Destination,
        procedure: Procedure<A, R>,
        argument: &A,
    ) -> Result<R, Error>
    where
        A: FromBytes + IntoBytes + Immutable + 'static,
        R: FromBytes + IntoBytes + Immutable + Send + 'static,
    {
        let send = |endpoint: &mut Endpoint, _: &Waker| {
            unless_full(procedure.send(endpoint, to, argument).map(|key| (key, endpoint.setbacks())))
        };
        let (key, setbacks) = self.wait(Interest::Condition, send).await?;
        let forget = OnDrop(|| drop(self.inner().lock().endpoint()[procedure.calls].outstanding.remove(key)));
        let reply = self.wait(Interest::Setback, |endpoint, waker| {
            let outstanding = &mut endpoint[procedure.calls].outstanding;
            if outstanding[key].reply.is_some() {
                return Some(Ok(outstanding.remove(key).reply));
            }
            if !outstanding[key].waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
                outstanding[key].waker = Some(waker.clone());
            }
            (endpoint.setbacks() != setbacks).then_some(Ok(None))
        });
        if let Some(reply) = reply.await? {
            std::mem::forget(forget);
            return Ok(reply);
        }
        // Something went wrong, perhaps with this call. Its reply comes before the end of a flush, or never.
        let flushed = self.flush(to).await;
        let reply = self.with(|endpoint| endpoint[procedure.calls].outstanding[key].reply.take());
        reply.ok_or(flushed.err().unwrap_or(Error::Undelivered))
    }
}
