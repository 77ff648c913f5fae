//! Calling a C handler, whose type depends on the message that it is for.

use std::ffi::{c_int, c_void};
use std::mem::transmute;

/// A handler as C registers it. Only C makes one, and so answers for its real type.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Function(unsafe extern "C" fn());

/// A Medium or Long payload's address and length.
pub type Payload = (*mut u8, usize);

impl Function {
    /// Calls it as AM-2's handler of returned messages.
    pub fn call_returned(self, status: c_int, opcode: c_int, token: *mut c_void) {
        // SAFETY: the specification gives handler 0 this type.
        unsafe {
            transmute::<Self, unsafe extern "C" fn(c_int, c_int, *mut c_void)>(self)(status, opcode, token)
        }
    }

    /// Calls it with the token, the payload unless the message is Short, and up to 16 arguments.
    #[inline(always)]
    pub fn call(self, token: *mut c_void, payload: Option<Payload>, arguments: &[u32]) {
        macro_rules! word {
            ($name:ident) => {
                i32
            };
        }
        macro_rules! dispatch {
            ($([$($name:ident)*])*) => {
                match (payload, arguments) {
                    $((None, &[$($name),*]) => {
                        type Short = unsafe extern "C" fn(*mut c_void, $(word!($name)),*);
                        transmute::<Self, Short>(self)(token, $($name as i32),*)
                    }
                    (Some((start, len)), &[$($name),*]) => {
                        type Loaded = unsafe extern "C" fn(*mut c_void, *mut u8, usize, $(word!($name)),*);
                        transmute::<Self, Loaded>(self)(token, start, len, $($name as i32),*)
                    })*
                    _ => unreachable!(),
                }
            };
        }
        // SAFETY: both specifications have the client send a handler only what its parameters take.
        unsafe {
            dispatch!([] [a] [a b] [a b c] [a b c d] [a b c d e] [a b c d e f] [a b c d e f g]
                [a b c d e f g h] [a b c d e f g h i] [a b c d e f g h i j] [a b c d e f g h i j k]
                [a b c d e f g h i j k l] [a b c d e f g h i j k l m] [a b c d e f g h i j k l m n]
                [a b c d e f g h i j k l m n o] [a b c d e f g h i j k l m n o p]);
        }
    }
}
