//! What runs on a rank's stack, around the user's function.

use crate::{Node, Phase, Simulation};
use amring_core::{CollectiveConfig, Endpoint, Error};
use std::fmt::Display;

/// How a rank ended.
pub(crate) enum Ending {
    Finished,
    /// It could not finalize with the others, because one of them was lost. Now it is lost too.
    Alone,
    Failed(String),
}

/// A rank's whole life.
pub(crate) trait Program: Fn(Node) -> Ending {}

impl<F: Fn(Node) -> Ending> Program for F {}

pub(crate) fn bare<E: Display>(rank: impl Fn(Node) -> Result<(), E>) -> impl Program {
    move |node: Node| {
        node.enter(Phase::Working);
        rank(node).map_or_else(|error| Ending::Failed(error.to_string()), |()| Ending::Finished)
    }
}

pub(crate) fn joined<E: Display, F: Fn(&mut Endpoint) -> Result<(), E>>(
    simulation: &Simulation,
    rank: F,
) -> impl Program + use<E, F> {
    let collectives = simulation.tables.1;
    move |node: Node| {
        let mut endpoint = match join(&node, &collectives) {
            Ok(endpoint) => endpoint,
            Err(error) => return Ending::Failed(format!("could not start: {error}")),
        };
        node.enter(Phase::Working);
        if let Err(error) = rank(&mut endpoint) {
            return Ending::Failed(error.to_string());
        }
        node.enter(Phase::Leaving);
        match endpoint.leave() {
            Ok(()) => Ending::Finished,
            Err(Error::PeerLost(_)) if node.world.lock().has_crash() => Ending::Alone,
            Err(error) => Ending::Failed(format!("could not finalize: {error}")),
        }
    }
}

fn join(node: &Node, collectives: &CollectiveConfig) -> Result<Endpoint, Error> {
    let mut endpoint = node.endpoint(node.rank().0, 0)?;
    endpoint.enable_collectives(collectives)?;
    endpoint.join()?;
    Ok(endpoint)
}
