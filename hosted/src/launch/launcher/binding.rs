//! Choosing the processors that each rank may run on.

use crate::sys::error::{Doing, StartError};
use rustix::thread::{CpuSet, sched_getaffinity};
use std::path::Path;

/// What to bind each rank to. Only processors that the launcher itself may use count.
///
/// Consecutive ranks get consecutive cores or nodes. Where there are more ranks than those, neighbours share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bind {
    /// One core, with all its hardware threads.
    Core,
    /// The cores of one NUMA node.
    Numa,
    /// Whatever the launcher may use.
    None,
}

impl Bind {
    /// Each rank's processors, or nothing if ranks are not bound.
    pub(super) fn sets(self, ranks: usize) -> Result<Vec<CpuSet>, StartError> {
        if self == Self::None {
            return Ok(Vec::new());
        }
        let allowed = sched_getaffinity(None).doing("find the launcher's processors")?;
        let allowed = (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
        let groups = self.groups(allowed, Path::new("/sys/devices/system/cpu"))?;
        let set = |rank: usize| {
            let mut set = CpuSet::new();
            groups[rank * groups.len().min(ranks) / ranks].iter().for_each(|&processor| set.set(processor));
            set
        };
        Ok((0..ranks).map(set).collect())
    }

    /// Divides processors by the core or node that `sysfs` gives for each.
    fn groups(
        self,
        processors: impl Iterator<Item = usize>,
        sysfs: &Path,
    ) -> Result<Vec<Vec<usize>>, StartError> {
        let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
        for processor in processors {
            let folder = sysfs.join(format!("cpu{processor}"));
            let group = if self == Self::Core {
                std::fs::read_to_string(folder.join("topology/thread_siblings_list"))
            } else {
                // A kernel without NUMA has no such link, and so one group.
                folder.read_dir().map(|entries| {
                    let mut names = entries.flatten().flat_map(|entry| entry.file_name().into_string());
                    names.find(|name| name.starts_with("node")).unwrap_or_default()
                })
            };
            let group = group.doing(format_args!("read {}, to bind ranks", folder.display()))?;
            match groups.iter_mut().find(|(name, _)| *name == group) {
                Some((_, members)) => members.push(processor),
                None => groups.push((group, vec![processor])),
            }
        }
        Ok(groups.into_iter().map(|(_, members)| members).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two nodes of two cores, whose second hardware threads are numbered from 4.
    #[test]
    fn hardware_threads_stay_with_their_core_and_cores_with_their_node() {
        let sysfs = std::env::temp_dir().join(format!("amring-processors-{}", std::process::id()));
        for processor in 0..8 {
            let (folder, core) = (sysfs.join(format!("cpu{processor}")), processor % 4);
            for part in ["topology".into(), format!("node{}", core / 2)] {
                std::fs::create_dir_all(folder.join(part)).unwrap();
            }
            std::fs::write(folder.join("topology/thread_siblings_list"), format!("{core},{}\n", core + 4))
                .unwrap();
        }
        let [cores, nodes] = [Bind::Core, Bind::Numa].map(|bind| bind.groups(1..8, &sysfs).unwrap());
        std::fs::remove_dir_all(sysfs).unwrap();
        assert_eq!(cores, [&[1, 5][..], &[2, 6], &[3, 7], &[4]]);
        assert_eq!(nodes, [&[1, 4, 5][..], &[2, 3, 6, 7]]);
    }
}
