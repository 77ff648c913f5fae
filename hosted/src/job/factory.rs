//! Making an endpoint, with its drivers and platform.

use super::platform::Host;
use crate::control::ControlHandle;
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::drivers::router::Router;
use crate::drivers::shm::Shm;
use crate::drivers::tcp::Tcp;
use crate::drivers::udp::Udp;
use crate::drivers::verbs::{Probe, Verbs};
use crate::settings::Settings;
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
    /// The endpoint of `control`, with transfers but no collectives.
    pub fn endpoint(self: &Arc<Self>, control: ControlHandle) -> Result<Endpoint, StartError> {
        let verbs = control.topology().verbs;
        // A job with no launcher has had no probe.
        if self.settings.transport == TransportChoice::Verbs && verbs.is_none() {
            Probe::new(&self.settings).map_err(|why| StartError::new(format!("cannot use verbs: {why}")))?;
        }
        let mut endpoint = match self.settings.transport {
            TransportChoice::Loopback if control.size() > 1 || control.me().endpoint > 0 => {
                return Err(StartError::new(
                    "the loopback transport serves only a job of one rank, with one endpoint",
                ));
            }
            TransportChoice::Loopback => self.over(&control, loopback),
            _ if control.topology().is_all_shared() => self.over(&control, |_| self.shm(&control)),
            TransportChoice::Udp => self.routed(&control, Udp::new(&control, &self.settings)?),
            _ if verbs.is_some() => {
                self.routed(&control, Verbs::new(&control, &self.settings, verbs == Some(true))?)
            }
            _ => self.routed(&control, Tcp::new(&control, self.settings.silence_seconds)),
        }?;
        crate::observe::publish(&mut endpoint, control.me().endpoint)?;
        endpoint.enable_transfers(&TransferConfig::default())?;
        Ok(endpoint)
    }

    fn shm(&self, control: &ControlHandle) -> Result<Shm, StartError> {
        Shm::new(control.clone(), self.local_ranks, &self.settings, control.waiter.waker.clone())
    }

    /// `far` gets the peers that shared memory does not.
    fn routed(
        self: &Arc<Self>,
        control: &ControlHandle,
        far: impl Channel + 'static,
    ) -> Result<Endpoint, StartError> {
        if control.topology().shares_memory(control.me().rank) {
            return self.over(control, |_| Ok(Router::by_memory(control.clone(), self.shm(control)?, far)));
        }
        self.over(control, |storage| Ok(Router::by_identity(control.clone(), loopback(storage)?, far)?))
    }

    fn over<T: Channel + 'static>(
        self: &Arc<Self>,
        control: &ControlHandle,
        transport: impl FnOnce(&mut Storage) -> Result<T, StartError>,
    ) -> Result<Endpoint, StartError> {
        let (mut storage, me) = (Storage::heap(&crate::sys::Heap), control.me());
        let config = Config {
            endpoint: me.endpoint,
            peers_max: control.peers_max(),
            ..Config::new(me.rank, control.size())
        };
        let host = Host::new(self.clone(), control.waiter.clone(), control.clone());
        let transport = transport(&mut storage)?;
        let mut endpoint = Endpoint::new(storage, &config, transport, host)?;
        endpoint.set_directory(control.clone())?;
        Ok(endpoint)
    }
}

#[allow(unsafe_code)]
fn loopback(storage: &mut Storage) -> Result<Loopback, StartError> {
    // SAFETY: it goes to an endpoint, by itself or in a router.
    Ok(unsafe { Loopback::new(storage, PAYLOAD_BYTES_MAX)?.into_inner() })
}
