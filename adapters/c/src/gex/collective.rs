//! Barriers, broadcasts and reductions over a team.

use super::Flags;
use super::atomic::{Datatype, op};
use super::event::{Category, Handle};
use super::issuer::{Form, Issuer};
use super::team::Tm;
use crate::api_lock;
use crate::boundary::{Buffer, Call};
use amring::{Collective, Error, Operator, Reduction, Span};
use std::sync::{Mutex, PoisonError};
use zerocopy::IntoBytes;

const DATATYPE_USER: u32 = 1 << 6;

/// `gex_Coll_ReduceFn_t`, which combines its first array into its second.
type Combine = extern "C" fn(*const u8, *mut u8, usize, usize);

/// The client's own operation. It lives in the reduction's event.
#[derive(Clone, Copy)]
pub struct Reducer {
    function: Combine,
    client_data: usize,
    element_bytes: usize,
}

impl Reducer {
    /// The function's type may need any alignment that divides its size, up to that of `malloc`, and the
    /// core promises none.
    fn apply(self, from: Span, into: Span) {
        let count = into.len() / self.element_bytes;
        let alignment = 1 << (self.element_bytes | size_of::<u128>()).trailing_zeros();
        if (from.as_ptr().addr() | into.as_ptr().addr()).is_multiple_of(alignment) {
            return (self.function)(from.as_ptr(), into.as_ptr(), count, self.client_data);
        }
        let [from, mut result] = [from, into].map(|span| {
            let mut copy = vec![0u128; span.len().div_ceil(size_of::<u128>())];
            span.read(&mut copy.as_mut_bytes()[..span.len()]);
            copy
        });
        (self.function)(from.as_ptr().cast(), result.as_mut_ptr().cast(), count, self.client_data);
        into.write(&result.as_bytes()[..into.len()]);
    }
}

/// # Safety
/// `context` is an event's `reducer`.
unsafe fn combine(out: Span, left: Span, right: Span, context: *const ()) {
    // SAFETY: the caller's promise, and events are never freed.
    let reducer =
        *unsafe { &*context.cast::<Mutex<Option<Reducer>>>() }.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(reducer) = reducer.filter(|_| !out.is_empty()) {
        if out != left {
            out.copy_from(left);
        }
        reducer.apply(right, out);
    }
}

#[inline(always)]
fn start(call: Call, mut issuer: Issuer, tm: Tm, collective: impl Fn() -> Collective<'static>) -> Handle {
    let team = tm.team(call);
    issuer.start(|endpoint, track| {
        endpoint.try_start(team, collective(), track.complete.ok_or(Error::Unsupported)?)
    });
    issuer.finish()
}

#[inline(always)]
fn issuer(call: Call) -> Issuer {
    Issuer::new(call, Form::Explicit, Category::Other, 0)
}

#[inline(always)]
pub fn barrier(call: Call, tm: Tm) -> Handle {
    start(call, issuer(call), tm, Collective::barrier)
}

#[unsafe(no_mangle)]
extern "C" fn gex_Coll_BarrierNB(tm: Tm, _: Flags) -> Handle {
    barrier(Call::new(c"gex_Coll_BarrierNB"), tm)
}

#[unsafe(no_mangle)]
extern "C" fn gex_Coll_BroadcastNB(
    tm: Tm,
    root: u32,
    to: Buffer,
    from: Buffer,
    len: usize,
    _: Flags,
) -> Handle {
    let call = Call::new(c"gex_Coll_BroadcastNB");
    start(call, issuer(call), tm, || Collective::broadcast(root, to.span(len)).with_source(from.span(len)))
}

#[inline]
fn built_in(datatype: u32, element_bytes: usize, opcode: u32) -> Result<Reduction, &'static str> {
    fn of<T: Datatype>(operator: Operator, element_bytes: usize) -> Result<Reduction, &'static str> {
        (element_bytes == size_of::<T>())
            .then(|| Reduction::of::<T>(operator).untyped())
            .ok_or("the element size is not that of the type")
    }
    let operator = match (opcode.is_power_of_two(), opcode.trailing_zeros()) {
        (true, op::ADD) => Operator::Add,
        (true, op::MULT) => Operator::Multiply,
        (true, op::MIN) => Operator::Min,
        (true, op::MAX) => Operator::Max,
        (true, op::AND) => Operator::And,
        (true, op::OR) => Operator::Or,
        (true, op::XOR) => Operator::Xor,
        _ => return Err("the operation is none of ADD, MULT, MIN, MAX, AND, OR, XOR and USER"),
    };
    match datatype {
        i32::BIT => of::<i32>(operator, element_bytes),
        u32::BIT => of::<u32>(operator, element_bytes),
        i64::BIT => of::<i64>(operator, element_bytes),
        u64::BIT => of::<u64>(operator, element_bytes),
        f32::BIT => of::<f32>(operator, element_bytes),
        f64::BIT => of::<f64>(operator, element_bytes),
        DATATYPE_USER => Err("GEX_DT_USER needs GEX_OP_USER"),
        _ => Err("there is no such data type"),
    }
}

/// `amring_gex_reduce_t`.
#[repr(C)]
struct Reduce {
    call: Call,
    to: Buffer,
    from: Buffer,
    element_bytes: usize,
    count: usize,
    function: Option<Combine>,
    client_data: usize,
    datatype: u32,
    opcode: u32,
}

/// With no root, every member gets the result.
#[unsafe(no_mangle)]
extern "C" fn amring_gex_reduce(tm: Tm, root: Option<&u32>, reduce: &Reduce) -> Handle {
    let Reduce { call, to, from, element_bytes, client_data, .. } = *reduce;
    let len = call.check(element_bytes.checked_mul(reduce.count).ok_or("the length overflows"));
    let mut issuer = issuer(call);
    let reduction = if reduce.opcode == 1 << op::USER {
        let function = call.check(reduce.function.ok_or("GEX_OP_USER needs a function"));
        let event = *issuer.event.insert(api_lock::with(call, |runtime| runtime.events.take()));
        *event.reducer.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Reducer { function, client_data, element_bytes });
        // SAFETY: `combine` writes only its output, and the event is not reused before the reduction ends.
        unsafe { Reduction::raw(element_bytes, combine, (&raw const event.reducer).cast()) }
    } else {
        call.check(built_in(reduce.datatype, element_bytes, reduce.opcode))
    };
    start(call, issuer, tm, || {
        let collective = match root {
            Some(&root) => Collective::reduce(root, to.span(len), reduction),
            None => Collective::allreduce(to.span(len), reduction),
        };
        collective.with_source(from.span(len))
    })
}
