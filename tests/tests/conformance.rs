//! The conformance suite on each hosted driver.

mod common;

macro_rules! on {
    ($driver:ident, ranks: $ranks:expr, $($setting:literal = $value:literal),*) => {
        mod $driver {
            macro_rules! test {
                ($module:ident, $case:ident, $suited:literal) => {
                    #[test]
                    fn $case() {
                        let ranks = Option::unwrap_or($ranks, $suited);
                        crate::common::passes(ranks, &[$(($setting, $value)),*], amring_conformance::$module::$case);
                    }
                };
            }
            amring_conformance::for_each_case!(test);
        }
    };
}

on!(loopback, ranks: Some(1), "AMRING_TRANSPORT" = "loopback");
on!(shm, ranks: None, "AMRING_TRANSPORT" = "shm");
on!(shm_without_direct, ranks: None, "AMRING_TRANSPORT" = "shm", "AMRING_DIRECT" = "off");
on!(shm_smallest, ranks: None, "AMRING_DIRECT" = "off", "AMRING_RING_BYTES" = "256", "AMRING_POOL_BYTES" = "128k");
