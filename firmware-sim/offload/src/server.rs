//! The store's handlers, and the loop around them.

use crate::{ANSWER, Answer, ENTRIES_MAX, EXPORT, Entry, INSERT, LOOK_UP, QUIT, REMOVE};
use amring_core::pvar::{Class, Definition, Object, Type, Variable};
use amring_core::{Atomic, Endpoint, Error, Range, Request, State};
use heapless::index_map::FnvIndexMap;

/// How look-ups went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The key was there.
    pub hits: u32,
    /// It was not.
    pub misses: u32,
}

const ENTRIES: Definition =
    Definition::new("store_entries", Class::Level, Type::UnsignedLongLong, "Keys in the store");

#[derive(Default)]
struct Store {
    /// Shows the number of entries, if the endpoint has variables.
    level: Option<Variable>,
    entries: FnvIndexMap<u32, Entry, ENTRIES_MAX>,
    tally: Tally,
    export: Option<Range>,
    quit: bool,
}

fn answer(request: Request<'_>, done: bool, otherwise: Answer) -> Result<(), Error> {
    request.reply(ANSWER.short(&(if done { Answer::Done } else { otherwise } as u32)))
}

fn show_level(store: &Store, request: &mut Request<'_>) {
    if let (Some(level), Ok(variables)) = (store.level, request.variables()) {
        // It fails only once the program has invalidated the variable.
        let _ = variables.store(level, Object::NONE, &[(store.entries.len() as u64).into()]);
    }
}

fn insert(store: &mut Store, mut request: Request<'_>, &key: &u32) -> Result<(), Error> {
    let stored = Entry::new(key, request.payload()).is_some_and(|new| store.entries.insert(key, new).is_ok());
    show_level(store, &mut request);
    answer(request, stored, Answer::Refused)
}

fn look_up(store: &mut Store, request: Request<'_>, key: &u32) -> Result<(), Error> {
    let Some(entry) = store.entries.get(key) else {
        store.tally.misses = store.tally.misses.wrapping_add(1);
        return answer(request, false, Answer::Missing);
    };
    store.tally.hits = store.tally.hits.wrapping_add(1);
    request.reply(ANSWER.medium(&(Answer::Done as u32), entry.value()))
}

fn remove(store: &mut Store, mut request: Request<'_>, key: &u32) -> Result<(), Error> {
    let removed = store.entries.swap_remove(key).is_some();
    show_level(store, &mut request);
    answer(request, removed, Answer::Missing)
}

/// A handler only replies, so the transfers are left to [`Server::run`].
fn export(store: &mut Store, request: Request<'_>, &to: &Range) -> Result<(), Error> {
    let idle = store.export.is_none();
    store.export.get_or_insert(to);
    answer(request, idle, Answer::Refused)
}

/// The store, in an endpoint that has transfers.
#[derive(Clone, Copy)]
pub struct Server(State<Store>);

impl Server {
    /// Registers the handlers.
    pub fn install(endpoint: &mut Endpoint) -> Result<Self, Error> {
        let level = endpoint.variables().and_then(|variables| variables.register(&ENTRIES)).ok();
        let store = endpoint.store(Store { level, ..Store::default() })?;
        endpoint.at(INSERT.index()).on_request(store, insert)?;
        endpoint.at(LOOK_UP.index()).on_request(store, look_up)?;
        endpoint.at(REMOVE.index()).on_request(store, remove)?;
        endpoint.at(EXPORT.index()).on_request(store, export)?;
        endpoint.at(QUIT.index()).on_request(store, |store, _, (): &()| store.quit = true)?;
        Ok(Self(store))
    }

    /// Serves until [`QUIT`].
    pub fn run(self, endpoint: &mut Endpoint) -> Result<Tally, Error> {
        loop {
            endpoint.wait_until(|endpoint| endpoint[self.0].quit || endpoint[self.0].export.is_some())?;
            let Some(to) = endpoint[self.0].export else { return Ok(endpoint[self.0].tally) };
            self.export(endpoint, to)?;
        }
    }

    fn export(self, endpoint: &mut Endpoint, to: Range) -> Result<(), Error> {
        let (landed, mut count) = (endpoint.counter()?, 0);
        while let Some(&entry) = endpoint[self.0].entries.values().nth(count) {
            let place = to.at((size_of::<u64>() + count * size_of::<Entry>()) as u64);
            endpoint.retry(|endpoint| endpoint.try_put(place, &entry, landed))?;
            count += 1;
        }
        endpoint.wait(landed)?;
        endpoint.free_counter(landed)?;
        endpoint[self.0].export = None;
        endpoint.atomic(to, Atomic::Add(count as u64 + 1)).map(|_| ())
    }
}
