//! The functions of `gasnet_tools.h` that need more than C99: time, the host and the environment.

use crate::boundary::{Array, Call, Text};
use amring::settings::Bytes;
use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

#[unsafe(no_mangle)]
pub extern "C" fn gasnett_ticks_now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gettimeofday_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// The least step of the clock and the mean cost of reading it, in microseconds.
static CLOCK: LazyLock<(f64, f64)> = LazyLock::new(|| {
    let ticks: Vec<u64> = (0..1000).map(|_| gasnett_ticks_now()).collect();
    let steps = || ticks.windows(2).map(|pair| pair[1] - pair[0]);
    let least = steps().filter(|&step| step > 0).min().unwrap_or(1);
    (least as f64 / 1e3, steps().sum::<u64>() as f64 / steps().len() as f64 / 1e3)
});

#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_granularityus() -> f64 {
    CLOCK.0
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_tick_overheadus() -> f64 {
    CLOCK.1
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_nsleep(nanoseconds: u64) -> c_int {
    std::thread::sleep(Duration::from_nanos(nanoseconds));
    0
}

fn system_value(name: c_int) -> u64 {
    // SAFETY: it only reads.
    unsafe { libc::sysconf(name) }.max(0) as u64
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_cpu_count() -> c_int {
    system_value(libc::_SC_NPROCESSORS_ONLN) as c_int
}

fn memory_bytes() -> u64 {
    system_value(libc::_SC_PHYS_PAGES) * system_value(libc::_SC_PAGESIZE)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getPhysMemSz(_: c_int) -> u64 {
    memory_bytes()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_gethostname() -> *const c_char {
    static NAME: LazyLock<CString> = LazyLock::new(|| {
        let name = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        CString::new(name.trim()).unwrap_or_default()
    });
    NAME.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_setenv(name: *const c_char, value: *const c_char) {
    // SAFETY: the caller gives two strings, and answers for other threads as it would with `setenv`.
    unsafe { libc::setenv(name, value, 1) };
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_unsetenv(name: *const c_char) {
    // SAFETY: as in `gasnett_setenv`.
    unsafe { libc::unsetenv(name) };
}

/// A decimal number or a fraction, and the bytes of the unit that follows it, if one does.
pub fn quantity(text: &str) -> Option<(f64, Option<f64>)> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[number.len()..] {
        "" => None,
        unit => Some(format!("1{unit}").parse::<Bytes>().ok()?.0 as f64),
    };
    let read = |text: &str| text.trim().parse::<f64>().ok();
    let number = match number.split_once('/') {
        Some((above, below)) => read(above)? / read(below)?,
        None => read(number)?,
    };
    number.is_finite().then_some((number, unit))
}

/// With a `unit_bytes` other than zero, it is a size whose unit is that unless it names one.
fn integer(text: &str, unit_bytes: u64) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let whole = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(|value| (value as i64).wrapping_mul(sign)),
        None => text.parse().ok(),
    };
    if let Some(whole) = whole {
        return whole.checked_mul(unit_bytes.max(1).try_into().ok()?);
    }
    let (number, unit) = quantity(text).filter(|_| unit_bytes != 0)?;
    Some((number * unit.unwrap_or(unit_bytes as f64)) as i64)
}

fn string(text: Text) -> String {
    text.get().unwrap_or_default().to_string_lossy().trim().into()
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_parse_int(text: Text, unit_bytes: u64) -> i64 {
    integer(&string(text), unit_bytes).unwrap_or(0)
}

/// A variable's value, unless it is unset or blank. One that `parse` refuses ends the job.
fn setting<T>(call: Call, name: Text, takes: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let name = string(name);
    let text = crate::process::variable(&name)?;
    parse(&text).or_else(|| call.fail(format_args!("{name} is {text:?}, but takes {takes}")))
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_int_withdefault(name: Text, default: i64, unit_bytes: u64) -> i64 {
    let call = Call::new(c"gasnett_getenv_int_withdefault");
    setting(call, name, "a whole number", |text| integer(text, unit_bytes)).unwrap_or(default)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_dbl_withdefault(name: Text, default: f64) -> f64 {
    let plain = |text: &str| quantity(text).and_then(|(number, unit)| unit.is_none().then_some(number));
    setting(Call::new(c"gasnett_getenv_dbl_withdefault"), name, "a number", plain).unwrap_or(default)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_getenv_yesno_withdefault(name: Text, default: c_int) -> c_int {
    let answer = |text: &str| match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" => Some(1),
        "0" | "n" | "no" => Some(0),
        _ => None,
    };
    setting(Call::new(c"gasnett_getenv_yesno_withdefault"), name, "yes or no", answer).unwrap_or(default)
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_format_number(value: i64, buffer: Array<u8>, len: usize, is_size: c_int) -> Array<u8> {
    let power = if is_size == 0 || value == 0 { 0 } else { (value.trailing_zeros() as usize / 10).min(4) };
    let unit = if is_size == 0 { "" } else { [" B", " KB", " MB", " GB", " TB"][power] };
    let text = format!("{}{unit}", value >> (10 * power));
    let bytes = text.bytes().take(len.saturating_sub(1)).chain([0]);
    buffer.slice_mut(len).iter_mut().zip(bytes).for_each(|(place, byte)| *place = byte);
    buffer
}

/// The end of the variadic functions that the headers define for fatal errors.
#[unsafe(no_mangle)]
extern "C" fn amring_fail(call: Call, message: Text) -> ! {
    call.fail(string(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_decimal_hexadecimal_or_sizes() {
        let cases =
            [("-12", 0, -12), ("0x1f", 0, 31), ("3", 1024, 3072), ("1.5MB", 1, 3 << 19), ("2 k", 1, 2048)];
        for (text, unit, value) in cases {
            assert_eq!(integer(text, unit), Some(value), "{text}");
        }
        assert_eq!([integer("2k", 0), integer("many", 1), integer("", 0)], [None; 3]);
    }
}
