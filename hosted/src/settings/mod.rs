//! The `AMRING_` environment variables. One table defines each, with its type, default and help.

mod transport;

pub use transport::TransportChoice;

use crate::StartError;
use amring_core::rlog::trace_folder;
use log::LevelFilter;
use std::fmt::Display;

/// A type that a setting can have.
trait Value: Sized {
    /// Reads text that has been trimmed. The error says what was expected.
    fn parse(text: &str) -> Result<Self, String>;

    fn show(&self) -> String;
}

/// A number of bytes, written as `4096`, `64k`, `64K`, `64KB` or `64KiB`. The multiples are binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub usize);

impl std::str::FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = unit.trim_start();
        let unit = unit
            .strip_suffix("ib")
            .filter(|unit| !unit.is_empty())
            .or(unit.strip_suffix('b'))
            .unwrap_or(unit);
        let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == unit);
        let bytes = power.and_then(|power| {
            digits.parse::<usize>().ok()?.checked_mul(1usize.checked_shl(10 * power as u32)?)
        });
        bytes.map(Self).ok_or_else(|| "a whole number of bytes, such as 4096, 64k or 2MiB".into())
    }
}

impl Display for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let power = if self.0 == 0 { 0 } else { (self.0.trailing_zeros() as usize / 10).min(3) };
        f.pad(&format!("{} {}", self.0 >> (10 * power), ["B", "KiB", "MiB", "GiB"][power]))
    }
}

impl Value for Bytes {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "on" | "y" | "yes" | "true" => Ok(true),
            "0" | "off" | "n" | "no" | "false" => Ok(false),
            _ => Err("on or off".into()),
        }
    }

    fn show(&self) -> String {
        if *self { "on" } else { "off" }.into()
    }
}

impl Value for u32 {
    fn parse(text: &str) -> Result<Self, String> {
        let number =
            text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16));
        number.map_err(|_| "a whole number".into())
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for LevelFilter {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "off, error, warn, info, debug or trace".into())
    }

    fn show(&self) -> String {
        self.as_str().to_ascii_lowercase()
    }
}

impl Value for TransportChoice {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("auto") {
            Ok(None)
        } else {
            T::parse(text).map(Some).map_err(|expected| format!("auto, or {expected}"))
        }
    }

    fn show(&self) -> String {
        self.as_ref().map_or("auto".into(), T::show)
    }
}

/// One row of the table of settings.
#[derive(Clone, Debug)]
pub struct Description {
    /// The variable's name.
    pub name: &'static str,
    /// Its present value.
    pub value: String,
    /// Its value when it is unset.
    pub default: String,
    /// Whether all ranks of a job must have the same value.
    pub agreed: bool,
    /// What it does.
    pub help: &'static str,
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $field:ident: $type:ty = $default:expr, $name:literal, agreed: $agreed:literal;)*) => {
        /// What a job can be told through its environment.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl Settings {
            /// Every setting, with its present value.
            pub fn describe(&self) -> Vec<Description> {
                let default = Self::default();
                vec![$(Description {
                    name: $name,
                    value: self.$field.show(),
                    default: default.$field.show(),
                    agreed: $agreed,
                    help: concat!($($help),+).trim(),
                },)*]
            }

            /// False if there is no such setting.
            fn set(&mut self, name: &str, text: &str) -> Result<bool, String> {
                match name {
                    $($name => self.$field = Value::parse(text)?,)*
                    _ => return Ok(false),
                }
                Ok(true)
            }
        }
    };
}

settings! {
    /// The transport for every pair of ranks; auto takes the fastest that reaches each peer.
    transport: TransportChoice = TransportChoice::Auto, "AMRING_TRANSPORT", agreed: true;
    /// Whether put, get and atomics on this host are direct loads and stores, or else messages.
    direct: bool = true, "AMRING_DIRECT", agreed: true;
    /// Each shared-memory ring: a power of two from 256 B to 16 MiB. auto scales it by the host's ranks.
    ring_bytes: Option<Bytes> = None, "AMRING_RING_BYTES", agreed: false;
    /// Each of a rank's two shared-memory payload pools: from 128 KiB to 1 GiB.
    pool_bytes: Bytes = Bytes(2 << 20), "AMRING_POOL_BYTES", agreed: false;
    /// The interfaces that other hosts may use, best first: names, patterns or subnets, as in `ib*,10.1.0.0/16`.
    interfaces: Option<String> = None, "AMRING_INTERFACES", agreed: false;
    /// The RDMA device, as `ibv_devices` names it. auto prefers InfiniBand, then RoCE v2, then the fastest.
    verbs_device: Option<String> = None, "AMRING_VERBS_DEVICE", agreed: false;
    /// Its port, counted from 1. auto takes the best that is active.
    verbs_port: Option<u32> = None, "AMRING_VERBS_PORT", agreed: false;
    /// The index of the port's GID. auto prefers RoCE v2, then a routable address, then IPv4.
    verbs_gid_index: Option<u32> = None, "AMRING_VERBS_GID_INDEX", agreed: false;
    /// Which of an InfiniBand port's LIDs to use. auto takes the first.
    verbs_lid: Option<u32> = None, "AMRING_VERBS_LID", agreed: false;
    /// The partition key, as in 0x8012. auto takes the first of which the port is a full member.
    verbs_pkey: Option<u32> = None, "AMRING_VERBS_PKEY", agreed: false;
    /// The service level of verbs' packets: from 0 to 15.
    verbs_service_level: u32 = 0, "AMRING_VERBS_SERVICE_LEVEL", agreed: false;
    /// The traffic class of verbs' packets, which on RoCE v2 holds the DSCP: from 0 to 255.
    verbs_traffic_class: u32 = 0, "AMRING_VERBS_TRAFFIC_CLASS", agreed: false;
    /// An endpoint's verbs receive buffers, which all its peers share: from 64 KiB to 1 GiB.
    verbs_receive_bytes: Bytes = Bytes(4 << 20), "AMRING_VERBS_RECEIVE_BYTES", agreed: false;
    /// Seconds after which a host or link that answers nothing counts as lost: from 2 to 86400.
    silence_seconds: u32 = 30, "AMRING_SILENCE_SECONDS", agreed: false;
    /// Seconds after which a wait with no progress is reported, without ending the job; 0 is never.
    stall_seconds: u32 = 60, "AMRING_STALL_SECONDS", agreed: false;
    /// The one seed that the simulator runs, to replay a failure. Real jobs ignore it.
    seed: Option<String> = None, "AMRING_SEED", agreed: false;
    /// A folder, with no earlier trace in it, for a trace of every handler, message, transfer and collective.
    trace: String = String::new(), "AMRING_TRACE", agreed: false;
    /// What the library writes to standard error: off, error, warn, info or debug.
    log: LevelFilter = LevelFilter::Warn, "AMRING_LOG", agreed: false;
}

impl Settings {
    /// Reads the environment. Also returns a warning for each `AMRING_` name that means nothing.
    pub fn from_environment() -> Result<(Self, Vec<String>), StartError> {
        Self::from_pairs(
            std::env::vars_os()
                .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())),
        )
    }

    fn from_pairs(pairs: impl Iterator<Item = (String, String)>) -> Result<(Self, Vec<String>), StartError> {
        let mut settings = Self::default();
        let mut warnings = Vec::new();
        for (name, value) in
            pairs.filter(|(name, value)| name.starts_with("AMRING_") && !value.trim().is_empty())
        {
            match settings.set(&name, value.trim()) {
                Ok(true) => {}
                Ok(false) => {
                    let known = settings.describe().into_iter().map(|setting| setting.name);
                    let nearest = known
                        .min_by_key(|known| strsim::damerau_levenshtein(known, &name))
                        .unwrap_or_default();
                    warnings
                        .push(format!("{name} is not a setting, and is ignored; did you mean {nearest}?"));
                }
                Err(expected) => {
                    return Err(StartError::new(format!("{name} is {value:?}, but takes {expected}")));
                }
            }
        }
        let refusal =
            |expected| StartError::new(format!("AMRING_TRACE is {:?}, but takes {expected}", settings.trace));
        settings.trace = trace_folder(&settings.trace).map_err(refusal)?.unwrap_or_default().into();
        settings.check()?;
        Ok((settings, warnings))
    }

    pub(crate) fn check(&self) -> Result<(), StartError> {
        fn within<T: PartialOrd + Display>(
            name: &str,
            value: T,
            least: T,
            most: T,
        ) -> Result<(), StartError> {
            let refusal = || StartError::new(format!("{name} is {value}, but takes {least} to {most}"));
            (least <= value && value <= most).then_some(()).ok_or_else(refusal)
        }
        let is_ring = |bytes: &Bytes| bytes.0.is_power_of_two() && (256..=16 << 20).contains(&bytes.0);
        if let Some(ring) = self.ring_bytes.filter(|ring| !is_ring(ring)) {
            let rule = "a power of two from 256 B to 16 MiB";
            return Err(StartError::new(format!("AMRING_RING_BYTES is {ring}, but takes {rule}")));
        }
        within("AMRING_POOL_BYTES", self.pool_bytes, Bytes(128 << 10), Bytes(1 << 30))?;
        within("AMRING_SILENCE_SECONDS", self.silence_seconds, 2, 86400)?;
        within("AMRING_VERBS_SERVICE_LEVEL", self.verbs_service_level, 0, 15)?;
        within("AMRING_VERBS_TRAFFIC_CLASS", self.verbs_traffic_class, 0, 255)?;
        within("AMRING_VERBS_RECEIVE_BYTES", self.verbs_receive_bytes, Bytes(64 << 10), Bytes(1 << 30))
    }

    /// The settings that all ranks must share, as text to compare.
    pub(crate) fn agreement(&self) -> String {
        let agreed = self.describe().into_iter().filter(|setting| setting.agreed);
        agreed.map(|setting| format!("{}={}", setting.name, setting.value)).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str, value: &str) -> Result<(Settings, Vec<String>), String> {
        Settings::from_pairs([(name.into(), value.into())].into_iter()).map_err(|error| error.to_string())
    }

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["65536", "64k", "64K", "64KiB", "64 kB", " 64kib\r"] {
            assert_eq!(read("AMRING_RING_BYTES", text).unwrap().0.ring_bytes, Some(Bytes(65536)), "{text}");
        }
        assert_eq!(read("AMRING_RING_BYTES", "Auto").unwrap().0.ring_bytes, None);
        assert_eq!(read("AMRING_TRANSPORT", "SHM").unwrap().0.transport, TransportChoice::Shm);
        assert!(!read("AMRING_DIRECT", "No").unwrap().0.direct);
    }

    #[test]
    fn a_bad_value_names_its_setting_and_what_it_takes() {
        for text in ["1.5M", "-1", "k", "64x", "64ib", "99999999999T", "1000"] {
            let error = read("AMRING_RING_BYTES", text).unwrap_err();
            assert!(error.starts_with("AMRING_RING_BYTES is") && error.contains("takes"), "{error}");
        }
    }

    #[test]
    fn a_switch_is_not_taken_for_a_trace_folder() {
        for (text, folder) in [("0", ""), ("Off", ""), ("false", ""), ("./0", "./0"), ("01", "01")] {
            assert_eq!(read("AMRING_TRACE", text).unwrap().0.trace, folder);
        }
        for text in ["1", "on", "TRUE"] {
            assert!(read("AMRING_TRACE", text).unwrap_err().contains("but takes a folder"), "{text}");
        }
    }

    #[test]
    fn a_typo_gets_a_suggestion() {
        let (settings, warnings) = read("AMRING_TRANSPROT", "shm").unwrap();
        assert_eq!(settings, Settings::default());
        assert!(warnings[0].ends_with("did you mean AMRING_TRANSPORT?"));
    }
}
