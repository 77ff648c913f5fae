//! What this process's resource limits and its control group allow.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::Path;

/// Address space that each peer on the host takes beside its segment: the mapping of its queues.
const PEER_BYTES: u64 = 8 << 20;

/// Raises the soft limits on descriptors and on locked memory to the hard ones. Their usual values suit a login
/// shell, and a rank with a few hundred peers exceeds them.
pub(crate) fn raise_soft_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
}

/// The memory that this host's ranks have between them: the host's own, or their control group's limit.
pub fn memory_bytes() -> u64 {
    let host = rustix::system::sysinfo();
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let limit = cgroup_limit(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup"));
    limit.unwrap_or(u64::MAX).min(host.totalram as u64 * u64::from(host.mem_unit))
}

/// The lowest limit on the process's group and on those above it, in either version of the hierarchy.
fn cgroup_limit(memberships: &str, root: &Path) -> Option<u64> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                (controllers, "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // A container may see only the top folder, which is then its own group.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = std::fs::read_to_string(root.join(mount).join(group).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

/// The longest segment that `ulimit` lets this process attach, and still leaves a quarter of the room for the
/// program. `mapped` is how many segments of that length it would map over shared memory, its own included. With
/// none, its segment is private memory.
pub fn segment_bytes_max(mapped: usize) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let room = |resource, field: &str| {
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")?.trim().parse().ok());
        getrlimit(resource)
            .current
            .map_or(u64::MAX, |limit| limit.saturating_sub(1024 * kibibytes.unwrap_or(0)) / 4 * 3)
    };
    let address_space = room(Resource::As, "VmSize:");
    if mapped == 0 {
        return address_space.min(room(Resource::Data, "VmData:"));
    }
    let file = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    file.min((address_space / mapped as u64).saturating_sub(PEER_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_counts_in_either_version() {
        let root = std::env::temp_dir().join(format!("amring-cgroups-{}", std::process::id()));
        for (file, text) in [
            ("job/memory.max", "2000\n"),
            ("job/step/memory.max", "3000\n"),
            ("job/step/task/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/job/memory.limit_in_bytes", "500\n"),
        ] {
            std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            std::fs::write(root.join(file), text).unwrap();
        }
        let limits = ["0::/job/step/task\n", "5:cpu:/other\n4:memory:/job/step\n0::/\n", "0::/free\n"]
            .map(|memberships| cgroup_limit(memberships, &root));
        std::fs::remove_dir_all(root).unwrap();
        assert_eq!(limits, [Some(2000), Some(500), None]);
    }
}
