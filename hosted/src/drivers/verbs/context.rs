//! An open device: its queries, its events and its registered memory.
//!
//! Every object keeps alive what it was made from, so they are destroyed in an order that the library accepts.
#![allow(unsafe_code)]

use super::sys::{self, Calls};
use crate::sys::error::{Doing, StartError};
use amring_core::Span;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) const SCATTERED_BYTES_MAX: usize = 64;
/// A fresh address has its memory's offset within this, so that a device can use huge pages.
const ADDRESS_ALIGNMENT: u64 = 2 << 20;

/// An open device keeps this many, and the library needs no more to find one.
const DESCRIPTORS: usize = 3;

/// Something that the library made, and the call that destroys it.
pub(super) struct Handle<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: the library's objects may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// `made` has just come from the library, and `destroy` is the call that undoes that.
    pub unsafe fn new(made: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> io::Result<Self> {
        NonNull::new(made).map(|made| Self(made, destroy)).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    /// The fields that the bindings declare, none of which changes.
    #[inline]
    pub fn fields(&self) -> &T {
        // SAFETY: it lives until this is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: by `new`. It fails only once the device has gone, and the kernel has freed the object.
        unsafe { (self.1)(self.as_ptr()) };
    }
}

/// For the calls that return an error number.
#[inline]
pub(super) fn check(status: c_int) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(super) fn stop_blocking(descriptor: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fcntl_setfl(descriptor, fcntl_getfl(descriptor)? | OFlags::NONBLOCK)?)
}

/// The library's name for a status, an event or a state.
pub(super) fn describe(names: unsafe extern "C" fn(u32) -> *const c_char, code: u32) -> String {
    // SAFETY: each of those functions gives a constant string for any code.
    unsafe { CStr::from_ptr(names(code)) }.to_string_lossy().into()
}

/// An asynchronous event, which has been acknowledged.
pub(super) struct Incident {
    pub kind: u32,
    /// The number of the queue pair or of the port, if it is about one.
    pub subject: u32,
}

/// A device, with a protection domain.
pub(super) struct Context {
    pub domain: Handle<sys::ibv_pd>,
    pub raw: Handle<sys::ibv_context>,
    pub calls: &'static Calls,
    pub name: String,
    pub limits: sys::ibv_device_attr,
    next_address: AtomicU64,
}

impl Context {
    /// Each device that `is_wanted`, by name, opened.
    pub fn open_each(is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Result<Self, StartError>>, StartError> {
        // Short of descriptors, the loader and the library would only find nothing.
        let spare = (0..DESCRIPTORS).map(|_| eventfd(0, EventfdFlags::CLOEXEC));
        drop(spare.collect::<Result<Vec<_>, _>>().doing("look for RDMA devices")?);
        let (calls, mut count) = (sys::calls()?, 0);
        // SAFETY: the list has `count` devices, which are valid until it is freed; an open one stays so.
        unsafe {
            let list = (calls.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Ok(Vec::new());
            }
            let devices = std::slice::from_raw_parts(list, count as usize).iter();
            let named =
                devices.map(|&device| (CStr::from_ptr((*device).name.as_ptr()).to_string_lossy(), device));
            let opened = named.filter(|(name, _)| is_wanted(name)).map(|(name, device)| {
                if (*device).transport_type != sys::IBV_TRANSPORT_IB {
                    return Err(StartError::new(format!("{name} is neither InfiniBand nor RoCE")));
                }
                Self::open(calls, device, &name).doing(format_args!("open {name}"))
            });
            let opened = opened.collect();
            (calls.ibv_free_device_list)(list);
            Ok(opened)
        }
    }

    /// # Safety
    /// `device` is in a list that has not been freed.
    unsafe fn open(calls: &'static Calls, device: *mut sys::ibv_device, name: &str) -> io::Result<Self> {
        let mut limits = Default::default();
        // SAFETY: the caller's promise, and each handle has its own destructor.
        let (raw, domain) = unsafe {
            let raw = Handle::new((calls.ibv_open_device)(device), calls.ibv_close_device)?;
            check((calls.ibv_query_device)(raw.as_ptr(), &mut limits))?;
            let domain = Handle::new((calls.ibv_alloc_pd)(raw.as_ptr()), calls.ibv_dealloc_pd)?;
            (raw, domain)
        };
        let next_address = AtomicU64::new(ADDRESS_ALIGNMENT);
        let context = Self { domain, raw, calls, name: name.into(), limits, next_address };
        stop_blocking(context.incidents()).map(|()| context)
    }

    pub fn port(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        let mut attributes = Default::default();
        // SAFETY: the structure is at least as long as the one that this call fills in.
        check(unsafe { (self.calls.ibv_query_port)(self.raw.as_ptr(), port, &mut attributes) })?;
        Ok(attributes)
    }

    /// `None` for an entry that is not in use.
    pub fn gid(&self, port: u8, index: u32) -> Option<sys::ibv_gid_entry> {
        let (mut entry, query) = (sys::ibv_gid_entry::default(), self.calls._ibv_query_gid_ex);
        // SAFETY: it writes at most the size that it is given.
        let status =
            unsafe { query(self.raw.as_ptr(), port.into(), index, &mut entry, 0, size_of_val(&entry)) };
        (status == 0 && entry.gid[8..] != [0; 8]).then_some(entry)
    }

    pub fn partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: it writes one key.
        let status = unsafe { (self.calls.ibv_query_pkey)(self.raw.as_ptr(), port, index.into(), &mut key) };
        (status == 0).then(|| u16::from_be(key))
    }

    /// Readable while [`incident`](Self::incident) has something.
    pub fn incidents(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.raw.fields().async_fd) }
    }

    pub fn incident(&self) -> Option<Incident> {
        let mut event = sys::ibv_async_event::default();
        // SAFETY: what an event is about cannot be destroyed before the event is acknowledged.
        unsafe {
            check((self.calls.ibv_get_async_event)(self.raw.as_ptr(), &mut event)).ok()?;
            let subject = match event.event_type {
                sys::IBV_EVENT_QP_FATAL..=sys::IBV_EVENT_QP_ACCESS_ERR => {
                    (*event.element.cast::<sys::ibv_qp>()).qp_num
                }
                _ => event.element.addr() as u32,
            };
            (self.calls.ibv_ack_async_event)(&mut event);
            Some(Incident { kind: event.event_type, subject })
        }
    }

    /// An address for `memory` that no other registration has had. Devices reuse keys and allocators reuse
    /// addresses, so a stale key could otherwise open its region's successor.
    pub fn fresh_address(&self, memory: Span) -> u64 {
        let within = memory.as_ptr().addr() as u64 % ADDRESS_ALIGNMENT;
        let extent = (within + memory.len() as u64).next_multiple_of(ADDRESS_ALIGNMENT);
        self.next_address.fetch_add(extent, Ordering::Relaxed) + within
    }

    /// Pins `memory`, which is not empty, and outlives the result. The device knows it by `address`.
    ///
    /// Some devices deliver up to [`SCATTERED_BYTES_MAX`] in the completion itself, which the library then copies
    /// to the request's address as if that were a pointer. So only memory that has its own address takes so few.
    pub fn register(self: &Arc<Self>, memory: Span, address: u64, access: u32) -> io::Result<Registration> {
        let (calls, access) = (self.calls, (access | sys::IBV_ACCESS_LOCAL_WRITE) as c_int);
        // SAFETY: the kernel checks the range, and a span allows others to write it.
        let raw = unsafe {
            let made = (calls.ibv_reg_mr_iova)(
                self.domain.as_ptr(),
                memory.as_ptr().cast(),
                memory.len(),
                address,
                access,
            );
            Handle::new(made, calls.ibv_dereg_mr)?
        };
        Ok(Registration { raw, memory, address, _context: self.clone() })
    }
}

pub(super) struct Registration {
    raw: Handle<sys::ibv_mr>,
    pub memory: Span,
    /// The device's name for its first byte.
    pub address: u64,
    _context: Arc<Context>,
}

impl Registration {
    pub fn remote_key(&self) -> u32 {
        self.raw.fields().rkey
    }

    /// Whether all of `part` lies in it.
    #[inline]
    pub fn holds(&self, part: Span) -> bool {
        let offset = part.as_ptr().addr().wrapping_sub(self.memory.as_ptr().addr());
        self.memory.get(offset as u64, part.len() as u64).is_some()
    }

    /// The device's name for `part`, which it holds, and which is no longer than a message.
    #[inline]
    pub fn element(&self, part: Span) -> sys::ibv_sge {
        debug_assert!(self.holds(part));
        let addr = self.address + (part.as_ptr().addr() - self.memory.as_ptr().addr()) as u64;
        sys::ibv_sge { addr, length: part.len() as u32, lkey: self.raw.fields().lkey }
    }
}
