//! The addresses of this host, and those among them that `AMRING_INTERFACES` lets other hosts use.

use crate::sys::error::StartError;
use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr};

/// Each takes a descriptor, and room in the launcher's store.
const OFFERED_MAX: usize = 16;

enum Pattern {
    Name(String),
    Prefix(String),
    Subnet(IpNet),
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, StartError> {
        let subnet = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let name = text.strip_suffix('*').unwrap_or(text);
        match subnet {
            Ok(subnet) => Ok(Self::Subnet(subnet)),
            _ if text.is_empty() || name.contains(['/', '*', ' ']) => Err(StartError::new(format!(
                "AMRING_INTERFACES has {text:?}, but takes names such as eth0 or ib*, and subnets such as \
                 10.1.0.0/16, with commas between them"
            ))),
            _ if name == text => Ok(Self::Name(name.into())),
            _ => Ok(Self::Prefix(name.into())),
        }
    }

    fn matches(&self, (name, address): &(String, IpNet)) -> bool {
        match self {
            Self::Name(wanted) => name == wanted,
            Self::Prefix(prefix) => name.starts_with(prefix),
            Self::Subnet(subnet) => subnet.contains(&address.addr()),
        }
    }
}

pub(crate) struct Interfaces {
    /// Each interface's name with one of its addresses, leaving out loopback and link-local IPv6.
    addresses: Vec<(String, IpNet)>,
    patterns: Vec<Pattern>,
}

impl Interfaces {
    /// Lists this host's. `setting` is the value of `AMRING_INTERFACES`.
    pub fn find(setting: Option<&str>) -> Result<Self, StartError> {
        // A sandbox may forbid this, and a job on one host needs none.
        let mut found = if_addrs::get_if_addrs().unwrap_or_default();
        found.sort_by_key(|interface| !interface.is_oper_up());
        let addresses = found.into_iter().filter_map(|interface| {
            let address = match interface.addr {
                if_addrs::IfAddr::V4(v4) => IpNet::new(v4.ip.into(), v4.prefixlen),
                if_addrs::IfAddr::V6(v6) if v6.ip.is_unicast_link_local() => return None,
                if_addrs::IfAddr::V6(v6) => IpNet::new(v6.ip.into(), v6.prefixlen),
            };
            Some((interface.name, address.ok().filter(|address| !address.addr().is_loopback())?))
        });
        Self::new(addresses.collect(), setting)
    }

    fn new(addresses: Vec<(String, IpNet)>, setting: Option<&str>) -> Result<Self, StartError> {
        let patterns = setting.unwrap_or("*").split(',').map(|text| Pattern::parse(text.trim()));
        Ok(Self { addresses, patterns: patterns.collect::<Result<_, _>>()? })
    }

    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().map(|(_, address)| address.addr())
    }

    /// The addresses to listen on, best first.
    pub fn offered(&self) -> Result<Vec<IpAddr>, StartError> {
        let mut offered = Vec::new();
        for pattern in &self.patterns {
            for (_, address) in self.addresses.iter().filter(|address| pattern.matches(address)) {
                offered.extend(Some(address.addr()).filter(|address| !offered.contains(address)));
            }
        }
        offered.truncate(OFFERED_MAX);
        if offered.is_empty() {
            let all = self.addresses.iter().map(|(name, address)| format!("{name} {address}"));
            return Err(StartError::new(match all.collect::<Vec<_>>().join(", ").as_str() {
                "" => "the job has ranks on other hosts or in other network namespaces, but this rank has \
                       no address beside loopback and link-local ones"
                    .into(),
                all => format!("AMRING_INTERFACES matches none of this host's addresses: {all}"),
            }));
        }
        Ok(offered)
    }

    /// Which of another host's addresses to try, in order. One that this host has too, as a container
    /// bridge's, would only lead back here; those on a subnet of this host's come first.
    pub fn candidates(&self, mut theirs: Vec<SocketAddr>) -> Vec<SocketAddr> {
        let is_ours = |address: &SocketAddr| self.all().any(|ours| ours == address.ip());
        theirs.retain(|address| !address.ip().is_loopback());
        if !theirs.iter().all(is_ours) {
            theirs.retain(|address| !is_ours(address));
        }
        theirs.sort_by_key(|address| !self.addresses.iter().any(|(_, ours)| ours.contains(&address.ip())));
        theirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(setting: Option<&str>) -> Result<Interfaces, StartError> {
        let addresses = [("docker0", "172.17.0.1/16"), ("eth0", "10.0.0.1/24"), ("ib0", "fd00::1/64")];
        Interfaces::new(
            addresses.map(|(name, address)| (name.into(), address.parse().unwrap())).into(),
            setting,
        )
    }

    fn offered(setting: Option<&str>) -> String {
        match host(setting).and_then(|host| host.offered()) {
            Ok(addresses) => format!("{addresses:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_setting_chooses_and_orders_addresses() {
        assert_eq!(offered(None), "[172.17.0.1, 10.0.0.1, fd00::1]");
        assert_eq!(offered(Some("ib*, 10.0.0.0/8,eth0")), "[fd00::1, 10.0.0.1]");
        assert_eq!(offered(Some("fd00::1")), "[fd00::1]");
        assert!(offered(Some("eth")).ends_with("docker0 172.17.0.1/16, eth0 10.0.0.1/24, ib0 fd00::1/64"));
        for bad in ["10.0.0.0/33", "eth0,", "e*h0", "eth0 ib0"] {
            assert!(offered(Some(bad)).contains("but takes names"), "{bad}");
        }
    }

    #[test]
    fn a_shared_address_is_not_tried_and_a_near_one_is_tried_first() {
        let theirs = ["127.0.0.1:1", "172.17.0.1:2", "10.9.9.9:3", "10.0.0.2:4"];
        let tried = host(None).unwrap().candidates(theirs.map(|address| address.parse().unwrap()).into());
        assert_eq!(tried.iter().map(SocketAddr::port).collect::<Vec<_>>(), [4, 3]);
    }
}
