//! What the library counts.

mod alone;

use amring_core::pvar::{Config, Kind, Object, Value};
use amring_core::{Endpoint, Error, Handler, Rank, Statistics, Track, TransferConfig};
use std::time::Duration;

const ME: Rank = Rank(0);

/// Three Short requests with Medium replies of 5 bytes, a Medium request that needs the slow path, and a stray.
fn exchange(endpoint: &mut Endpoint) -> Result<(), Error> {
    let answer = endpoint.on_reply((), |(), _, (): &()| {})?;
    let ask =
        endpoint.on_request((), move |(), request, (): &()| request.reply(answer.medium(&(), b"hello")))?;
    let take = endpoint.on_request((), |(), _, (): &()| {})?;
    endpoint.on_error((), |(), _| {})?;
    (0..3).try_for_each(|_| endpoint.request(ME, ask.short(&())))?;
    endpoint.prepare(ME, 100)?.medium(take, &(), 70)?;
    endpoint.request(ME, Handler::at(99).short(&()))?;
    while endpoint.poll() > 0 {}
    Ok(())
}

#[test]
fn messages_and_bytes_are_counted_by_kind_with_or_without_variables() {
    for mut endpoint in [alone::bare(), alone::with_variables(Config::LIBRARY_ONLY)] {
        exchange(&mut endpoint).unwrap();
        let (statistics, mut expected) = (endpoint.statistics(), Statistics::default());
        let traffic = &mut expected.traffic;
        for (kind, messages, bytes) in [
            (Kind::ShortRequest, 4, 0),
            (Kind::MediumReply, 3, 15),
            (Kind::MediumRequest, 1, 70),
            (Kind::Control, 1, 0),
        ] {
            (traffic.sent[kind as usize], traffic.sent_bytes[kind as usize]) = (messages, bytes);
        }
        (traffic.received, traffic.received_bytes) = (traffic.sent, traffic.sent_bytes);
        expected.refused_messages = 1;
        assert_eq!(statistics, expected);
        assert!(endpoint.enable_variables(&Config::default()).is_err());
    }
}

#[test]
fn a_handle_on_a_peer_reads_the_same_counters() {
    let mut endpoint = alone::with_variables(Config::default());
    let registry = endpoint.variables().unwrap();
    let (session, bytes) =
        (registry.open_session().unwrap(), registry.find("amring", "traffic", "sent_bytes").unwrap());
    assert!(registry.allocate(session, bytes, Rank(1)).is_err());
    let (handle, count) = registry.allocate(session, bytes, ME).unwrap();
    exchange(&mut endpoint).unwrap();
    let once = endpoint.traffic(ME).unwrap().sent_bytes;
    endpoint.variables().unwrap().start(session, handle).unwrap();
    exchange(&mut endpoint).unwrap();
    let mut values = vec![Value::default(); count];
    endpoint.variables().unwrap().read(session, handle, &mut values).unwrap();
    assert_eq!(values, once.map(Value::from));
    assert_eq!(endpoint.statistics().traffic.sent_bytes, once.map(|bytes| 2 * bytes));
}

#[test]
fn a_queue_pushes_its_peak_and_a_full_ring_counts_refusals() {
    let mut endpoint = alone::with_variables(Config::default());
    endpoint.enable_transfers(&TransferConfig::default()).unwrap();
    let take = endpoint.on_request((), |(), _, (): &()| {}).unwrap();
    let registry = endpoint.variables().unwrap();
    let variables =
        ["pending_watermark", "pending"].map(|name| registry.find("amring", "queue", name).unwrap());
    let session = registry.open_session().unwrap();
    let handles = variables.map(|variable| registry.allocate(session, variable, Object::ENDPOINT).unwrap().0);
    registry.start_all(session).unwrap();
    while endpoint.try_request(ME, take.short(&())).is_ok() {}
    assert_eq!(endpoint.statistics().full_refusals, 1);
    (0..5).for_each(|_| _ = endpoint.queue_request(ME, take.short(&()), Track::NONE).unwrap());
    while endpoint.poll() > 0 {}
    let (registry, mut value) = (endpoint.variables().unwrap(), [Value::default()]);
    let read = handles.map(|handle| registry.read(session, handle, &mut value).map(|()| value[0].unsigned()));
    assert_eq!((read, endpoint.statistics().pending_peak), ([Ok(5), Ok(0)], 5));
}

#[test]
fn sleeps_are_timed_and_statistics_combine() {
    let mut endpoint = alone::bare();
    assert_eq!(endpoint.wait_timeout(Duration::from_nanos(700), |_| false), Err(Error::TimedOut));
    exchange(&mut endpoint).unwrap();
    let mut one = endpoint.statistics();
    one.pending_peak = 3;
    let sum: Statistics = [one, one].into_iter().sum();
    assert_eq!((sum.sleeps, sum.stalled_nanoseconds, sum.pending_peak), (2, 1400, 3));
    assert_eq!(sum.traffic.received_bytes[Kind::MediumReply as usize], 30);
}
