//! The conformance suite over TCP.

mod common;

const TCP: &[(&str, &str)] = &[("AMRING_TRANSPORT", "tcp")];

macro_rules! test {
    ($module:ident, $case:ident, $ranks:literal) => {
        #[test]
        fn $case() {
            common::passes($ranks, TCP, amring_conformance::$module::$case);
        }
    };
}
amring_conformance::for_each_case!(test);
amring_conformance::for_each_endpoint_case!(test);
