//! `amring.h`: the default endpoint's performance variables and trace.

use crate::boundary::{Array, Call, Out, Text};
use crate::{api_lock, gex, process};
use amring::pvar::{
    Binding, Class, Definition, Error, Flags, Handle, Object, Registry, Session, Type, Value, Variable,
};
use amring::rlog::{Entered, StateId};
use amring::{Endpoint, Rank};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};
use zerocopy::TryFromBytes;

pub const ERR_NOT_INIT: c_int = 1;
pub const ERR_IN_HANDLER: c_int = 2;
pub const ERR_BAD_ARG: c_int = 3;
pub const ERR_STARTED: c_int = 14;
const ALL_HANDLES: u64 = u64::MAX;

fn code(error: Error) -> c_int {
    match error {
        Error::Disabled => ERR_NOT_INIT,
        Error::NotFound => 4,
        Error::InvalidIndex => 5,
        Error::InvalidSession => 6,
        Error::InvalidHandle => 7,
        Error::NotBound => 8,
        Error::NoStartStop => 9,
        Error::NoWrite => 10,
        Error::NoAtomic => 11,
        Error::InUse => 12,
        Error::Exhausted(_) => 13,
        _ => ERR_BAD_ARG,
    }
}

fn with(work: impl FnOnce(&mut Endpoint) -> Result<(), Error>) -> c_int {
    match process::started() {
        None => ERR_NOT_INIT,
        Some(_) if !api_lock::may_enter() => ERR_IN_HANDLER,
        Some(_) => {
            api_lock::with(Call::new(c"amring.h"), |runtime| work(&mut runtime.job)).map_or_else(code, |()| 0)
        }
    }
}

fn variables(work: impl FnOnce(&mut Registry) -> Result<(), Error>) -> c_int {
    with(|endpoint| work(endpoint.variables()?))
}

/// A lasting copy of `text`, made once, as Rust and as C read it.
fn intern(text: &str) -> (&'static str, &'static CStr) {
    static TEXTS: Mutex<BTreeMap<&str, &CStr>> = Mutex::new(BTreeMap::new());
    let mut texts = TEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((&text, &terminated)) = texts.get_key_value(text) {
        return (text, terminated);
    }
    let terminated = &*Box::leak(CString::new(text).unwrap_or_default().into_boxed_c_str());
    let text = terminated.to_str().unwrap_or_default();
    texts.insert(text, terminated);
    (text, terminated)
}

/// Null is empty.
fn utf8(text: Text<'_>) -> Result<&str, Error> {
    text.get().unwrap_or_default().to_str().map_err(|_| Error::BadParameter("text is UTF-8"))
}

/// `amring_pvar_info_t`.
#[repr(C)]
struct Info {
    name: *const c_char,
    description: *const c_char,
    class: c_int,
    value_type: c_int,
    flags: u32,
    verbosity: c_int,
    is_by_peer: c_int,
    elements: usize,
}

/// What a variable has values for: `peer`, if it has them by peer.
fn object(registry: &Registry, variable: u32, peer: u32) -> Result<Object, Error> {
    Ok(match registry.definition(Variable(variable))?.binding {
        Binding::PEER => Rank(peer).into(),
        _ => Object::ENDPOINT,
    })
}

fn decode<T: TryFromBytes>(number: c_int) -> Result<T, Error> {
    let decoded = u8::try_from(number).ok().and_then(|number| T::try_read_from_bytes(&[number]).ok());
    decoded.ok_or(Error::BadParameter("there is no such class or type"))
}

#[unsafe(no_mangle)]
extern "C" fn amring_pvar_register(
    name: Text,
    description: Text,
    class: c_int,
    value_type: c_int,
    flags: u32,
    variable: Out<u32>,
) -> c_int {
    variables(|registry| {
        let (name, description) = (intern(utf8(name)?).0, intern(utf8(description)?).0);
        let definition =
            Definition::new(name, decode::<Class>(class)?, decode::<Type>(value_type)?, description);
        registry.register(&definition.with(Flags::from_bits_retain(flags))).map(|new| variable.set(new.0))
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_pvar_count(count: Out<u32>) -> c_int {
    variables(|registry| {
        count.set(registry.count());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_pvar_find(name: Text, variable: Out<u32>) -> c_int {
    variables(|registry| registry.find_by_name(utf8(name)?, None).map(|found| variable.set(found.0)))
}

#[unsafe(no_mangle)]
extern "C" fn amring_pvar_info(variable: u32, info: Out<Info>) -> c_int {
    variables(|registry| {
        let definition = registry.definition(Variable(variable))?;
        info.set(Info {
            name: intern(&definition.full_name().to_string()).1.as_ptr(),
            description: intern(definition.description).1.as_ptr(),
            class: definition.class as c_int,
            value_type: definition.value_type as c_int,
            flags: definition.flags.bits(),
            verbosity: definition.verbosity.into(),
            is_by_peer: (definition.binding == Binding::PEER).into(),
            elements: definition.elements.len().max(1),
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn amring_pvar_label(variable: u32, element: usize, label: Out<*const c_char>) -> c_int {
    variables(|registry| {
        let text = registry.definition(Variable(variable))?.elements.get(element);
        text.map(|text| label.set(intern(text).1.as_ptr())).ok_or(Error::InvalidIndex)
    })
}

/// Defines entry points that are each one call on the registry.
macro_rules! on_registry {
    ($($name:ident($($parameter:ident: $type:ty),*) = |$registry:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> c_int {
            variables(|$registry| $body)
        }
    )*};
}

on_registry! {
    amring_pvar_invalidate(variable: u32) = |all| all.invalidate(Variable(variable));
    amring_pvar_load(variable: u32, peer: u32, values: Array<Value>, count: usize) =
        |all| all.load(Variable(variable), object(all, variable, peer)?, values.slice_mut(count));
    amring_pvar_store(variable: u32, value: Value) = |all| all.store(Variable(variable), Object::NONE, &[value]);
    amring_pvar_add(variable: u32, amount: Value) = |all| all.add(Variable(variable), Object::NONE, amount);

    amring_pvar_session_open(session: Out<u64>) = |all| all.open_session().map(|new| session.set(new.0));
    amring_pvar_session_close(session: u64) = |all| all.close_session(Session(session));
    amring_pvar_handle_allocate(session: u64, variable: u32, peer: u32, handle: Out<u64>, count: Out<usize>) = |all| {
        let (new, elements) = all.allocate(Session(session), Variable(variable), object(all, variable, peer)?)?;
        handle.set(new.0);
        count.set(elements);
        Ok(())
    };
    amring_pvar_handle_free(session: u64, handle: u64) = |all| all.free(Session(session), Handle(handle));

    amring_pvar_start(session: u64, handle: u64) = |all| match handle {
        ALL_HANDLES => all.start_all(Session(session)),
        _ => all.start(Session(session), Handle(handle)),
    };
    amring_pvar_stop(session: u64, handle: u64) = |all| match handle {
        ALL_HANDLES => all.stop_all(Session(session)),
        _ => all.stop(Session(session), Handle(handle)),
    };
    amring_pvar_reset(session: u64, handle: u64) = |all| match handle {
        ALL_HANDLES => all.reset_all(Session(session)),
        _ => all.reset(Session(session), Handle(handle)),
    };
    amring_pvar_read(session: u64, handle: u64, values: Array<Value>, count: usize) =
        |all| all.read(Session(session), Handle(handle), values.slice_mut(count));
    amring_pvar_write(session: u64, handle: u64, values: Array<Value>, count: usize) =
        |all| all.write(Session(session), Handle(handle), values.slice(count));
    amring_pvar_read_reset(session: u64, handle: u64, values: Array<Value>, count: usize) =
        |all| all.read_reset(Session(session), Handle(handle), values.slice_mut(count));
}

/// Defines entry points that are each one call on the tracer, which cannot fail.
macro_rules! on_tracer {
    ($($name:ident($($parameter:ident: $type:ty),*) = |$tracer:ident| $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($parameter: $type),*) -> c_int {
            with(|endpoint| {
                let $tracer = &mut endpoint.trace();
                $body;
                Ok(())
            })
        }
    )*};
}

fn name_of(text: Text<'_>) -> std::borrow::Cow<'_, str> {
    text.get().unwrap_or_default().to_string_lossy()
}

/// `0xRRGGBB`, or negative for the library's choice.
fn colour_of(colour: i32) -> Option<[u8; 3]> {
    let [_, red, green, blue] = u32::try_from(colour).ok()?.to_be_bytes();
    Some([red, green, blue])
}

on_tracer! {
    amring_trace_is_active(active: Out<c_int>) = |trace| active.set(trace.is_active().into());
    amring_trace_describe(name: Text, colour: i32, state: Out<i32>) =
        |trace| state.set(trace.describe(&name_of(name), colour_of(colour)).0);
    amring_trace_name_handler(index: u8, name: Text, colour: i32) =
        |trace| trace.redescribe(StateId::handler(index), &name_of(name), colour_of(colour));
    amring_trace_enter(entered: Out<u64>) = |trace| entered.set(trace.enter().0);
    amring_trace_leave(entered: u64, state: i32) = |trace| trace.leave(Entered(entered), StateId(state));
    amring_trace_send(to: Rank, tag: u32, bytes: u64) = |trace| trace.send(to, tag, bytes);
    amring_trace_receive(from: Rank, tag: u32, bytes: u64) = |trace| trace.receive(from, tag, bytes);
}

#[unsafe(no_mangle)]
extern "C" fn amring_trace_enable(enabled: c_int) -> c_int {
    with(|endpoint| {
        endpoint.enable_trace(enabled != 0);
        gex::close_windows();
        Ok(())
    })
}
