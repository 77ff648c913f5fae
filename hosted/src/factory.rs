//! Making an endpoint, with its drivers and platform.

use crate::host::Host;
use crate::mesh::Port;
use crate::settings::Settings;
use crate::shm::Shm;
use crate::transports::PAYLOAD_BYTES_MAX;
use crate::waiter::Waiter;
use crate::{StartError, TransportChoice};
use amring_core::driver::Loopback;
use amring_core::{Config, Endpoint, Storage, TransferConfig};
use std::alloc::System;
use std::sync::Arc;

/// What all of a rank's endpoints are made from.
pub(crate) struct Factory {
    pub settings: Settings,
    /// How many ranks share this host, or else the job's size.
    pub local_ranks: u32,
}

impl Factory {
    /// The endpoint of `port`, with transfers but no collectives.
    pub fn endpoint(self: &Arc<Self>, port: Port) -> Result<Endpoint, StartError> {
        let (mut storage, waiter) = (Storage::heap(&System), Arc::new(Waiter::new()?));
        let (me, size) = (port.me(), port.size());
        let config =
            Config { endpoint: me.endpoint, peers_max: port.peers_max(), ..Config::new(me.rank, size) };
        let host = Host::new(self.clone(), waiter.clone(), port.clone());
        let mut endpoint = match self.settings.transport {
            TransportChoice::Loopback if size > 1 || me.endpoint > 0 => {
                return Err(StartError::new(
                    "the loopback transport serves only a job of one rank, with one endpoint",
                ));
            }
            TransportChoice::Loopback => {
                let loopback = Loopback::new(&mut storage, PAYLOAD_BYTES_MAX)?;
                Endpoint::new(storage, &config, loopback, host)?
            }
            _ => Endpoint::new(
                storage,
                &config,
                Shm::new(port, self.local_ranks, &self.settings, waiter.waker.clone())?,
                host,
            )?,
        };
        endpoint.enable_transfers(&TransferConfig::default())?;
        Ok(endpoint)
    }
}
