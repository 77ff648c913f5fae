//! Registering handlers.

use crate::am::token::Delivery;
use crate::base::storage::{Owned, unsize};
use crate::endpoint::Shared;
use crate::tools::observe::Gated;
use crate::wire::argument_type::{ArgumentType, TypeCode};
use crate::{Arguments, Cause, Context, Endpoint, Error, Fault, Handler, Request, Resource, Token};

/// What became of a message that was offered to a handler.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Handled,
    /// The handler returned an error, which is in [`Shared::failure`].
    Failed,
    Refused(Cause),
}

type Call = Owned<dyn FnMut(&mut Shared, &Delivery<'_>) -> Verdict + Send>;

/// An entry of the handler table.
pub(crate) struct Registered {
    pub call: Call,
    pub takes: ArgumentType,
}

pub(crate) type Handlers = Gated<Option<Registered>>;
pub(crate) type ErrorHandler = Owned<dyn FnMut(&Fault) + Send>;

/// What a handler may return: nothing, or a result whose error becomes [`Fault::HandlerFailed`].
pub trait Outcome {
    #[doc(hidden)]
    fn into_result(self) -> Result<(), Error>;
}

impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result<(), Error> {
        Ok(())
    }
}

impl Outcome for Result<(), Error> {
    #[inline]
    fn into_result(self) -> Self {
        self
    }
}

/// Registers one handler, at a chosen index or at the lowest free one.
#[must_use]
pub struct Registrar<'a> {
    endpoint: &'a mut Endpoint,
    index: Option<u8>,
}

impl Registrar<'_> {
    /// As [`Endpoint::on_request`].
    pub fn on_request<C: Context, A: Arguments + ?Sized, R: Outcome>(
        self,
        context: C,
        mut handler: impl FnMut(&mut C::Value, Request<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        self.register(context, move |value, token, arguments| {
            Some(handler(value, token.into_request()?, arguments))
        })
    }

    /// As [`Endpoint::on_reply`].
    pub fn on_reply<C: Context, A: Arguments + ?Sized, R: Outcome>(
        self,
        context: C,
        mut handler: impl FnMut(&mut C::Value, Token<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        self.register(context, move |value, token, arguments| {
            (!token.is_request()).then(|| handler(value, token, arguments))
        })
    }

    /// As [`Endpoint::on_message`].
    pub fn on_message<C: Context, A: Arguments + ?Sized, R: Outcome>(
        self,
        context: C,
        mut handler: impl FnMut(&mut C::Value, Token<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        self.register(context, move |value, token, arguments| Some(handler(value, token, arguments)))
    }

    /// Empties the slot, so that messages for it go back to their senders.
    pub fn clear(self) {
        if let Some(slot) = self.index.and_then(|index| self.endpoint.handlers.get_mut(usize::from(index))) {
            *slot = None;
        }
    }

    /// `handler` gives `None` for a message on the wrong lane.
    fn register<C: Context, A: Arguments + ?Sized, R: Outcome>(
        self,
        context: C,
        mut handler: impl FnMut(&mut C::Value, Token<'_>, &A) -> Option<R> + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        let Self { endpoint, index } = self;
        let index = index.map(usize::from).or_else(|| endpoint.handlers.iter().position(Option::is_none));
        let index = index.filter(|&index| index < endpoint.handlers.len());
        let index = index.ok_or(Error::Exhausted(Resource::Handlers))?;
        let mut bound = context.bind(endpoint);
        let call = move |shared: &mut Shared, delivery: &Delivery<'_>| {
            let run = |arguments: &A| handler(bound.get(), Token { shared, delivery }, arguments);
            match A::decode(delivery.frame.words, run).map(|outcome| outcome.map(Outcome::into_result)) {
                Some(Some(Ok(()))) => Verdict::Handled,
                Some(Some(Err(error))) => {
                    shared.failure = error;
                    Verdict::Failed
                }
                Some(None) => Verdict::Refused(Cause::WrongDirection),
                None => Verdict::Refused(Cause::WrongArguments),
            }
        };
        let takes = ArgumentType::of::<A>();
        endpoint.handlers[index] = Some(Registered { call: unsize!(endpoint.storage.own(call)?), takes });
        Ok(Handler::typed(index as u8, takes.code()))
    }
}

impl Endpoint {
    /// Registers a handler for requests at the lowest free index.
    ///
    /// It gets the value that `context` names, the request and its arguments. It runs inside
    /// [`poll`](Self::poll) and inside any call that blocks. A message must not arrive in one of those
    /// before its handler is registered, except in [`attach`](Self::attach), where it waits.
    pub fn on_request<C: Context, A: Arguments + ?Sized, R: Outcome>(
        &mut self,
        context: C,
        handler: impl FnMut(&mut C::Value, Request<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        Registrar { endpoint: self, index: None }.on_request(context, handler)
    }

    /// As [`on_request`](Self::on_request), for replies. A reply handler sends nothing.
    pub fn on_reply<C: Context, A: Arguments + ?Sized, R: Outcome>(
        &mut self,
        context: C,
        handler: impl FnMut(&mut C::Value, Token<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        Registrar { endpoint: self, index: None }.on_reply(context, handler)
    }

    /// As [`on_request`](Self::on_request), for both requests and replies. See [`Token::into_request`].
    pub fn on_message<C: Context, A: Arguments + ?Sized, R: Outcome>(
        &mut self,
        context: C,
        handler: impl FnMut(&mut C::Value, Token<'_>, &A) -> R + Send + 'static,
    ) -> Result<Handler<A>, Error> {
        Registrar { endpoint: self, index: None }.on_message(context, handler)
    }

    /// Chooses the index of the next handler, which replaces any that is there.
    pub fn at(&mut self, index: u8) -> Registrar<'_> {
        Registrar { endpoint: self, index: Some(index) }
    }

    /// The argument type that has `code`, if one of this endpoint's handlers takes it.
    pub(crate) fn name_of_type(&self, code: TypeCode) -> &'static str {
        let found = self.handlers.iter().flatten().find(|handler| handler.takes.code() == code);
        found.map_or("another type", |handler| handler.takes.name())
    }

    /// Takes every [`Fault`] from now on, so that none of them ends the job.
    pub fn on_error<C: Context>(
        &mut self,
        context: C,
        mut handler: impl FnMut(&mut C::Value, &Fault) + Send + 'static,
    ) -> Result<(), Error> {
        let mut bound = context.bind(self);
        let call = move |fault: &Fault| handler(bound.get(), fault);
        self.error_handler = Some(unsize!(self.storage.own(call)?));
        Ok(())
    }
}
