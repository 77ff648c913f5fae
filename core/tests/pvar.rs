//! The registry's rules, its dumps, and its board.

mod alone;

use amring_core::pvar::{
    Binding, Class, Config, Definition, Error, Flags, Notice, Object, Provider, Snapshot, Type, Value,
    library,
};
use amring_core::{Endpoint, Rank, Team};
use std::sync::{Arc, Mutex};

const COUNTER: Definition = Definition::new("hits", Class::Counter, Type::UnsignedLongLong, "Hits.");

fn endpoint() -> Endpoint {
    alone::with_variables(Config::default())
}

/// Three elements that hold the object's id plus `value`. It fails whichever call it is told to.
#[derive(Clone, Default)]
struct Spy(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    value: u64,
    calls: Vec<String>,
    fails: &'static str,
}

impl Spy {
    fn called(&self, call: String) -> Result<(), Error> {
        let mut seen = self.0.lock().unwrap();
        let result = if seen.fails == call { Err(Error::Provider(9)) } else { Ok(()) };
        seen.calls.push(call);
        result
    }

    fn calls(&self) -> String {
        std::mem::take(&mut self.0.lock().unwrap().calls).join(" ")
    }
}

impl Provider for Spy {
    fn get(&mut self, object: Object, values: &mut [Value]) -> Result<(), Error> {
        values.fill((object.id + self.0.lock().unwrap().value).into());
        Ok(())
    }

    fn set(&mut self, _: Object, values: &[Value]) -> Result<(), Error> {
        self.called("Set".into()).map(|()| self.0.lock().unwrap().value = values[0].unsigned())
    }

    fn kick(&mut self, notice: Notice, _: Object, count: &mut usize) -> Result<(), Error> {
        *count = 3;
        self.called(format!("{notice:?}"))
    }
}

#[test]
fn each_class_takes_only_its_types() {
    use Class::*;
    let mut endpoint = endpoint();
    let types = [
        Type::Int,
        Type::UnsignedInt,
        Type::UnsignedLong,
        Type::UnsignedLongLong,
        Type::Double,
        Type::Uint64,
    ];
    let allowed = [
        (&[State][..], "x....."),
        (&[Level, Size, HighWatermark, LowWatermark, Aggregate, Timer], ".xxxx."),
        (&[Percentage], "....x."),
        (&[Counter], ".xxx.."),
        (&[Generic], "xxxxxx"),
    ];
    for (&class, expected) in
        allowed.iter().flat_map(|(classes, row)| classes.iter().map(move |class| (class, row)))
    {
        let mut register =
            |value_type| endpoint.variables().unwrap().register(&Definition::new("v", class, value_type, ""));
        let row: String =
            types.iter().map(|&value_type| if register(value_type).is_ok() { 'x' } else { '.' }).collect();
        assert_eq!(row, *expected, "{class:?}");
    }
    let low_bit = COUNTER.with(Flags::from_bits_retain(1));
    for bad in [
        low_bit,
        Definition { verbosity: 0, ..COUNTER },
        Definition { verbosity: 10, ..COUNTER },
        Definition { name: "", ..COUNTER },
    ] {
        assert!(matches!(endpoint.variables().unwrap().register(&bad), Err(Error::BadParameter(_))));
    }
}

#[test]
fn names_are_found_hidden_and_restored_at_one_index() {
    let mut endpoint = endpoint();
    let registry = endpoint.variables().unwrap();
    let grouped = Definition { project: "ignored", ..COUNTER.in_component("app", "cache") };
    let hits = registry.register(&grouped.with(Flags::INVALID)).unwrap();
    let loose = registry.register(&Definition { framework: "app", name: "runs", ..COUNTER }).unwrap();
    assert_eq!((hits.0 as usize, registry.count()), (library().count(), hits.0 + 2));
    assert_eq!(registry.find("app", "cache", "hits"), Ok(hits));
    assert_eq!(registry.find_by_name("app_cache_hits", Some(Class::Counter)), Ok(hits));
    assert_eq!(registry.find_by_name("app_cache_hits", Some(Class::Level)), Err(Error::NotFound));
    assert_eq!(registry.group("app", "").collect::<Vec<_>>(), [hits, loose]);

    registry.invalidate_group("app", "");
    assert_eq!(registry.find_by_name("app_cache_hits", None), Err(Error::NotFound));
    assert_eq!(registry.definition(hits), Err(Error::InvalidIndex));
    assert_eq!((registry.find("app", "", "runs"), registry.count()), (Ok(loose), hits.0 + 2));

    let again = Definition { description: "Other.", class: Class::Level, verbosity: 5, ..grouped };
    assert_eq!(registry.register(&again), Ok(hits));
    assert_eq!(registry.definition(hits), Ok(&Definition { description: "Hits.", ..again }));
    let session = registry.open_session().unwrap();
    registry.allocate(session, hits, Object::NONE).unwrap();
    assert_eq!(registry.register(&Definition { value_type: Type::Double, ..again }), Err(Error::InUse));
}

#[test]
fn a_provider_hears_of_each_handle_and_its_errors_count() {
    let (mut endpoint, spy) = (endpoint(), Spy::default());
    let variable =
        endpoint.register_provider(&Definition { binding: Binding::TEAM, ..COUNTER }, spy.clone()).unwrap();
    let registry = endpoint.variables().unwrap();
    let (session, other) = (registry.open_session().unwrap(), registry.open_session().unwrap());
    for object in [Object::NONE, Rank(0).into()] {
        assert!(matches!(registry.allocate(session, variable, object), Err(Error::BadParameter(_))));
    }
    let (handle, count) = registry.allocate(session, variable, Team::WORLD).unwrap();
    registry.allocate(session, variable, Team::WORLD).unwrap();
    assert_eq!((count, registry.start(other, handle)), (3, Err(Error::InvalidHandle)));
    registry.start(session, handle).unwrap();
    registry.start_all(session).unwrap();
    registry.write(session, handle, &[5u64.into(); 3]).unwrap();
    registry.stop(session, handle).unwrap();
    assert_eq!(spy.calls(), "Bind Bind Start Start Set Stop");

    for call in ["Set", "Start", "Bind"] {
        spy.0.lock().unwrap().fails = call;
        let result = match call {
            "Set" => registry.write(session, handle, &[6u64.into(); 3]),
            "Start" => registry.start(session, handle),
            _ => registry.allocate(session, variable, Team::WORLD).map(drop),
        };
        assert_eq!((result, spy.calls().as_str()), (Err(Error::Provider(9)), call));
    }
    let mut values = [Value::default(); 3];
    registry.read(session, handle, &mut values).unwrap();
    assert_eq!((values, registry.stop(session, handle)), ([5u64.into(); 3], Err(Error::NoStartStop)));
    registry.close_session(session).unwrap();
    assert_eq!(
        (spy.calls().as_str(), registry.stop_all(session)),
        ("Unbind Unbind", Err(Error::InvalidSession))
    );
}

#[test]
fn calls_on_all_handles_skip_those_that_they_do_not_suit() {
    let (mut endpoint, spy) = (endpoint(), Spy::default());
    let always = Definition { name: "always", ..COUNTER.with(Flags::CONTINUOUS | Flags::READ_ONLY) };
    let variables =
        [always, COUNTER].map(|definition| endpoint.register_provider(&definition, spy.clone()).unwrap());
    let registry = endpoint.variables().unwrap();
    let session = registry.open_session().unwrap();
    let handles = variables.map(|variable| registry.allocate(session, variable, Object::NONE).unwrap().0);
    registry.start_all(session).unwrap();
    spy.0.lock().unwrap().value = 4;
    registry.stop_all(session).and(registry.stop_all(session)).and(registry.reset_all(session)).unwrap();
    let mut values = [Value::default(); 3];
    let read =
        handles.map(|handle| registry.read(session, handle, &mut values).map(|()| values[2].unsigned()));
    assert_eq!((read, spy.calls().as_str()), ([Ok(4), Ok(0)], "Bind Bind Start Stop"));
}

#[test]
fn a_peak_between_reads_is_kept_only_if_it_is_pushed_for_that_object() {
    let (mut endpoint, spy) = (endpoint(), Spy::default());
    let high = Definition {
        binding: Binding(14),
        ..Definition::new("high", Class::HighWatermark, Type::UnsignedInt, "")
    };
    let variable = endpoint.register_provider(&high.with(Flags::CONTINUOUS), spy.clone()).unwrap();
    let registry = endpoint.variables().unwrap();
    let (session, objects) =
        (registry.open_session().unwrap(), [1, 2].map(|id| Object { binding: Binding(14), id }));
    let handles = objects.map(|object| registry.allocate(session, variable, object).unwrap().0);
    spy.0.lock().unwrap().value = 100;
    registry.update_all_handles(variable, objects[0]).unwrap();
    spy.0.lock().unwrap().value = 0;
    let mut values = [Value::default(); 3];
    let read =
        handles.map(|handle| registry.read(session, handle, &mut values).map(|()| values[0].unsigned()));
    assert_eq!(read, [Ok(101), Ok(2)]);
}

#[test]
fn full_tables_refuse_and_lose_nothing() {
    let config =
        Config { variables_max: 1, user_bytes: 64, sessions_max: 1, handles_max: 2, elements_max: 2 };
    let mut endpoint = alone::with_variables(config);
    let registry = endpoint.variables().unwrap();
    let is_full = |result: Result<(), Error>| matches!(result, Err(Error::Exhausted(_)));
    assert!(is_full(registry.register(&Definition { objects: 1000, ..COUNTER }).map(drop)));
    let timer = registry
        .register(&Definition::new("t", Class::Timer, Type::Double, "").with(Flags::CONTINUOUS))
        .unwrap();
    assert!(is_full(registry.register(&COUNTER).map(drop)));
    let session = registry.open_session().unwrap();
    assert!(is_full(registry.open_session().map(drop)));
    let handles = [(); 2].map(|()| registry.allocate(session, timer, Object::NONE).unwrap().0);
    assert!(is_full(registry.allocate(session, timer, Object::NONE).map(drop)));
    registry.add(timer, Object::NONE, 1.5).and(registry.add(timer, Object::NONE, 0.25)).unwrap();
    let mut value = [Value::default()];
    registry.free(session, handles[0]).and(registry.read(session, handles[1], &mut value)).unwrap();
    assert_eq!(value[0].double(), 1.75);
}

const PHASE: Definition = Definition {
    framework: "app",
    enumerators: &[(-1, "idle"), (3, "solving")],
    ..Definition::new("phase", Class::State, Type::Int, "What it does: now.").with(Flags::READ_ONLY)
};

#[test]
fn dumps_have_the_lines_of_ompi_info() {
    let readable = "performance \"app_phase\" (type: int, class: state)\nWhat it does: now.\nValues: -1|idle, 3|solving\n";
    assert_eq!(PHASE.readable().to_string(), readable);
    let facts = "class:state read-only:true continuous:false atomic:false help:What~it~does:~now. \
                 enumerator:value:-1:idle enumerator:value:3:solving type:int";
    let lines =
        facts.split(' ').map(|fact| format!("mca:app:base:pvar:app_phase:{}\n", fact.replace('~', " ")));
    assert_eq!(PHASE.parsable().to_string(), lines.collect::<String>());
    let bare = Definition::new("low", Class::LowWatermark, Type::UnsignedLong, "").in_component("f", "c");
    assert_eq!(
        bare.readable().to_string(),
        "performance \"f_c_low\" (type: unsigned_long, class: low watermark)\n"
    );
    assert_eq!(bare.parsable().to_string().lines().nth(4), Some("mca:f:c:pvar:f_c_low:type:unsigned_long"));
}

#[test]
fn a_copy_of_the_board_shows_the_values_and_survives_any_damage() {
    let mut endpoint =
        alone::with_variables(Config { variables_max: 2, user_bytes: 128, ..Config::LIBRARY_ONLY });
    let registry = endpoint.variables().unwrap();
    let (phase, hidden) = (registry.register(&PHASE).unwrap(), registry.register(&COUNTER).unwrap());
    registry.store(phase, Object::NONE, &[(-1i64).into()]).and(registry.invalidate(hidden)).unwrap();
    registry.identify(77, 2);
    let mut bytes = vec![0; registry.copy_board(&mut [])];
    registry.copy_board(&mut bytes);

    let snapshot = Snapshot::parse(&bytes).unwrap();
    assert_eq!((snapshot.job(), snapshot.name().endpoint, snapshot.size()), (77, 2, 1));
    assert_eq!(snapshot.variables().count(), library().count() + 1);
    let phase = snapshot.find("app_phase").unwrap();
    assert_eq!(phase.values(0).map(|value| phase.enumerator(value)).collect::<Vec<_>>(), [Some("idle")]);
    assert_eq!(snapshot.find("amring_traffic_sent_bytes").unwrap().element(3), Some("medium reply"));

    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x81;
        for variable in [&damaged[..], &bytes[..at]]
            .into_iter()
            .flat_map(Snapshot::parse)
            .flat_map(|read| read.variables())
        {
            let last = variable.values(variable.objects().wrapping_sub(1));
            let labels: Vec<_> = last.map(|value| variable.enumerator(value)).collect();
            assert_eq!(labels.is_empty(), variable.objects() == 0);
        }
    }
    assert!(Snapshot::parse(&bytes[..bytes.len() / 2]).is_err());
}
