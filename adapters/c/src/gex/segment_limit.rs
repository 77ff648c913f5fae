//! `GASNET_MAX_SEGSIZE`: a size or a fraction of the memory of the host or its control group, for each process or for
//! each host.

use crate::process::variable;
use crate::tools::quantity;
use amring::limits;

/// As `GASNET_PAGESIZE`.
pub const PAGE_BYTES: usize = 4096;
const DEFAULT: &str = "0.85/H";

/// The setting, or less if that is all that `ulimit` allows. `mapped` is as for [`limits::segment_bytes_max`].
pub fn from_environment(host_ranks: usize, mapped: usize) -> Result<usize, String> {
    let text = variable("GASNET_MAX_SEGSIZE").unwrap_or_else(|| DEFAULT.into());
    let Some(wanted) = parse(&text, limits::memory_bytes() as f64, host_ranks) else {
        return Err(format!(
            "GASNET_MAX_SEGSIZE is {text:?}, but takes at least a page, written like 512MB, 2GB/P or 0.5/H"
        ));
    };
    let bytes = limits::segment_bytes_max(mapped).min(wanted as u64) as usize;
    Ok(bytes - bytes % PAGE_BYTES)
}

fn parse(text: &str, memory_bytes: f64, host_ranks: usize) -> Option<usize> {
    let text = text.to_ascii_uppercase().replace(' ', "");
    let (amount, sharers) = match text.strip_suffix("/H") {
        Some(amount) => (amount, host_ranks),
        None => (text.strip_suffix("/P").unwrap_or(&text), 1),
    };
    let (number, unit) = quantity(amount)?;
    let unit_bytes = unit.unwrap_or(if number <= 1.0 { memory_bytes } else { 1.0 });
    let bytes = Some(number * unit_bytes / sharers as f64).filter(|bytes| bytes.is_finite())? as usize;
    Some(bytes - bytes % PAGE_BYTES).filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_fractions_are_for_a_process_unless_they_say_host() {
        let read = |text| parse(text, (8u64 << 30) as f64, 4).map(|bytes| bytes >> 20);
        for (text, mebibytes) in [
            ("512MB", 512),
            ("1.5 gb/p", 1536),
            ("2G/H", 512),
            ("0.5/H", 1024),
            ("1/4", 2048),
            ("2097152", 2),
        ] {
            assert_eq!(read(text), Some(mebibytes), "{text}");
        }
        for text in ["lots", "0", "-1GB", "4000", "1/0", "2GB/X", "12XB"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
