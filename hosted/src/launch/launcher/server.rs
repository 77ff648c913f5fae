//! The server side of PMI-1, with no I/O.

use crate::launch::pmi::{LINE_BYTES_MAX, TAKES_NOTICES, field};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

/// What a request calls for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Response {
    /// Nothing yet.
    Wait,
    Answer(String),
    AnswerAll(&'static str),
    /// The rank is ending the job by telling its peers, or is leaving it without finalizing. It wants no answer.
    Ending,
    /// The rank wants the job killed.
    Abort(u8),
    /// The rank has lost this other one, and wants no answer.
    Lost(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Client {
    pub initialized: bool,
    /// The libraries in the process that have sent `init` and are not done: amring and MPI may both.
    users: u32,
    pub in_barrier: bool,
}

impl Client {
    pub fn is_finalized(self) -> bool {
        self.initialized && self.users == 0
    }
}

pub(super) struct Server {
    pub clients: Vec<Client>,
    /// How many ranks are in the barrier.
    pub in_barrier: usize,
    store: HashMap<String, String>,
    /// MPICH names its shared memory after the store, so each job's has a name of its own.
    job: u64,
}

impl Server {
    pub fn new(ranks: usize) -> Self {
        let store = HashMap::from([("PMI_process_mapping".into(), format!("(vector,(0,1,{ranks}))"))]);
        Self {
            clients: vec![Client::default(); ranks],
            in_barrier: 0,
            store,
            job: RandomState::new().hash_one(()),
        }
    }

    pub fn request(&mut self, rank: usize, line: &str) -> Response {
        let client = &mut self.clients[rank];
        let key = field(line, "key").unwrap_or_default();
        Response::Answer(match field(line, "cmd").unwrap_or_default() {
            "init" => {
                (client.initialized, client.users) = (true, client.users.saturating_add(1));
                format!("response_to_init rc=0 pmi_version=1 pmi_subversion=1 {TAKES_NOTICES}=1")
            }
            "get_maxes" => format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={LINE_BYTES_MAX}"),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname=amring-{:016x}", self.job),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_universe_size" => format!("universe_size rc=0 size={}", self.clients.len()),
            "put" => {
                self.store.insert(key.into(), field(line, "value").unwrap_or_default().into());
                "put_result rc=0".into()
            }
            "get" => self
                .store
                .get(key)
                .map_or("get_result rc=1".into(), |value| format!("get_result rc=0 value={value}")),
            "barrier_in" => return self.barrier(rank),
            "finalize" => {
                // The client closes the socket after this, so amring could not say when it is done.
                client.users = 0;
                "finalize_ack rc=0".into()
            }
            "finalized" => {
                client.users = client.users.saturating_sub(1);
                return Response::Wait;
            }
            "ending" => return Response::Ending,
            "abort" => {
                return Response::Abort(
                    field(line, "exitcode").and_then(|code| code.parse().ok()).unwrap_or(1),
                );
            }
            "lost" => {
                let lost = field(line, "rank").and_then(|rank| rank.parse().ok());
                return lost.filter(|&lost| lost < self.clients.len()).map_or(Response::Wait, Response::Lost);
            }
            _ => "error rc=1 msg=unknown_command".into(),
        })
    }

    fn barrier(&mut self, rank: usize) -> Response {
        self.in_barrier += usize::from(!std::mem::replace(&mut self.clients[rank].in_barrier, true));
        if self.in_barrier < self.clients.len() {
            return Response::Wait;
        }
        self.clients.iter_mut().for_each(|client| client.in_barrier = false);
        self.in_barrier = 0;
        Response::AnswerAll("barrier_out rc=0")
    }
}

/// Has two ranks take turns with the lines of `bytes`, for `tests/fuzz`. An answer is one line.
#[cfg(fuzzing)]
pub fn pmi_server(bytes: &[u8]) {
    let mut server = Server::new(2);
    for (index, line) in String::from_utf8_lossy(bytes).split_inclusive('\n').enumerate() {
        match server.request(index % 2, line) {
            Response::Answer(answer) => assert!(!answer.contains('\n')),
            Response::Lost(rank) => assert!(rank < 2),
            _ => assert!(server.in_barrier < 2),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_split_at_the_first_equals_sign() {
        let mut server = Server::new(1);
        server.request(0, "cmd=put kvsname=amring key=k value=a=b;c");
        assert_eq!(
            server.request(0, "cmd=get extra=1 key=k"),
            Response::Answer("get_result rc=0 value=a=b;c".into())
        );
        assert_eq!(server.request(0, "cmd=get key=absent"), Response::Answer("get_result rc=1".into()));
    }

    #[test]
    fn no_two_jobs_stores_have_one_name() {
        assert_ne!(
            Server::new(1).request(0, "cmd=get_my_kvsname"),
            Server::new(1).request(0, "cmd=get_my_kvsname")
        );
    }

    #[test]
    fn a_barrier_counts_each_rank_once() {
        let mut server = Server::new(2);
        assert_eq!(server.request(0, "cmd=barrier_in"), Response::Wait);
        assert_eq!(server.request(0, "cmd=barrier_in"), Response::Wait);
        assert_eq!(server.request(1, "cmd=barrier_in"), Response::AnswerAll("barrier_out rc=0"));
    }
}
