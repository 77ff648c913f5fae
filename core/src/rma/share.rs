//! Mapping a neighbour's device region: asked for on first use, and revoked before the region goes.

use super::queue::{Mode, Operation, Work};
use super::wire::{Grant, Naming, UNTRACKED};
use crate::am::dispatch::Stop;
use crate::driver::Lane;
use crate::memory::gpu::{DeviceSpan, Export, Import};
use crate::memory::region::{Place, RegionId};
use crate::peer::Head;
use crate::wire::frame::{Malformed, Type};
use crate::{Counter, Endpoint, Error, Peer, Span};
use zerocopy::{FromZeros, IntoBytes};

impl Endpoint {
    /// Where this endpoint's copies reach the device region of `peer`, if they do. [`Error::Full`] until
    /// that is known.
    pub(super) fn imported(&mut self, peer: Peer, region: RegionId) -> Result<Option<Place>, Error> {
        let (peer_table, Some(devices)) = (&mut self.shared.peer_table, self.shared.devices.get()) else {
            return Ok(None);
        };
        if !devices.copier.device().is_near(peer_table.rank(peer), &peer_table.transport.capabilities(peer)) {
            return Ok(None);
        }
        match devices.ipc_cache.import(peer, region) {
            Some(Import::Asked) => return Err(Error::Full),
            Some(Import::Refused) => return Ok(None),
            Some(Import::Deferred) => {
                devices.ipc_cache.close(devices.copier.device(), |owner, id| (owner, id) == (peer, region));
                return Ok(None);
            }
            Some(Import::Mapped(memory, _)) => return Ok(Some(Place::Device(devices.kind, *memory))),
            None => {}
        }
        let Some(entry) = devices.ipc_cache.import_vacancy() else { return Ok(None) };
        let naming = Naming { ticket: UNTRACKED, region };
        peer_table.send(peer, Lane::Request, Head::library(Type::Share, naming.as_bytes()), Span::EMPTY)?;
        *entry = Some((peer, region, Import::Asked));
        Err(Error::Full)
    }

    /// Whether the answer about this region is on its way.
    pub(super) fn has_asked(&mut self, peer: Peer, region: RegionId) -> bool {
        let import = self.shared.devices.get().and_then(|devices| devices.ipc_cache.import(peer, region));
        matches!(import, Some(Import::Asked))
    }

    pub(super) fn serve_share(&mut self, peer: Peer, Naming { region, .. }: Naming) {
        let is_own_rank = self.shared.peer_table.rank(peer) == self.rank();
        let refusal = |offset| Grant { region, len: 0, export: Export { offset, ..Export::new_zeroed() } };
        let grant = match (self.shared.regions.on_device(region), self.shared.devices.get()) {
            (Ok(memory), Some(devices)) if !devices.ipc_cache.is_closing(region) => {
                let export = match is_own_rank {
                    true => Some(Export { offset: memory.address, ..Export::new_zeroed() }),
                    false => devices.copier.device().export(memory.address),
                };
                (export.filter(|_| memory.len > 0 && devices.ipc_cache.grant(peer, region, memory.address)))
                    .map_or(refusal(0), |export| Grant { region, len: memory.len, export })
            }
            // A segment keeps its key when it is replaced, so the next may be mapped.
            _ => refusal(1),
        };
        let _ = self.shared.peer_table.send(
            peer,
            Lane::Reply,
            Head::library(Type::Grant, grant.as_bytes()),
            Span::EMPTY,
        );
    }

    pub(super) fn take_grant(
        &mut self,
        peer: Peer,
        Grant { region, len, export }: Grant,
    ) -> Result<(), Malformed> {
        let is_own_rank = self.shared.peer_table.rank(peer) == self.rank();
        let devices = self.shared.devices.get().ok_or(Malformed)?;
        let import = devices.ipc_cache.import(peer, region).filter(|import| matches!(import, Import::Asked));
        let import = import.ok_or(Malformed)?;
        *import = match len {
            0 if export.offset == 0 => Import::Refused,
            0 => Import::Deferred,
            _ if is_own_rank => Import::Mapped(DeviceSpan { address: export.offset, len }, None),
            _ => (devices.copier.device().import(&export, len))
                .map_or(Import::Refused, |address| Import::Mapped(DeviceSpan { address, len }, Some(export))),
        };
        Ok(())
    }

    pub(super) fn serve_revoke(&mut self, peer: Peer, Naming { ticket, region }: Naming) -> Result<(), Stop> {
        // The grant travels on the other lane, and may not have come yet.
        if self.has_asked(peer, region) {
            return Err(self.shared.hold_frame(peer, Lane::Request));
        }
        self.close_imports(|owner, id| (owner, id) == (peer, region));
        self.acknowledge(peer, ticket, None);
        Ok(())
    }

    /// Ends the chosen mappings, once every copy in flight has ended.
    pub(super) fn close_imports(&mut self, is_chosen: impl Fn(Peer, RegionId) -> bool) {
        if let Some(devices) = self.shared.devices.get() {
            devices.copier.drain();
            devices.ipc_cache.close(devices.copier.device(), is_chosen);
        }
    }

    /// Every rank's default endpoint has made its final flush, and so has let go of all that it had mapped.
    pub(crate) fn forget_grants_to_ranks(&mut self) {
        let size = self.size();
        self.shared
            .devices
            .get()
            .into_iter()
            .for_each(|devices| devices.ipc_cache.forget_grants(|peer, _| peer.0 < size));
    }

    /// Polls until no peer has this region mapped, and nothing is copied to or from it. With no region, for
    /// all of them and for good.
    pub(crate) fn revoke(&mut self, region: Option<RegionId>) {
        let Some(devices) = self.shared.devices.get() else { return };
        devices.ipc_cache.closing = Some(region);
        while let Some((peer, region)) =
            self.shared.devices.get().and_then(|devices| devices.ipc_cache.granted(region))
        {
            // It fails only if the peer is gone, and its mapping with it.
            let _ = self.submit(Operation::new(peer, Work::Revoke(region), Counter::OWN.into()), Mode::Block);
            self.shared
                .devices
                .get()
                .into_iter()
                .for_each(|devices| devices.ipc_cache.forget_grants(|to, id| (to, id) == (peer, region)));
        }
        if let Some(devices) = self.shared.devices.get().filter(|_| region.is_some()) {
            devices.ipc_cache.closing = None;
            devices.copier.reset();
        }
    }

    /// Ends every copy and mapping that a lost peer has a part in.
    pub(super) fn unshare(&mut self, peer: Peer) {
        self.close_imports(|owner, _| owner == peer);
        if let Some(devices) = self.shared.devices.get() {
            devices.copier.lose(peer);
            devices.ipc_cache.forget_grants(|to, _| to == peer);
            self.reap_copies();
        }
    }
}
