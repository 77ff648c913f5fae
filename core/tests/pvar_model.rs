//! Handles, against a model that keeps each handle's whole history of samples.

mod alone;

use amring_core::pvar::{
    Class, Config, Definition, Error, Flags, Handle, Object, Registry, Session, Type, Value,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Pair = [u32; 2];

#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate,
    Free,
    Start,
    Stop,
    Read,
    Reset,
    ReadReset,
    Write(Pair),
    Store(Pair),
    Invalidate,
    Register,
}

/// A handle, as the value that it began from and every sample that it has taken since.
struct Modelled {
    ids: (Session, Handle),
    running: bool,
    base: Pair,
    samples: Vec<Pair>,
}

struct Model {
    definition: Definition,
    source: Pair,
    valid: bool,
}

impl Model {
    fn has(&self, flag: Flags) -> bool {
        self.definition.flags.contains(flag)
    }

    fn value(&self, handle: &Modelled) -> Pair {
        [0, 1].map(|element| {
            let (base, samples) = (handle.base[element], handle.samples.iter().map(|sample| sample[element]));
            match (self.definition.class, samples.clone().next(), samples.clone().next_back()) {
                (Class::Counter, Some(first), Some(last)) => base.wrapping_add(last.wrapping_sub(first)),
                (Class::HighWatermark, ..) => samples.fold(base, u32::max),
                (Class::LowWatermark, ..) => samples.fold(base, u32::min),
                (.., last) => last.unwrap_or(base),
            }
        })
    }

    fn sample(&self, handle: &mut Modelled) -> Pair {
        handle.samples.extend(handle.running.then_some(self.source));
        self.value(handle)
    }

    fn restart(&self, handle: &mut Modelled, base: Pair) {
        let is_sum = self.definition.class.is_sum();
        (handle.base, handle.samples) =
            (base, (is_sum && handle.running).then_some(self.source).into_iter().collect());
    }

    fn start(&self, handle: &mut Modelled) {
        let base = if self.definition.class.is_watermark() { self.source } else { self.value(handle) };
        handle.running = true;
        self.restart(handle, base);
    }

    fn reset(&self, handle: &mut Modelled) -> Result<(), Error> {
        match self.definition.class {
            Class::Counter => self.restart(handle, [0; 2]),
            class if class.is_watermark() && handle.running => self.restart(handle, self.source),
            _ if self.has(Flags::READ_ONLY) => return Err(Error::NoWrite),
            _ => {}
        }
        Ok(())
    }

    fn step(&mut self, handle: &mut Modelled, step: Step) -> Result<Option<Pair>, Error> {
        match step {
            _ if !self.valid => return Err(Error::NotBound),
            Step::Start if handle.running => return Err(Error::NoStartStop),
            Step::Stop if !handle.running || self.has(Flags::CONTINUOUS) => return Err(Error::NoStartStop),
            Step::ReadReset if !self.has(Flags::ATOMIC) => return Err(Error::NoAtomic),
            Step::ReadReset | Step::Write(_) if self.has(Flags::READ_ONLY) => return Err(Error::NoWrite),
            Step::Start => self.start(handle),
            Step::Stop => (_, handle.running) = (self.sample(handle), false),
            Step::Reset => self.reset(handle)?,
            Step::Write(values) => {
                self.source = values;
                self.restart(handle, values);
            }
            Step::ReadReset => {
                let value = self.sample(handle);
                return self.reset(handle).map(|()| Some(value));
            }
            _ => return Ok(Some(self.sample(handle))),
        }
        Ok(None)
    }
}

fn values(pair: Pair) -> [Value; 2] {
    pair.map(|element| u64::from(element).into())
}

fn real_step(
    registry: &mut Registry,
    (session, handle): (Session, Handle),
    step: Step,
) -> Result<Option<[Value; 2]>, Error> {
    let mut read = [Value::default(); 2];
    match step {
        Step::Start => registry.start(session, handle).map(|()| None),
        Step::Stop => registry.stop(session, handle).map(|()| None),
        Step::Reset => registry.reset(session, handle).map(|()| None),
        Step::Write(pair) => registry.write(session, handle, &values(pair)).map(|()| None),
        Step::ReadReset => registry.read_reset(session, handle, &mut read).map(|()| Some(read)),
        _ => registry.read(session, handle, &mut read).map(|()| Some(read)),
    }
}

fn run(definition: Definition, steps: Vec<(Step, usize)>) {
    let mut endpoint = alone::with_variables(Config { user_bytes: 256, ..Config::default() });
    let registry = endpoint.variables().unwrap();
    let variable = registry.register(&definition).unwrap();
    let sessions = [(); 2].map(|()| registry.open_session().unwrap());
    let (mut model, mut handles) =
        (Model { definition, source: [0; 2], valid: true }, Vec::<Modelled>::new());
    for (step, choice) in steps {
        let (session, index) = (sessions[choice % 2], choice % handles.len().max(1));
        match step {
            Step::Allocate if model.valid => {
                let (handle, count) = registry.allocate(session, variable, Object::NONE).unwrap();
                assert_eq!(count, 2);
                let mut handle =
                    Modelled { ids: (session, handle), running: false, base: [0; 2], samples: vec![] };
                if model.has(Flags::CONTINUOUS) {
                    model.start(&mut handle);
                }
                handles.push(handle);
            }
            Step::Allocate => {
                assert_eq!(registry.allocate(session, variable, Object::NONE), Err(Error::InvalidIndex))
            }
            Step::Store(pair) if model.valid => {
                registry.store(variable, Object::NONE, &values(pair)).unwrap();
                model.source = pair;
                handles
                    .iter_mut()
                    .filter(|_| definition.class.is_watermark())
                    .for_each(|handle| _ = model.sample(handle));
            }
            Step::Store(_) => {}
            Step::Invalidate => {
                handles.iter_mut().filter(|_| model.valid).for_each(|handle| _ = model.sample(handle));
                assert_eq!(registry.invalidate(variable).is_ok(), std::mem::take(&mut model.valid));
            }
            Step::Register => {
                assert_eq!(registry.register(&definition), Ok(variable));
                handles.iter_mut().filter(|_| model.valid).for_each(|handle| _ = model.sample(handle));
                model.valid = true;
            }
            _ if handles.is_empty() => {}
            Step::Free => {
                let (session, handle) = handles.remove(index).ids;
                assert_eq!(registry.free(session, handle), Ok(()));
                assert_eq!(registry.free(session, handle), Err(Error::InvalidHandle));
            }
            _ => {
                let expected = model.step(&mut handles[index], step).map(|read| read.map(values));
                assert_eq!(real_step(registry, handles[index].ids, step), expected, "{step:?}");
            }
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    use Step::*;
    let plain =
        vec![Allocate, Allocate, Free, Start, Start, Stop, Read, Read, Read, Reset, ReadReset, Register];
    prop_oneof![
        24 => prop::sample::select(plain),
        8 => any::<Pair>().prop_map(Store),
        2 => any::<Pair>().prop_map(Write),
        1 => Just(Invalidate),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn handles_agree_with_the_model(
        class in prop::sample::select(vec![Class::Counter, Class::HighWatermark, Class::LowWatermark, Class::Level]),
        flags in 0u32..8,
        steps in prop::collection::vec((step(), 0usize..60), 0..120),
    ) {
        let definition = Definition::new("x", class, Type::UnsignedInt, "").with(Flags::from_bits(flags << 7).unwrap());
        run(Definition { elements: &["a", "b"], ..definition }, steps);
    }
}
