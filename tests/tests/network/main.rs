//! What can go wrong with a network, provoked on loopback and in network namespaces that a test makes.

/// Makes a test of each function for each network transport, which is its argument.
macro_rules! on_each_transport {
    ($($(#[$attribute:meta])* $test:ident,)*) => {
        on_each_transport!(tcp: $($(#[$attribute])* $test,)*);
        on_each_transport!(udp: $($(#[$attribute])* $test,)*);
    };
    ($transport:ident: $($(#[$attribute:meta])* $test:ident,)*) => {
        mod $transport {
            $(#[test]
            $(#[$attribute])*
            fn $test() {
                super::$test(stringify!($transport));
            })*
        }
    };
}

#[path = "../common/mod.rs"]
mod common;
mod hosts;
mod one_host;
mod process;
mod streams;
mod two_hosts;

use amring::{Endpoint, Error, Handler, Rank, State};

/// A request handler that counts its messages.
fn tally(endpoint: &mut Endpoint) -> Result<(State<u32>, Handler<()>), Error> {
    let count = endpoint.store(0)?;
    let handler = endpoint.on_request(count, |count, _, (): &()| *count += 1)?;
    endpoint.barrier().map(|()| (count, handler))
}

/// Sends requests to rank 1 until they are refused, and returns how many were accepted.
fn fill_the_lane(endpoint: &mut Endpoint, handler: Handler<()>) -> u32 {
    (0..).take_while(|_| endpoint.try_request(Rank(1), handler.medium(&(), &[7u8; 1000][..])).is_ok()).count()
        as u32
}

/// Never calls the library again.
fn compute_for_ever() -> ! {
    loop {
        std::thread::park();
    }
}
