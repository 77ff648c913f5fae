//! Atomic domains. A NIC's atomics and a processor's are not atomic against each other, so a domain picks
//! one or the other from what every member gives it alike.

use super::client::Object;
use super::direct::{self, View};
use super::event::{Category, Handle};
use super::issuer::{Form, Issuer};
use super::team::Tm;
use super::{Flags, RANK_IS_JOBRANK};
use crate::api_lock;
use crate::boundary::{Buffer, Call, Out, entry_point};
use amring::{Atomic, Number, Span};
use std::ffi::c_int;

/// `GEX_FLAG_AD_FAVOR_MY_RANK` and `GEX_FLAG_AD_FAVOR_MY_NBRHD`.
const FAVOURS_NEAR: Flags = 3;

/// The places of the `GEX_OP_` bits. A fetching form is `FETCHING` places above its plain one.
pub mod op {
    pub const AND: u32 = 0;
    pub const OR: u32 = 1;
    pub const XOR: u32 = 2;
    pub const ADD: u32 = 3;
    pub const SUB: u32 = 4;
    pub const MULT: u32 = 5;
    pub const MIN: u32 = 6;
    pub const MAX: u32 = 7;
    pub const INC: u32 = 8;
    pub const DEC: u32 = 9;
    pub const SET: u32 = 10;
    pub const CAS: u32 = 11;
    pub const FETCHING: u32 = 15;
    pub const GET: u32 = 27;
    pub const USER: u32 = 30;
}

/// A number type that has a `GEX_DT_` bit.
pub trait Datatype: Number {
    const BIT: u32;
    const ONE: Self;
}

/// `struct amring_gex_ad`, whose fields the header reads.
#[repr(C)]
struct Domain {
    object: Object,
    tm: Tm,
    datatype: u32,
    operations: u32,
    flags: Flags,
    uses_nic: bool,
}

/// Whether a NIC can run all of `operations` on that type.
fn suits_nic(datatype: u32, operations: u32) -> bool {
    let suits = |opcode| {
        Update { old: Buffer::NULL, rank: 0, address: 0, opcode, operands: (0u64, 0) }.decode().0.suits_nic()
    };
    let mut opcodes = (0..u32::BITS).map(|place| 1 << place).filter(|opcode| operations & opcode != 0);
    matches!(datatype, i64::BIT | u64::BIT) && opcodes.all(suits)
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_Create(domain: Out<Box<Domain>>, tm: Tm, datatype: u32, operations: u32, flags: Flags) {
    let call = Call::new(c"gex_AD_Create");
    tm.team(call);
    let plain = (2 << op::CAS) - (1 << if datatype < f32::BIT { op::AND } else { op::ADD });
    if !datatype.is_power_of_two() || datatype > f64::BIT {
        call.fail(format_args!("{datatype:#x} is not a built-in data type"));
    } else if operations == 0 || operations & !(plain | plain << op::FETCHING | 1 << op::GET) != 0 {
        call.fail(format_args!("{operations:#x} is not a set of atomic operations on that type"));
    }
    let uses_nic = flags & FAVOURS_NEAR == 0
        && suits_nic(datatype, operations)
        && api_lock::with(call, |runtime| runtime.job.has_nic_atomics());
    domain.set(Box::new(Domain { object: Object::new(), tm, datatype, operations, flags, uses_nic }));
}

#[unsafe(no_mangle)]
extern "C" fn gex_AD_Destroy(domain: Option<Box<Domain>>) {
    drop(domain);
}

impl Domain {
    #[inline(always)]
    fn allows<T: Datatype>(&self, opcode: u32) -> bool {
        self.datatype == T::BIT && self.operations & opcode != 0
    }
}

/// An operation's own arguments.
struct Update<T> {
    old: Buffer,
    rank: u32,
    address: usize,
    opcode: u32,
    operands: (T, T),
}

impl<T: Datatype> Update<T> {
    /// The operation, and the place for its old value, which is empty unless it fetches.
    #[inline(always)]
    fn decode(&self) -> (Atomic<T>, Span) {
        let (place, (first, second)) = (self.opcode.trailing_zeros(), self.operands);
        let fetches = place >= op::FETCHING;
        let atomic = match if fetches { place - op::FETCHING } else { place } {
            op::AND => Atomic::And(first),
            op::OR => Atomic::Or(first),
            op::XOR => Atomic::Xor(first),
            op::ADD => Atomic::Add(first),
            op::SUB => Atomic::Subtract(first),
            op::MULT => Atomic::Multiply(first),
            op::MIN => Atomic::Min(first),
            op::MAX => Atomic::Max(first),
            op::INC => Atomic::Add(T::ONE),
            op::DEC => Atomic::Subtract(T::ONE),
            op::SET => Atomic::Swap(first),
            op::CAS => Atomic::CompareSwap { expected: first, new: second },
            _ => Atomic::Get,
        };
        (atomic, self.old.span(if fetches { size_of::<T>() } else { 0 }))
    }

    #[inline(always)]
    fn directly(&self, view: View) -> Option<Handle> {
        let (atomic, old) = self.decode();
        let value = atomic.apply(view.get(self.address, size_of::<T>())?)?;
        if !old.is_empty() {
            old.write(value.as_bytes());
        }
        Some(Handle::DONE)
    }

    /// The commonest operations, which are one instruction.
    #[inline(always)]
    fn add_directly(self, domain: Option<&Domain>) -> Option<Handle> {
        const ADD: u32 = 1 << op::ADD;
        const FADD: u32 = ADD << op::FETCHING;
        let domain = domain.filter(|domain| domain.allows::<T>(self.opcode) && !domain.uses_nic)?;
        let view = direct::view(domain.tm, self.rank)?;
        match self.opcode {
            FADD => Self { opcode: FADD, ..self }.directly(view),
            ADD => Self { opcode: ADD, ..self }.directly(view),
            _ => None,
        }
    }

    #[inline(always)]
    fn start(self, call: Call, form: Form, domain: Option<&Domain>, flags: Flags) -> Handle {
        let domain = domain.filter(|domain| domain.allows::<T>(self.opcode) && self.opcode.is_power_of_two());
        let domain = call.check(domain.ok_or("the domain was not created for this type and operation"));
        let route = if flags & RANK_IS_JOBRANK == 0 { domain.tm } else { Tm::WORLD }.route(call, self.rank);
        if let Some(done) = route.view().filter(|_| !domain.uses_nic).and_then(|view| self.directly(view)) {
            return done;
        }
        let ((atomic, old), at) = (self.decode(), route.remote(call, self.address, size_of::<T>()));
        let category = match self.opcode.trailing_zeros() {
            op::SET => Category::Put,
            op::GET => Category::Get,
            _ => Category::Other,
        };
        let mut issuer = Issuer::new(call, form, category, flags);
        issuer.access(at.rank(), |endpoint, track| match domain.uses_nic {
            true => endpoint.try_nic_atomic(at, atomic, old, track),
            false => endpoint.try_atomic(at, atomic, old, track),
        });
        issuer.finish()
    }
}

macro_rules! datatypes {
    ($($number:ty, $place:literal, $explicit:ident, $implicit:ident;)*) => {$(
        impl Datatype for $number {
            const BIT: u32 = 1 << $place;
            const ONE: Self = 1 as Self;
        }
        datatypes!($number, $explicit, Explicit, Handle);
        datatypes!($number, $implicit, Implicit, c_int);
    )*};
    ($number:ty, $name:ident, $form:ident, $result:ty) => {
        entry_point!(
            $name as stringify!($name), (
                domain: Option<&Domain>, old: Buffer, rank: u32, address: usize,
                opcode: u32, first: $number, second: $number, flags: Flags
            ) -> $result,
            Update { old, rank, address, opcode, operands: (first, second) }.add_directly(domain),
            |call| Update { old, rank, address, opcode, operands: (first, second) }.start(call, Form::$form, domain, flags)
        );
    };
}

datatypes! {
    i32, 0, gex_AD_OpNB_I32, gex_AD_OpNBI_I32;
    u32, 1, gex_AD_OpNB_U32, gex_AD_OpNBI_U32;
    i64, 2, gex_AD_OpNB_I64, gex_AD_OpNBI_I64;
    u64, 3, gex_AD_OpNB_U64, gex_AD_OpNBI_U64;
    f32, 4, gex_AD_OpNB_FLT, gex_AD_OpNBI_FLT;
    f64, 5, gex_AD_OpNB_DBL, gex_AD_OpNBI_DBL;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nic_takes_a_domain_only_if_it_can_run_all_of_it() {
        let plain = 1 << op::ADD | 1 << op::SUB | 1 << op::INC | 1 << op::DEC | 1 << op::CAS;
        let all = plain | plain << op::FETCHING | 1 << op::GET;
        assert!(suits_nic(i64::BIT, all) && suits_nic(u64::BIT, all));
        assert!(!suits_nic(u32::BIT, all) && !suits_nic(f64::BIT, all));
        assert!(
            !suits_nic(u64::BIT, all | 1 << op::SET) && !suits_nic(u64::BIT, 1 << (op::FETCHING + op::XOR))
        );
    }
}
