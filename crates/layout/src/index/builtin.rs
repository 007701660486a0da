//! The built-in grains of Salt that the index leaves out, because they are bulky, differ on every host,
//! or are seldom targeted. Every other grain is indexed.
//!
//! The list is frozen with the format: a reader trusts the index for any name that is not on it.

use std::collections::HashSet;
use std::sync::LazyLock;

/// The built-in grains that are indexed.
pub const INDEXED: [&str; 10] = [
    "cpuarch",
    "kernel",
    "os",
    "os_family",
    "osarch",
    "oscodename",
    "osfinger",
    "osmajorrelease",
    "osrelease",
    "virtual",
];

const UNINDEXED: &str = "
    SSDs append_domain biosreleasedate biosvendor biosversion boardname ca_truststore cpu_flags cpu_model
    cwd disks dns domain efi efi-secure-boot fc_wwn fibre_channel_host fqdn fqdn_ip4 fqdn_ip6 fqdns gid gpus
    groupname host hwaddr_interfaces id init ip4_gw ip4_interfaces ip6_gw ip6_interfaces ip_gw ip_interfaces
    ipv4 ipv6 iscsi_iqn kernelparams kernelrelease kernelversion locale_info localhost lsb_distrib_codename
    lsb_distrib_description lsb_distrib_id lsb_distrib_release lvm machine_id manufacturer master mdadm
    mem_total nodename num_cpus num_gpus nvme_nqn osbuild osfullname osrelease_info package path pid
    productname ps pythonexecutable pythonpath pythonversion salt_resources saltpath saltversion
    saltversioninfo selinux serialnumber server_id shell ssds swap_total systemd systempath transactional
    uid username uuid virtual_hv_features virtual_hv_features_list virtual_hv_version
    virtual_hv_version_info virtual_subtype zfs_feature_flags zfs_support zmqversion zpool
";

pub fn is_unindexed(grain: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> = LazyLock::new(|| UNINDEXED.split_whitespace().collect());
    NAMES.contains(grain)
}
