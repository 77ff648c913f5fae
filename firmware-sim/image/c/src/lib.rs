//! The calls of `include/amring_nic.h`, which documents them. Every pointer is null or valid as it says.
#![no_std]
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod board;

use amring_core::nic::{self, Geometry, HOST, WindowTransport};
use amring_core::{
    ARGUMENTS_MAX, Endpoint, Error, Fault, Handler, Kind, Message, Request, Span, State, Storage, Token,
};
use board::{Config, Trap};
use core::cell::{Cell, UnsafeCell};
use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::{ptr, slice};

const INVALID: Error = Error::Invalid("");
const RETURNED: c_int = -6;

/// `amring_nic`.
struct Nic {
    /// Set during a call, so that a handler or a hook cannot make another, and after closing.
    busy: Cell<bool>,
    endpoint: UnsafeCell<&'static mut Endpoint>,
    returned: State<bool>,
}

/// `amring_nic_message`.
#[repr(C)]
struct CMessage {
    handler: u8,
    arguments: *const u32,
    argument_count: usize,
    payload: *const u8,
    payload_bytes: usize,
}

/// `amring_nic_token`.
struct CToken<'a> {
    request: Option<Request<'a>>,
    payload_bytes_max: usize,
}

/// `amring_nic_handler`.
type CHandler = unsafe extern "C" fn(*mut c_void, &CMessage, Option<&mut CToken<'_>>);

fn code(result: Result<c_int, Error>) -> c_int {
    result.unwrap_or_else(|error| match error {
        Error::Full => -1,
        Error::TooLarge { .. } => -2,
        Error::PeerLost(_) => -3,
        Error::Exhausted(_) => -4,
        _ => -5,
    })
}

fn claim(nic: Option<&Nic>) -> Option<&Nic> {
    nic.filter(|nic| !nic.busy.replace(true))
}

fn enter(nic: Option<&Nic>, call: impl FnOnce(&mut Endpoint, &Nic) -> Result<c_int, Error>) -> c_int {
    let Some(nic) = claim(nic) else { return code(Err(INVALID)) };
    // SAFETY: `busy` keeps every other call out.
    let result = call(unsafe { &mut *nic.endpoint.get() }, nic);
    nic.busy.set(false);
    code(result)
}

impl CMessage {
    fn checked(&self, payload_bytes_max: usize) -> Result<Message<'_>, Error> {
        if self.argument_count > ARGUMENTS_MAX || self.payload_bytes > payload_bytes_max {
            return Err(Error::TooLarge { len: 0, max: 0 });
        }
        // SAFETY: the caller's pointers have these lengths.
        let (arguments, payload) = unsafe {
            (items(self.arguments, self.argument_count)?, items(self.payload, self.payload_bytes)?)
        };
        let handler = Handler::<[u32]>::at(self.handler);
        Ok(if self.payload.is_null() { handler.short(arguments) } else { handler.medium(arguments, payload) })
    }
}

unsafe fn items<'a, T>(first: *const T, count: usize) -> Result<&'a [T], Error> {
    match count {
        0 => Ok(&[]),
        _ if first.is_null() => Err(INVALID),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(first, count) }),
    }
}

fn open(memory: &'static mut [MaybeUninit<u8>], config: &Config) -> Result<&'static Nic, Error> {
    let mut storage = Storage::arena(memory);
    let geometry = Geometry { ring_bytes: config.ring_bytes, payload_bytes_max: config.payload_bytes_max };
    // SAFETY: the caller's window stays valid until the `amring_nic` ends.
    let window =
        unsafe { Span::new(config.window, if config.window.is_null() { 0 } else { config.window_bytes }) };
    let nic = storage.reserve()?;
    let transport = WindowTransport::device(&mut storage, window, geometry, config.hooks)?;
    let tables = amring_core::Config { handlers_max: config.handlers_max, states_max: 1, ..nic::CONFIG };
    let endpoint = Endpoint::new_static(storage, &tables, transport, Trap)?;
    let returned = endpoint.store(false)?;
    endpoint.on_error(returned, |returned, fault| *returned |= matches!(fault, Fault::Returned { .. }))?;
    Ok(nic.write(Nic { busy: Cell::new(false), endpoint: UnsafeCell::new(endpoint), returned }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_open(
    nic: Option<&mut MaybeUninit<&'static Nic>>,
    memory: *mut MaybeUninit<u8>,
    memory_bytes: usize,
    config: Option<&Config>,
) -> c_int {
    let (Some(nic), Some(config), false) = (nic, config, memory.is_null()) else { return code(Err(INVALID)) };
    // SAFETY: the caller gives the memory up.
    let memory = unsafe { slice::from_raw_parts_mut(memory, memory_bytes) };
    code(open(memory, config).map(|opened| nic.write(opened)).map(|_| 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_register(
    nic: Option<&Nic>,
    index: u8,
    handler: Option<CHandler>,
    context: *mut c_void,
) -> c_int {
    enter(nic, |endpoint, _| {
        let (handler, context) = (handler.ok_or(INVALID)?, context.expose_provenance());
        let payload_bytes_max = endpoint.limits().medium_bytes_max;
        let call = move |(): &mut (), token: Token<'_>, arguments: &[u32]| {
            let message = CMessage {
                handler: token.handler(),
                arguments: arguments.as_ptr(),
                argument_count: arguments.len(),
                payload: if token.kind() == Kind::Medium { token.payload().as_ptr() } else { ptr::null() },
                payload_bytes: token.payload().len(),
            };
            let mut token = CToken { request: token.into_request(), payload_bytes_max };
            let token = token.request.is_some().then_some(&mut token);
            // SAFETY: the caller registered this pair.
            unsafe { handler(ptr::with_exposed_provenance_mut(context), &message, token) }
        };
        endpoint.at(index).on_message((), call).map(|_| 0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_request(nic: Option<&Nic>, message: Option<&CMessage>) -> c_int {
    enter(nic, |endpoint, _| {
        let message = message.ok_or(INVALID)?.checked(endpoint.limits().medium_bytes_max)?;
        endpoint.try_request(HOST, message).map(|()| 0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_reply(token: Option<&mut CToken<'_>>, message: Option<&CMessage>) -> c_int {
    code(token.zip(message).ok_or(INVALID).and_then(|(token, message)| {
        // Checked first, so that a bad message does not use up the right to reply.
        let message = message.checked(token.payload_bytes_max)?;
        token.request.take().ok_or(INVALID)?.reply(message).map(|()| 0)
    }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_poll(nic: Option<&Nic>, budget: usize) -> c_int {
    enter(nic, |endpoint, nic| {
        let work = endpoint.poll_at_most(budget);
        if core::mem::take(&mut endpoint[nic.returned]) {
            return Ok(RETURNED);
        }
        endpoint.capabilities(HOST).map(|_| work as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn amring_nic_close(nic: Option<&Nic>) -> c_int {
    let Some(nic) = claim(nic) else { return code(Err(INVALID)) };
    // SAFETY: `busy` stays set, so nothing uses the endpoint again.
    unsafe { ptr::drop_in_place::<Endpoint>(*nic.endpoint.get()) };
    0
}
