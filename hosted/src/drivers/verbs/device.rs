//! Choosing a device, a port and an address, and what follows from their answers.

use super::context::{Context, Registration, describe};
use super::sys;
use crate::drivers::PAYLOAD_BYTES_MAX;
use crate::settings::{Bytes, Settings};
use crate::sys::error::{Doing, StartError};
use crate::sys::socket::Pages;
use amring_core::Span;
use rustix::process::{Resource, getrlimit};
use std::net::Ipv6Addr;
use std::sync::Arc;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// More reads and atomics in flight on one connection gain nothing.
const READS_MAX: i32 = 16;

/// What a peer needs to know of a port to connect to it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Address {
    pub gid: [u8; 16],
    pub lid: u16,
    pub mtu: u8,
    /// How many reads and atomics it answers at once.
    pub reads: u8,
    pub is_ethernet: u8,
    pub needs_global_route: u8,
    pub has_atomics: u8,
    reserved: u8,
}

/// An active port of an open device.
#[derive(Clone)]
pub(super) struct Device {
    pub context: Arc<Context>,
    pub port: u8,
    pub address: Address,
    pub message_bytes_max: usize,
    pub partition_index: u16,
    gid_index: u8,
    path_bits: u8,
    service_level: u8,
    traffic_class: u8,
    /// Greater is better: InfiniBand, then RoCE v2, then the rate.
    merit: (bool, bool, u32),
}

/// The best of a port's addresses is the least.
fn gid_order(entry: &sys::ibv_gid_entry) -> (bool, bool, bool) {
    let address = Ipv6Addr::from(entry.gid);
    let as_v4 = address.to_ipv4_mapped();
    let is_link_local = as_v4.map_or(address.is_unicast_link_local(), |address| address.is_link_local());
    (entry.gid_type != sys::IBV_GID_TYPE_ROCE_V2, is_link_local, as_v4.is_none())
}

fn choose_gid(
    context: &Context,
    port: u8,
    entries: u32,
    settings: &Settings,
) -> Result<sys::ibv_gid_entry, &'static str> {
    let (indices, refusal) = match settings.verbs_gid_index {
        Some(index) => (
            index..index.saturating_add(1),
            "has no such GID; set AMRING_VERBS_GID_INDEX to one that `ibv_devinfo -v` lists",
        ),
        None => (0..entries, "has no GID; give its network interface an address"),
    };
    let gids = indices.take_while(|&index| index < 256).filter_map(|index| context.gid(port, index));
    gids.min_by_key(gid_order).ok_or(refusal)
}

/// The index of the wanted partition, or else of the first of which the port is a full member: two limited members
/// cannot talk to each other.
fn choose_partition(mut keys: impl Iterator<Item = u16>, wanted: Option<u32>) -> Option<u16> {
    const FULL_MEMBER: u16 = 0x8000;
    let index = match wanted.map(u16::try_from) {
        Some(wanted) => {
            keys.position(|key| wanted.is_ok_and(|wanted| key | FULL_MEMBER == wanted | FULL_MEMBER))?
        }
        None => keys.position(|key| key > FULL_MEMBER).unwrap_or(0),
    };
    Some(index as u16)
}

/// Something that rises with the rate. Speeds are powers of two in order; widths are not.
fn rate(port: &sys::ibv_port_attr) -> u32 {
    let lanes = [(2, 4), (4, 8), (8, 12), (16, 2)].into_iter().find(|&(code, _)| code == port.active_width);
    u32::from(port.active_speed) * lanes.map_or(1, |(_, lanes)| lanes)
}

impl Device {
    /// The best port that `settings` allow. If there is none, says what is wrong with each.
    pub fn open(settings: &Settings) -> Result<Self, StartError> {
        let wanted = settings.verbs_device.as_deref();
        let (mut best, mut failures) = (None::<Self>, Vec::new());
        for context in Context::open_each(|name| wanted.is_none_or(|wanted| wanted == name))? {
            let Ok(context) = context.map(Arc::new).map_err(|why| failures.push(why.to_string())) else {
                continue;
            };
            let all = 1..=context.limits.phys_port_cnt.into();
            for port in settings.verbs_port.map_or(all, |port| port..=port) {
                match Self::at(&context, port, settings) {
                    Ok(device) if best.as_ref().is_some_and(|best| best.merit >= device.merit) => {}
                    Ok(device) => best = Some(device),
                    Err(why) => failures.push(format!("{} port {port} {why}", context.name)),
                }
            }
        }
        best.ok_or_else(|| {
            StartError::new(match wanted {
                _ if !failures.is_empty() => failures.join("; "),
                Some(name) => format!("there is no RDMA device {name:?}; set AMRING_VERBS_DEVICE to one that `ibv_devices` lists"),
                None => "there is no RDMA device; load its driver and ib_uverbs, and install its provider".into(),
            })
        })
    }

    /// The error completes a sentence about the port.
    fn at(context: &Arc<Context>, port: u32, settings: &Settings) -> Result<Self, String> {
        let limits = &context.limits;
        let port = u8::try_from(port).ok().filter(|port| (1..=limits.phys_port_cnt).contains(port));
        let port = port.ok_or("does not exist; change AMRING_VERBS_PORT")?;
        let found = context.port(port).map_err(|error| format!("does not answer: {error}"))?;
        if found.state != sys::IBV_PORT_ACTIVE {
            let state = describe(context.calls.ibv_port_state_str, found.state);
            return Err(format!("is {state}; bring its link up, and on InfiniBand run a subnet manager"));
        }
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(READS_MAX);
        if reads < 1 || limits.max_srq < 1 || (found.max_msg_sz as usize) < PAYLOAD_BYTES_MAX {
            return Err("lacks RDMA reads, shared receive queues or messages of 64 KiB".into());
        }
        let is_ethernet = found.link_layer == sys::IBV_LINK_LAYER_ETHERNET;
        let gid =
            choose_gid(context, port, if is_ethernet { found.gid_tbl_len as u32 } else { 1 }, settings)?;
        let keys = (0..found.pkey_tbl_len).map_while(|index| context.partition_key(port, index));
        let partition_index = choose_partition(keys, settings.verbs_pkey)
            .ok_or("is not in that partition; change AMRING_VERBS_PKEY")?;
        let lids = u32::from(found.lid)..u32::from(found.lid) + (1 << found.lmc.min(7));
        let lid = settings.verbs_lid.filter(|_| !is_ethernet).unwrap_or(lids.start);
        if !lids.contains(&lid) {
            return Err(format!("has LIDs {} to {}; change AMRING_VERBS_LID", lids.start, lids.end - 1));
        }
        let address = Address {
            gid: gid.gid,
            lid: lid as u16,
            mtu: found.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096) as u8,
            reads: reads as u8,
            is_ethernet: is_ethernet.into(),
            needs_global_route: (is_ethernet || found.flags & sys::IBV_QPF_GRH_REQUIRED != 0).into(),
            has_atomics: (limits.atomic_cap != sys::IBV_ATOMIC_NONE).into(),
            reserved: 0,
        };
        Ok(Self {
            context: context.clone(),
            port,
            address,
            message_bytes_max: found.max_msg_sz.min(1 << 30) as usize,
            partition_index,
            gid_index: gid.gid_index as u8,
            path_bits: (lid - lids.start) as u8,
            service_level: settings.verbs_service_level as u8,
            traffic_class: settings.verbs_traffic_class as u8,
            merit: (!is_ethernet, gid.gid_type == sys::IBV_GID_TYPE_ROCE_V2, rate(&found)),
        })
    }

    pub fn is_active(&self) -> bool {
        self.context.port(self.port).is_ok_and(|port| port.state == sys::IBV_PORT_ACTIVE)
    }

    /// The way to another port.
    pub fn path(&self, to: &Address) -> sys::ibv_ah_attr {
        let grh = sys::ibv_global_route {
            dgid: to.gid,
            sgid_index: self.gid_index,
            hop_limit: u8::MAX,
            traffic_class: self.traffic_class,
            ..Default::default()
        };
        sys::ibv_ah_attr {
            grh,
            dlid: to.lid,
            sl: self.service_level,
            src_path_bits: self.path_bits,
            static_rate: 0,
            is_global: self.address.is_global_to(to).into(),
            port_num: self.port,
        }
    }

    /// As [`Context::register`], with the remedy if it fails.
    pub fn register(&self, memory: Span, address: u64, access: u32) -> Result<Registration, StartError> {
        let what = format!("register {} with {}", Bytes(memory.len()), self.context.name);
        self.context.register(memory, address, access).or_else(|error| {
            let is_limited = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
            match getrlimit(Resource::Memlock).current.filter(|_| is_limited) {
                Some(limit) => Err(StartError::new(format!(
                    "could not {what}: locked memory is limited to {}; raise it with `ulimit -l unlimited`",
                    Bytes(limit as usize)
                ))),
                None => Err(error).doing(what),
            }
        })
    }

    /// Zeroed memory that the device knows by its own address.
    pub fn pinned(&self, bytes: usize, access: u32) -> Result<Pinned, StartError> {
        let pages = Pages::new(bytes).doing("make buffers for verbs")?;
        let address = pages.span().as_ptr().expose_provenance() as u64;
        Ok(Pinned { registration: self.register(pages.span(), address, access)?, _pages: pages })
    }
}

impl Address {
    /// Within one InfiniBand subnet a LID is enough. Both ends come to the same answer.
    fn is_global_to(&self, other: &Self) -> bool {
        self.needs_global_route | other.needs_global_route != 0 || self.gid[..8] != other.gid[..8]
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Address { gid, lid, mtu, .. }, index) = (self.address, self.gid_index);
        write!(f, "{} port {}, ", self.context.name, self.port)?;
        match (self.merit, Ipv6Addr::from(gid).to_canonical()) {
            ((true, ..), _) => write!(f, "InfiniBand, LID {lid}")?,
            ((_, is_v2, _), gid) => write!(f, "RoCE v{}, GID {index} ({gid})", 1 + u8::from(is_v2))?,
        }
        write!(f, ", MTU {}", 128 << mtu)
    }
}

pub(super) struct Pinned {
    pub registration: Registration,
    _pages: Pages,
}

impl std::ops::Deref for Pinned {
    type Target = Registration;

    #[inline]
    fn deref(&self) -> &Registration {
        &self.registration
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gid(text: &str) -> [u8; 16] {
        text.parse::<Ipv6Addr>().unwrap().octets()
    }

    #[test]
    fn a_routable_roce_v2_address_is_preferred() {
        let best_first = [
            ("::ffff:192.0.2.1", 2),
            ("2001:db8::1", 2),
            ("::ffff:169.254.0.1", 2),
            ("fe80::1", 2),
            ("::ffff:192.0.2.1", 1),
        ];
        let entry = |(text, gid_type)| sys::ibv_gid_entry { gid: gid(text), gid_type, ..Default::default() };
        assert!(best_first.map(|pair| gid_order(&entry(pair))).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_partition_is_found_by_its_value_or_by_full_membership() {
        let choose = |wanted| choose_partition([0x7fff, 0x8000, 0x8012, 0x8034].into_iter(), wanted);
        assert_eq!(
            [None, Some(0x34), Some(0xffff), Some(0x56)].map(choose),
            [Some(2), Some(3), Some(0), None]
        );
    }

    #[test]
    fn infiniband_uses_lids_alone_unless_either_end_or_the_subnets_forbid_it() {
        let at =
            |text, needs_global_route| Address { gid: gid(text), needs_global_route, ..Default::default() };
        let plain = at("fe80::1", 0);
        for (other, is_global) in
            [(at("fe80::2", 0), false), (at("fe80::2", 1), true), (at("fec0::2", 0), true)]
        {
            assert_eq!([plain.is_global_to(&other), other.is_global_to(&plain)], [is_global; 2]);
        }
    }
}
