//! What the driver knows of an address.

use super::context::check;
use super::sys::{self, CUmemorytype, CUpointer_attribute as Attribute};
use amring_core::Error;
use std::ptr;

/// All zeros for an address that the driver does not know.
pub struct Pointer {
    memory_type: u32,
    pub ordinal: u32,
    /// Null for memory that belongs to no context, such as a pool's.
    pub context: sys::CUcontext,
    /// Its whole allocation.
    pub start: u64,
    bytes: usize,
}

impl Pointer {
    pub fn query(address: u64) -> Result<Self, Error> {
        let mut this = Self { memory_type: 0, ordinal: 0, context: ptr::null_mut(), start: 0, bytes: 0 };
        let mut attributes = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            Attribute::CU_POINTER_ATTRIBUTE_CONTEXT,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut places = [
            (&raw mut this.memory_type).cast(),
            (&raw mut this.ordinal).cast(),
            (&raw mut this.context).cast(),
            (&raw mut this.start).cast(),
            (&raw mut this.bytes).cast(),
        ];
        // SAFETY: each place is as long as its attribute's type, and any bits are valid for it.
        check(unsafe {
            sys::cuPointerGetAttributes(5, attributes.as_mut_ptr(), places.as_mut_ptr(), address)
        })?;
        Ok(this)
    }

    /// An allocation may be a reserved range of addresses, only part of which has memory behind it.
    pub fn is_mapped(address: u64) -> bool {
        let (mut is_mapped, attribute) = (0u32, Attribute::CU_POINTER_ATTRIBUTE_MAPPED);
        // SAFETY: it writes a boolean.
        let result = unsafe { sys::cuPointerGetAttribute((&raw mut is_mapped).cast(), attribute, address) };
        check(result).is_ok() && is_mapped != 0
    }

    pub fn is_on_device(&self) -> bool {
        self.memory_type == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32
    }

    pub fn is_pinned(&self) -> bool {
        self.memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u32
    }

    /// Whether the `bytes` at `address` lie in its allocation.
    pub fn holds(&self, address: u64, bytes: u64) -> bool {
        let end = address.checked_sub(self.start).and_then(|offset| offset.checked_add(bytes));
        end.is_some_and(|end| end <= self.bytes as u64)
    }
}
