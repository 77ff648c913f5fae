//! The name of one run.

use std::fmt;
use std::str::FromStr;

/// Decides every interleaving and fault of a run.
///
/// It is written as a number, such as `17`. A reduced one also lists which of that number's faults are
/// kept: `17:0,3`, or `17:none`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed {
    number: u64,
    /// A bit for each fault that is kept.
    kept: u8,
}

impl Seed {
    /// The most faults that a seed draws.
    pub(crate) const INCIDENTS_MAX: u32 = u8::BITS;

    /// The number, without the list of faults.
    pub fn number(self) -> u64 {
        self.number
    }

    /// The value of `AMRING_SEED`, if it has one.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let text = std::env::var_os("AMRING_SEED").unwrap_or_default().to_string_lossy().into_owned();
        let parse =
            || text.parse().map_err(|expected| format!("AMRING_SEED is {text:?}, but takes {expected}"));
        (!text.trim().is_empty()).then(parse).transpose()
    }

    pub(crate) fn keeps(self, index: u32) -> bool {
        self.kept & (1 << index) != 0
    }

    /// Without fault `index` of the `drawn` that the number has.
    pub(crate) fn without(self, index: u32, drawn: u32) -> Self {
        Self { kept: self.kept & !(1 << index) & ((1u32 << drawn) - 1) as u8, ..self }
    }
}

impl From<u64> for Seed {
    fn from(number: u64) -> Self {
        Self { number, kept: u8::MAX }
    }
}

impl FromStr for Seed {
    /// What was expected.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let add = |kept: u8, index: &str| Some(kept | 1u8.checked_shl(index.parse().ok()?)?);
        let (number, kept) = match text.trim().split_once(':') {
            None => (text.trim(), Some(u8::MAX)),
            Some((number, "none")) => (number, Some(0)),
            Some((number, list)) => (number, list.split(',').try_fold(0, add)),
        };
        let seed = number.parse().ok().zip(kept).map(|(number, kept)| Self { number, kept });
        seed.ok_or("a seed, such as 17, 17:0,3 or 17:none")
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kept = (0..Self::INCIDENTS_MAX).filter(|&index| self.keeps(index)).map(|index| index.to_string());
        match self.kept {
            u8::MAX => write!(f, "{}", self.number),
            0 => write!(f, "{}:none", self.number),
            _ => write!(f, "{}:{}", self.number, kept.collect::<Vec<_>>().join(",")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_reads_back_as_it_is_written() {
        for seed in (0..=u8::MAX).map(|kept| Seed { number: u64::MAX, kept }) {
            assert_eq!(seed.to_string().parse(), Ok(seed));
        }
        assert_eq!(Seed::from(17).without(1, 4).without(2, 4).to_string(), "17:0,3");
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "-1", "0x11", "17:", "17:8", "17:0,", ":1", "18446744073709551616"] {
            assert!(text.parse::<Seed>().is_err(), "{text}");
        }
    }
}
