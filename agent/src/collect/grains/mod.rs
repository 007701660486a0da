//! The grains that the agent collects itself, under Salt's names and with Salt's values.

mod os;
mod os_names;
mod virtualization;

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Map, Value, json};
use sysinfo::{CpuRefreshKind, System};

use super::interfaces::Interface;
use super::{Error, IgnoredInterfaces, Names};

/// The grains that seldom change. This blocks, since it may run `systemd-detect-virt`.
pub fn system(names: &Names) -> Map<String, Value> {
    let mut grains = os::grains(&os::Sources::read());
    let mut set = |name: &str, value: Value| grains.insert(name.to_owned(), value);

    let fqdn = names.canonical.as_str();
    let (host, domain) = fqdn.split_once('.').unwrap_or((fqdn, ""));
    set("host", host.into());
    set("domain", domain.into());
    set("fqdn", fqdn.into());
    set("localhost", names.short.as_str().into());

    if let Ok(uname) = nix::sys::utsname::uname() {
        set("kernel", uname.sysname().to_string_lossy().into());
        set("nodename", uname.nodename().to_string_lossy().into());
        set("kernelrelease", uname.release().to_string_lossy().into());
        set("kernelversion", uname.version().to_string_lossy().into());
    }

    set("cpuarch", System::cpu_arch().into());
    let mut system = System::new();
    system.refresh_memory();
    system.refresh_cpu_list(CpuRefreshKind::nothing());
    set("num_cpus", system.cpus().len().into());
    set("mem_total", (system.total_memory() >> 20).into());
    set("swap_total", (system.total_swap() >> 20).into());

    set("virtual", virtualization::Clues::read().verdict().into());
    if let Some(id) = machine_id() {
        set("machine_id", id.into());
    }
    grains
}

/// The grains that follow the interfaces. This costs two questions to the kernel, so it can be polled.
pub fn network(ignored: &IgnoredInterfaces) -> Result<Map<String, Value>, Error> {
    let interfaces = ignored.others()?;
    let all: BTreeSet<_> = interfaces.iter().flat_map(Interface::ips).collect();
    let (ipv4, ipv6): (Vec<_>, Vec<_>) = all.into_iter().partition(IpAddr::is_ipv4);
    let by_interface = |keep: fn(&IpAddr) -> bool| -> Value {
        let ips = |interface: &Interface| json!(interface.ips().into_iter().filter(keep).collect::<Vec<_>>());
        interfaces.iter().map(|interface| (&interface.name, ips(interface))).collect()
    };
    let hardware = interfaces.iter().filter_map(|each| Some((&each.name, each.hardware.as_deref()?)));
    let grains = [
        ("ipv4", json!(ipv4)),
        ("ipv6", json!(ipv6)),
        ("ip_interfaces", by_interface(|_| true)),
        ("ip4_interfaces", by_interface(IpAddr::is_ipv4)),
        ("ip6_interfaces", by_interface(IpAddr::is_ipv6)),
        ("hwaddr_interfaces", hardware.collect()),
    ];
    Ok(grains.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// The `machine_id` grain.
pub fn machine_id() -> Option<String> {
    read("/etc/machine-id").or_else(|| read("/var/lib/dbus/machine-id")).map(|id| id.trim().to_owned())
}

fn read(path: &str) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}
