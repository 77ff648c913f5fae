//! Making an endpoint, with its drivers and platform.

use crate::host::Host;
use crate::mesh::Port;
use crate::network::Router;
use crate::settings::Settings;
use crate::shm::Shm;
use crate::tcp::Tcp;
use crate::transports::PAYLOAD_BYTES_MAX;
use crate::udp::Udp;
use crate::verbs::{Trial, Verbs};
use crate::{StartError, TransportChoice};
use amring_core::driver::{Channel, Loopback};
use amring_core::{Config, Endpoint, Storage, TransferConfig};
use std::sync::Arc;

/// What all of a rank's endpoints are made from.
pub(crate) struct Factory {
    pub settings: Settings,
    /// How many ranks share this host's cores.
    pub local_ranks: u32,
}

impl Factory {
    /// The endpoint of `port`, with transfers but no collectives.
    pub fn endpoint(self: &Arc<Self>, port: Port) -> Result<Endpoint, StartError> {
        let verbs = port.roster().verbs;
        // A job with no launcher has had no trial.
        if self.settings.transport == TransportChoice::Verbs && verbs.is_none() {
            Trial::new(&self.settings).map_err(|why| StartError::new(format!("cannot use verbs: {why}")))?;
        }
        let mut endpoint = match self.settings.transport {
            TransportChoice::Loopback if port.size() > 1 || port.me().endpoint > 0 => {
                return Err(StartError::new(
                    "the loopback transport serves only a job of one rank, with one endpoint",
                ));
            }
            TransportChoice::Loopback => self.over(&port, loopback),
            _ if port.roster().is_all_shared() => self.over(&port, |_| self.shm(&port)),
            TransportChoice::Udp => self.routed(&port, Udp::new(&port, &self.settings)?),
            _ if verbs.is_some() => {
                self.routed(&port, Verbs::new(&port, &self.settings, verbs == Some(true))?)
            }
            _ => self.routed(&port, Tcp::new(&port, self.settings.silence_seconds)),
        }?;
        crate::observe::publish(&mut endpoint, port.me().endpoint)?;
        endpoint.enable_transfers(&TransferConfig::default())?;
        Ok(endpoint)
    }

    fn shm(&self, port: &Port) -> Result<Shm, StartError> {
        Shm::new(port.clone(), self.local_ranks, &self.settings, port.waiter.waker.clone())
    }

    /// `far` gets the peers that shared memory does not.
    fn routed(self: &Arc<Self>, port: &Port, far: impl Channel + 'static) -> Result<Endpoint, StartError> {
        if port.roster().shares_memory(port.me().rank) {
            return self.over(port, |_| Ok(Router::by_memory(port.clone(), self.shm(port)?, far)));
        }
        self.over(port, |storage| Ok(Router::by_identity(port.clone(), loopback(storage)?, far)?))
    }

    fn over<T: Channel + 'static>(
        self: &Arc<Self>,
        port: &Port,
        transport: impl FnOnce(&mut Storage) -> Result<T, StartError>,
    ) -> Result<Endpoint, StartError> {
        let (mut storage, me) = (Storage::heap(&crate::system::Heap), port.me());
        let config = Config {
            endpoint: me.endpoint,
            peers_max: port.peers_max(),
            ..Config::new(me.rank, port.size())
        };
        let host = Host::new(self.clone(), port.waiter.clone(), port.clone());
        let transport = transport(&mut storage)?;
        let mut endpoint = Endpoint::new(storage, &config, transport, host)?;
        endpoint.set_directory(port.clone())?;
        Ok(endpoint)
    }
}

#[allow(unsafe_code)]
fn loopback(storage: &mut Storage) -> Result<Loopback, StartError> {
    // SAFETY: it goes to an endpoint, by itself or in a router.
    Ok(unsafe { Loopback::new(storage, PAYLOAD_BYTES_MAX)?.into_inner() })
}
