//! What the machine, and the container that the process is in, allow.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The bytes that joins without a limit share: half of the machine's or container's memory, since the
/// host needs some too.
pub fn shared_budget() -> usize {
    static BUDGET: OnceLock<usize> = OnceLock::new();
    *BUDGET.get_or_init(|| {
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
        physical_memory().min(limit.unwrap_or(usize::MAX)) / 2
    })
}

/// The CPUs that the process may use. Reading its quota takes as long as a small join, so that is
/// done again only when the affinity has changed.
pub(crate) fn cpus() -> usize {
    static AFFINITY_AND_CPUS: AtomicU64 = AtomicU64::new(u64::MAX);
    let (affinity, known) = (affinity(), AFFINITY_AND_CPUS.load(Relaxed));
    if known >> 32 == affinity {
        return known as u32 as usize;
    }
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    AFFINITY_AND_CPUS.store(affinity << 32 | cpus as u64, Relaxed);
    cpus
}

/// How many CPUs the thread may run on, or 0 if that is not known.
fn affinity() -> u64 {
    #[cfg(target_os = "linux")]
    // SAFETY: a `cpu_set_t` is plain data, and the call writes at most its size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        libc::CPU_COUNT(&set) as u64
    }
    #[cfg(not(target_os = "linux"))]
    0
}

fn physical_memory() -> usize {
    if cfg!(miri) {
        return 1 << 34;
    }
    // SAFETY: `sysconf` takes no pointer and has no precondition.
    let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(usize::MAX);
    ask(libc::_SC_PHYS_PAGES).saturating_mul(ask(libc::_SC_PAGESIZE))
}

/// The lowest limit on the process's control group or one above it, in cgroup v2 or v1.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<usize> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(read).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", "5000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ];
        for (file, text) in files {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        assert_eq!(cgroup_limit("0::/pod/app\n", mount.path()), Some(5000));
        assert_eq!(cgroup_limit("3:cpu:/a\n2:memory:/docker/a\n", mount.path()), Some(7000));
        assert_eq!(cgroup_limit("0::/\n", mount.path()), None);
    }
}
