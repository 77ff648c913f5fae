//! Memory kinds, each of which names a [`Memory`].

use super::client::{Object, refuse};
use super::{ERR_BAD_ARG, ERR_RESOURCE, Flags, OK};
use crate::api_lock;
use crate::boundary::{Call, Out};
use amring::Memory;
use std::ffi::c_int;

const CLASS_CUDA_UVA: c_int = 1;

#[repr(C)]
struct Device {
    object: Object,
    memory: Memory,
}

/// `gex_MK_t`: null, the host's, or a [`Device`].
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Kind(*mut Device);

impl Kind {
    const HOST: Self = Self(std::ptr::without_provenance_mut(1));

    fn device<'a>(self) -> Option<&'a Device> {
        // SAFETY: `gex_MK_Create` made any other, and the client does not use it after destroying it.
        Some(self).filter(|&kind| kind != Self::HOST).and_then(|kind| unsafe { kind.0.as_ref() })
    }

    /// `None` for `GEX_MK_INVALID`.
    pub fn memory(self) -> Option<Memory> {
        if self == Self::HOST { Some(Memory::Host) } else { self.device().map(|device| device.memory) }
    }
}

/// The start of a `gex_MK_Create_args_t`.
#[repr(C)]
struct Arguments {
    flags: u64,
    class: c_int,
    /// The union, which holds pointers, starts here.
    aligned: [usize; 0],
    ordinal: c_int,
}

#[unsafe(no_mangle)]
extern "C" fn gex_MK_Create(
    new: Out<Kind>,
    _: *const Object,
    arguments: Option<&Arguments>,
    flags: Flags,
) -> c_int {
    let call = Call::new(c"gex_MK_Create");
    let (Some(&Arguments { flags: 0, class, ordinal, .. }), 0, true) = (arguments, flags, new.is_wanted())
    else {
        return refuse(call, ERR_BAD_ARG, "it takes a place for the kind, its arguments and no flags");
    };
    let (CLASS_CUDA_UVA, Ok(ordinal)) = (class, u32::try_from(ordinal)) else {
        return refuse(
            call,
            ERR_BAD_ARG,
            "the class is GEX_MK_CLASS_CUDA_UVA, and its device is not negative",
        );
    };
    let memory = Memory::Cuda(ordinal);
    if let Err(error) = api_lock::with(call, |runtime| runtime.job.open_memory(memory)) {
        return refuse(call, ERR_RESOURCE, format_args!("CUDA device {ordinal}: {error}"));
    }
    new.set(Kind(Box::into_raw(Box::new(Device { object: Object::new(), memory }))));
    OK
}

/// What `gex_MK_SetCData` and its kin take, which the host's kind is not.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_kind_object<'a>(call: Call, kind: Kind) -> &'a Object {
    &call.check(kind.device().ok_or("the kind is not one that gex_MK_Create made")).object
}

/// The segments of that kind are not affected.
#[unsafe(no_mangle)]
extern "C" fn gex_MK_Destroy(kind: Kind, _: Flags) {
    amring_gex_kind_object(Call::new(c"gex_MK_Destroy"), kind);
    // SAFETY: `gex_MK_Create` made it, and the client does not use it after this.
    drop(unsafe { Box::from_raw(kind.0) });
}
