//! The memory that the host leaves this process, and what the process takes.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// What is assumed of a system that does not say.
const UNKNOWN: u64 = 4 << 30;

/// The most that the program's code and libraries take once they are paged in. Linux maps a file that was just copied, as
/// by an installer, in large pieces, and a command that reads one format and writes another then holds over 23 MiB.
const CODE_MEMORY: u64 = 24 << 20;
/// Measured memory is rounded to this, so that a cap which one run names is enough for the next.
const MEMORY_STEP: u64 = 8 << 20;

/// The files of a cgroup that hold its limits and its use, and the line of `memory.stat` for the page cache within that.
struct Controller {
    limits: &'static [&'static str],
    used: &'static str,
    cache: [&'static str; 2],
}

const V2: Controller = Controller {
    limits: &["memory.max", "memory.high"],
    used: "memory.current",
    cache: ["active_file ", "inactive_file "],
};
const V1: Controller = Controller {
    limits: &["memory.limit_in_bytes"],
    used: "memory.usage_in_bytes",
    cache: ["total_active_file ", "total_inactive_file "],
};

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

/// The first number after `label`, on the line that starts with it.
fn number(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}

/// The memory of the process so far, with room for the code that it has yet to page in.
pub(crate) fn own_memory() -> u64 {
    let heap = number(&read("/proc/self/status"), "RssAnon:").unwrap_or(0) << 10;
    // An interpreter that runs the command has about as much again in code of its own.
    (2 * heap).next_multiple_of(MEMORY_STEP).saturating_sub(MEMORY_STEP) * 2 + CODE_MEMORY
}

/// Memory that is free or reclaimable, within what this process's cgroups and its `ulimit -v` have left.
pub(crate) fn available_memory() -> u64 {
    let host = number(&read("/proc/meminfo"), "MemAvailable:").map_or(UNKNOWN, |kib| kib << 10);
    let mapped = || number(&read("/proc/self/status"), "VmSize:").unwrap_or(0) << 10;
    let address_space = getrlimit(Resource::As).current.map(|limit| limit.saturating_sub(mapped()));
    let group = left_in_cgroups(Path::new("/sys/fs/cgroup"), &read("/proc/self/cgroup"));
    [address_space, group].into_iter().flatten().fold(host, u64::min)
}

/// The least that is left in any of the groups that `membership` names, or in their ancestors, in cgroup v1 or v2.
///
/// `sysinfo` reads only the group at the root of the mount, which misses the limit of a Slurm job or a systemd unit.
fn left_in_cgroups(mount: &Path, membership: &str) -> Option<u64> {
    let left = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, files) = match controllers {
            "" => (mount.to_owned(), V2),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), V1),
            _ => return None,
        };
        let left_in = |group: &Path| {
            let text = |file: &str| read(root.join(group).join(file));
            let limit = files.limits.iter().filter_map(|file| number(&text(file), "")).min()?;
            let statistics = text("memory.stat");
            let cache = files.cache.iter().filter_map(|label| number(&statistics, label)).sum();
            Some(limit.saturating_sub(number(&text(files.used), "").unwrap_or(0).saturating_sub(cache)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(left_in).min()
    });
    left.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_has_left_what_its_fullest_ancestor_has() -> std::io::Result<()> {
        let mount = tempfile::tempdir()?;
        for (file, text) in [
            ("a/b/memory.max", "max"),
            ("a/memory.max", "700\n"),
            ("a/memory.current", "500\n"),
            ("a/memory.stat", "anon 200\nfile 310\ninactive_file 180\nactive_file 120\n"),
            ("a/c/memory.max", "max"),
            ("a/c/memory.high", "300"),
            ("memory/memory.limit_in_bytes", "900"),
            ("memory/memory.usage_in_bytes", "100"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap())?;
            std::fs::write(path, text)?;
        }
        assert_eq!(left_in_cgroups(mount.path(), "0::/a/b\n"), Some(500));
        assert_eq!(left_in_cgroups(mount.path(), "0::/a/c\n"), Some(300));
        assert_eq!(left_in_cgroups(mount.path(), "4:memory:/hidden/by/the/container\n1:cpu:/a\n"), Some(800));
        assert_eq!(left_in_cgroups(mount.path(), "0::/other\n"), None);
        Ok(())
    }
}
