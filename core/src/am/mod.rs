//! Active messages: building and sending them, dispatching frames, and what a handler is given.

pub(crate) mod dispatch;
pub(crate) mod handler;
pub(crate) mod kept;
pub(crate) mod message;
pub(crate) mod send;
pub(crate) mod state;
pub(crate) mod token;
