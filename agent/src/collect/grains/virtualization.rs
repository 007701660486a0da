//! The `virtual` grain.

use std::path::Path;
use std::process::Stdio;

use super::read;
use crate::collect::process;

/// What the host gives away about where it runs.
#[derive(Default)]
pub(super) struct Clues {
    /// The answer of `systemd-detect-virt`.
    detected: String,
    /// The makers of the machine and of its BIOS.
    vendors: String,
    product: String,
    xen: bool,
    qemu_cpu: bool,
    init_cgroups: String,
    init_is_lxc: bool,
}

impl Clues {
    pub fn read() -> Self {
        let dmi = |name| read(&format!("/sys/devices/virtual/dmi/id/{name}")).unwrap_or_default();
        let holds = |path, words| read(path).is_some_and(|text| text.contains(words));
        let detected = process::command("systemd-detect-virt").stdin(Stdio::null()).output();
        Self {
            detected: detected
                .map(|ran| String::from_utf8_lossy(&ran.stdout).trim().into())
                .unwrap_or_default(),
            vendors: dmi("sys_vendor") + &dmi("bios_vendor"),
            product: dmi("product_name"),
            xen: ["/proc/xen/capabilities", "/sys/bus/xen/drivers/xenconsole"]
                .iter()
                .any(|p| Path::new(p).exists()),
            qemu_cpu: holds("/proc/cpuinfo", "QEMU Virtual CPU"),
            init_cgroups: read("/proc/1/cgroup").unwrap_or_default(),
            init_is_lxc: holds("/proc/1/environ", "container=lxc"),
        }
    }

    /// Weighs the clues in Salt's order.
    pub fn verdict(&self) -> &str {
        let in_cgroup = |names: &[&str]| names.iter().any(|name| self.init_cgroups.contains(name));
        if self.init_is_lxc || in_cgroup(&[":/lxc/", ":/docker/", ":/docker-ce/", ":/system.slice/docker"]) {
            return "container";
        }
        let products = [
            ("VirtualBox", "VirtualBox"),
            ("RHEV Hypervisor", "kvm"),
            ("oVirt Node", "kvm"),
            ("Google", "gce"),
            ("BHYVE", "bhyve"),
        ];
        first_in(&self.product, &products)
            .or(self.qemu_cpu.then_some("kvm"))
            .or((self.xen || self.product.trim() == "HVM domU").then_some("xen"))
            .or_else(|| self.by_systemd())
            .or_else(|| self.by_vendor())
            .or(in_cgroup(&[":/kubepods/", ":/libpod_parent/"]).then_some("virtual"))
            .unwrap_or("physical")
    }

    fn by_systemd(&self) -> Option<&str> {
        match self.detected.as_str() {
            name @ ("qemu" | "kvm" | "oracle" | "xen" | "bochs" | "uml" | "systemd-nspawn") => Some(name),
            "lxc" | "lxc-libvirt" | "podman" | "docker" => Some("container"),
            "vmware" => Some("VMware"),
            "microsoft" => Some("VirtualPC"),
            "amazon" => Some("Nitro"),
            "openvz" => Some("openvzve"),
            _ => None,
        }
    }

    fn by_vendor(&self) -> Option<&str> {
        let vendors = [
            ("VMware", "VMware"),
            ("Parallels", "Parallels"),
            ("Amazon EC2", "Nitro"),
            ("QEMU", "kvm"),
            ("Bochs", "kvm"),
            ("oVirt", "kvm"),
            ("SeaBIOS", "kvm"),
        ];
        let hyper_v = self.vendors.contains("Microsoft") && self.product.contains("Virtual Machine");
        hyper_v.then_some("VirtualPC").or_else(|| first_in(&self.vendors, &vendors))
    }
}

fn first_in(text: &str, table: &[(&str, &'static str)]) -> Option<&'static str> {
    table.iter().find(|(sign, _)| text.contains(sign)).map(|(_, name)| *name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clues_are_weighed_in_order() {
        let clues = |detected: &str, vendors: &str, product: &str| Clues {
            detected: detected.into(),
            vendors: vendors.into(),
            product: product.into(),
            ..Clues::default()
        };
        assert_eq!(clues("none", "Dell Inc.", "PowerEdge R640").verdict(), "physical");
        assert_eq!(clues("oracle", "innotek GmbH", "VirtualBox").verdict(), "VirtualBox");
        assert_eq!(clues("docker", "QEMU", "").verdict(), "container");
        assert_eq!(clues("", "QEMU", "").verdict(), "kvm");
        assert_eq!(clues("", "Microsoft Corporation", "Surface Pro").verdict(), "physical");
        assert_eq!(
            Clues { init_cgroups: "1:cpu:/docker/1".into(), ..clues("kvm", "", "") }.verdict(),
            "container"
        );
    }
}
