//! The conformance suite, written once as rank functions. Tests instantiate it for every transport with
//! [`for_each_case!`], and `amring check` runs its [`STAGES`].
//!
//! A case works with any number of ranks and under any legal ordering, and uses only the endpoint's clock.

pub mod atomics;
pub mod collectives;
pub mod endpoints;
mod fixture;
pub mod flow;
pub mod memory;
pub mod messages;
pub mod mix;
pub mod refusals;
pub mod sweep;
pub mod transfers;
pub mod turnover;

pub use fixture::{Failure, Outcome};

/// One rank's part in a case. The caller finalizes afterwards.
pub type Case = fn(&mut amring_core::Endpoint) -> Outcome;

/// The cases that verify a machine or a cluster, with their titles. They can follow each other in one job,
/// and use the job's segment if it has one, which then has at least 256 KiB.
pub const STAGES: &[(&str, Case)] = &[
    ("checksum stress", messages::checksum_stress),
    ("every message shape, polling", messages::every_shape_polling),
    ("every message shape, sleeping", messages::every_shape_sleeping),
    ("size sweep", sweep::every_operation_and_path),
    ("atomics", atomics::every_operation_on_every_type),
    ("collectives", collectives::every_collective_on_the_world),
];

/// Calls `$each!(module, case, ranks)` for every case, with a number of ranks that suits it.
#[macro_export]
macro_rules! for_each_case {
    ($each:ident) => {
        $each!(messages, checksum_stress, 4);
        $each!(messages, every_shape_polling, 3);
        $each!(messages, every_shape_sleeping, 3);
        $each!(messages, typed_handlers_share_state, 2);
        $each!(messages, all_256_slots_belong_to_the_user, 2);
        $each!(messages, payloads_are_built_in_place, 2);
        $each!(messages, abandoned_drafts_leave_no_trace, 2);
        $each!(messages, kept_messages_outlive_their_handlers, 2);
        $each!(messages, handlers_may_be_registered_after_attach, 5);
        $each!(refusals, undeliverable_messages_return, 2);
        $each!(refusals, a_handler_of_another_type_is_never_run, 3);
        $each!(refusals, a_failed_attach_can_be_repeated, 3);
        $each!(refusals, limits_are_errors_at_the_caller, 2);
        $each!(refusals, bad_accesses_touch_no_memory, 2);
        $each!(refusals, a_key_outlives_its_region_as_an_error, 2);
        $each!(refusals, disagreeing_collectives_fail_everywhere, 3);
        $each!(flow, all_to_all_with_largest_replies, 4);
        $each!(flow, many_senders_to_one, 5);
        $each!(flow, a_refused_send_sends_nothing, 2);
        $each!(flow, nothing_overtakes_the_pending_queue, 2);
        $each!(flow, pending_operations_can_be_cancelled, 1);
        $each!(sweep, every_operation_and_path, 2);
        $each!(transfers, strided_put_and_get, 2);
        $each!(transfers, one_counter_serves_many_operations, 2);
        $each!(transfers, a_fence_orders_data_before_its_flag, 2);
        $each!(transfers, flush_all_completes_every_peer, 4);
        $each!(transfers, segments_differ_in_length, 3);
        $each!(atomics, every_operation_on_every_type, 2);
        $each!(atomics, contended_updates_lose_nothing, 4);
        $each!(atomics, nic_atomics_are_a_domain_of_their_own, 3);
        $each!(collectives, every_collective_on_the_world, 7);
        $each!(collectives, teams_of_every_size, 6);
        $each!(collectives, several_in_flight, 3);
        $each!(collectives, named_barriers, 3);
        $each!(collectives, float_allreduce_has_the_same_bits_everywhere, 19);
    };
}

/// As [`for_each_case!`], for the cases that make further endpoints.
#[macro_export]
macro_rules! for_each_endpoint_case {
    ($each:ident) => {
        $each!(endpoints, endpoints_are_separate_spaces, 3);
        $each!(endpoints, translation_tables, 1);
        $each!(endpoints, tags_admit_or_refuse, 3);
        $each!(endpoints, replies_carry_tags, 2);
        $each!(endpoints, segments_can_be_replaced, 2);
        $each!(endpoints, freed_endpoints_are_reported, 2);
        $each!(endpoints, bundles_wait_and_members_move, 2);
        $each!(turnover, a_client_outlives_any_number_of_servers, 2);
    };
}
