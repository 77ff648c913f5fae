//! Telling what a launcher set up for this process from what it merely inherited.
//!
//! A wrapper script passes the launcher's variables on to the real rank, and a rank passes them on to any tool that
//! it runs. The two look alike, so a process that joins a job *claims* what it has used, in one more variable. Its
//! children then leave those things alone.

use crate::sys::set_variable;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::{LazyLock, Mutex, PoisonError};

/// A list of digests, with spaces between them.
const CLAIMS: &str = "_AMRING_CLAIMED";

static INHERITED: LazyLock<String> = LazyLock::new(|| std::env::var(CLAIMS).unwrap_or_default());

fn digest(thing: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    thing.hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

/// Keeps the processes that this one starts from using `thing`.
pub(crate) fn claim(thing: impl Hash) {
    static ALL: LazyLock<Mutex<String>> = LazyLock::new(|| Mutex::new(INHERITED.clone()));
    let (mut all, digest) = (ALL.lock().unwrap_or_else(PoisonError::into_inner), digest(thing));
    if !all.contains(&digest) {
        *all = format!("{all} {digest}");
        set_variable(CLAIMS, &all);
    }
}

/// Whether an ancestor of this process has claimed `thing`.
pub(crate) fn is_claimed(thing: impl Hash) -> bool {
    INHERITED.contains(&digest(thing))
}

/// The folders in `/proc` of this process's parent, of that one's parent, and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = String> {
    let parent = |folder: &String| {
        let status = std::fs::read(format!("{folder}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(format!("/proc/{}", status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim()))
    };
    std::iter::successors(Some("/proc/self".to_owned()), parent).skip(1)
}

/// Through how many ancestors the variables in `names` have come down unchanged. The launcher that set them is
/// the next.
pub(crate) fn generations(names: &[&str]) -> usize {
    let has_the_same = |folder: &String| {
        let theirs = std::fs::read(format!("{folder}/environ")).unwrap_or_default();
        names.iter().all(|name| {
            let mut entries = theirs.split(|&byte| byte == 0);
            let value = entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
            value == std::env::var_os(name).as_deref().map(OsStrExt::as_bytes)
        })
    };
    ancestors().take_while(has_the_same).count()
}
