//! `disk.usage`, which is what `df -P` shows, and `status.loadavg`.

use std::os::unix::fs::MetadataExt;

use nix::sys::statvfs::statvfs;
use serde_json::{Map, Value, json};

use super::{Args, Call, Error};

/// File systems that `df` leaves out unseen. Looking at an `autofs` would mount it.
const PSEUDO: [&str; 9] =
    ["autofs", "debugfs", "devpts", "fuse.portal", "fusectl", "mqueue", "proc", "rpc_pipefs", "sysfs"];

#[derive(Debug, PartialEq)]
struct Mount {
    source: String,
    /// The folder of the file system that is mounted: `/`, unless this is a bind mount.
    root: String,
    point: String,
}

pub(super) fn disks(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &["args"])?.finish()?;
    let table = std::fs::read("/proc/self/mountinfo").map_err(|error| Error::cannot("list mounts", error))?;
    let mounts = String::from_utf8_lossy(&table).lines().filter_map(parse).collect::<Vec<_>>();
    let on_device = |mount: Mount| Some((std::fs::metadata(&mount.point).ok()?.dev(), mount));
    let mut usage = Map::new();
    for mount in one_for_each_device(mounts.into_iter().filter_map(on_device)) {
        let Some(stats) = statvfs(mount.point.as_str()).ok().filter(|stats| stats.blocks() > 0) else {
            continue;
        };
        let bytes = |blocks| u128::from(blocks) * u128::from(stats.fragment_size());
        let [total, free, available] =
            [stats.blocks(), stats.blocks_free(), stats.blocks_available()].map(bytes);
        usage.insert(mount.point, row(&mount.source, total, total.saturating_sub(free), available));
    }
    Ok(usage.into())
}

fn parse(line: &str) -> Option<Mount> {
    let (place, file_system) = line.split_once(" - ")?;
    let (mut place, mut file_system) = (place.split(' ').skip(3), file_system.split(' '));
    file_system.next().filter(|kind| !PSEUDO.contains(kind))?;
    let (root, point) = (unescape(place.next()?), unescape(place.next()?));
    Some(Mount { source: unescape(file_system.next()?), root, point })
}

fn unescape(field: &str) -> String {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// Of several mounts of one device, picks the one that `df` shows.
fn one_for_each_device(mounts: impl Iterator<Item = (u64, Mount)>) -> Vec<Mount> {
    let mut chosen: Vec<(u64, Mount)> = Vec::new();
    for (device, new) in mounts {
        let other_export = |old: &Mount| old.source != new.source && old.source.contains(':');
        let Some((_, old)) = chosen.iter_mut().find(|(seen, old)| *seen == device && !other_export(old))
        else {
            chosen.push((device, new));
            continue;
        };
        let real_device = new.source.contains('/') && !old.source.contains('/');
        let nearer_the_top = new.point.len() < old.point.len() && new.root.len() <= old.root.len();
        let mounted_over = new.point == old.point && new.source != old.source;
        if real_device || nearer_the_top || mounted_over {
            *old = new;
        }
    }
    chosen.into_iter().map(|(_, mount)| mount).collect()
}

fn row(source: &str, total: u128, used: u128, available: u128) -> Value {
    let kibibytes = |bytes: u128| bytes.div_ceil(1024).to_string();
    let capacity = match used + available {
        0 => "-".to_owned(),
        usable => format!("{}%", (used * 100).div_ceil(usable)),
    };
    json!({
        "filesystem": source,
        "1K-blocks": kibibytes(total),
        "used": kibibytes(used),
        "available": kibibytes(available),
        "capacity": capacity,
    })
}

pub(super) fn loadavg(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &[])?;
    let load = sysinfo::System::load_average();
    Ok(json!({"1-min": load.one, "5-min": load.five, "15-min": load.fifteen}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_is_shown_once_and_pseudo_file_systems_not_at_all() {
        let table = [
            (1, "20 1 8:1 /srv /mnt/bind rw shared:1 - ext4 /dev/sda1 rw"),
            (1, "21 1 8:1 / / rw - ext4 /dev/sda1 rw"),
            (1, "22 1 8:1 /var /v rw - ext4 /dev/sda1 rw"),
            (2, "23 1 0:5 / /proc rw - proc proc rw"),
            (3, "24 1 0:9 / /mnt/my\\040disk rw - nfs4 nas:/a rw"),
            (3, "25 1 0:9 / /mnt/b rw - nfs4 nas:/b rw"),
        ];
        let mounts = table.into_iter().filter_map(|(device, line)| Some((device, parse(line)?)));
        let points: Vec<_> = one_for_each_device(mounts).into_iter().map(|mount| mount.point).collect();
        assert_eq!(points, ["/", "/mnt/my disk", "/mnt/b"]);
    }

    #[test]
    fn capacity_leaves_out_reserved_blocks_and_rounds_up() {
        assert_eq!(row("/dev/sda1", 1000, 301, 600)["capacity"], "34%");
    }
}
