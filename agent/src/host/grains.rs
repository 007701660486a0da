//! Which source gives each grain, and which grains are public. No I/O.
//!
//! As in Salt, a higher source replaces a top-level grain whole.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_target::{Glob, Grains};
use serde_json::Value;

use super::merge::{Source, Sources};
use crate::collect::{Screened, Secrets};

/// Salt's built-in grains on Linux, less `kernelparams` and `salt_resources`, which may hold anything.
///
/// This follows Salt, while the index's list of built-in grains is frozen with the format.
const BUILT_IN: &str = "
    append_domain biosreleasedate biosvendor biosversion boardname ca_truststore cpu_flags cpu_model cpuarch
    disks dns domain efi efi-secure-boot fc_wwn fibre_channel_host fqdn fqdn_ip4 fqdn_ip6 fqdns gid gpus
    groupname host hwaddr_interfaces id init ip4_gw ip4_interfaces ip6_gw ip6_interfaces ip_gw ip_interfaces
    ipv4 ipv6 iscsi_iqn kernel kernelrelease kernelversion locale_info localhost lsb_distrib_codename
    lsb_distrib_description lsb_distrib_id lsb_distrib_release lvm machine_id manufacturer master mdadm
    mem_total nodename num_cpus num_gpus nvme_nqn os os_family osarch osbuild oscodename osfinger osfullname
    osmajorrelease osrelease osrelease_info package pending_reboot productname ps pythonexecutable
    pythonversion saltpath saltversion saltversioninfo selinux serialnumber server_id shell ssds swap_total
    systemd systemfirmware systemfirmwaredate transactional uid username uuid virtual virtual_hv_features
    virtual_hv_features_list virtual_hv_version virtual_hv_version_info virtual_subtype zfs_feature_flags
    zfs_support zmqversion zpool
";
/// Public when they hold a scalar or a list of scalars.
const FOR_TARGETING: &str = "role roles env environment stage tier cluster service services app group groups \
    team tags dc datacenter region zone site location rack";
/// They describe the process that loaded them, and would change with every `salt-call`.
const PER_PROCESS: [&str; 5] = ["pid", "cwd", "path", "systempath", "pythonpath"];

#[derive(Clone, Default, PartialEq)]
pub struct MergedGrains {
    /// Sorted at every depth.
    pub public: Grains,
    /// With the private ones, for a function of `agent.yaml` that asks for a grain by name.
    pub unsecret: Grains,
    pub sources: BTreeMap<String, Source>,
    /// The `a:b` paths that stay out of Consul.
    pub withheld: Vec<String>,
    /// Those of them that are not secret, but only not listed.
    pub private: Vec<String>,
}

/// One top-level grain. A source that was screened before it was saved says which secrets it lacks.
struct Grain<'a> {
    value: Option<Value>,
    secrets: &'a [String],
    source: Source,
}

pub fn drop_per_process(grains: &mut Grains) {
    grains.retain(|name, _| !PER_PROCESS.contains(&name.as_str()));
}

pub fn merge(from: &Sources, public_grains: &[String], secrets: &Secrets) -> MergedGrains {
    let listed = Listed::new(public_grains);
    let (mut merged, mut withheld) = (MergedGrains::default(), BTreeSet::new());
    for (name, Grain { value, secrets: lacking, source }) in stack(from) {
        withheld.extend(lacking.iter().cloned());
        // A saved source is screened again, since the list of secrets may have grown.
        let mut screened =
            secrets.screen_grains(value.map(|value| (name.clone(), value)).into_iter().collect());
        withheld.extend(screened.withheld.into_values().flatten());
        let Some(mut value) = screened.grains.remove(&name) else { continue };
        value.sort_all_objects();
        merged.unsecret.insert(name.clone(), value.clone());
        let is_from_salt = matches!(source, Source::Salt | Source::MinionReport);
        let is_public = !is_from_salt || is_public_by_default(&name, &value);
        if is_public || listed.keep(&name, &mut value, &mut merged.private) {
            merged.sources.insert(name.clone(), source);
            merged.public.insert(name, value);
        }
    }
    withheld.extend(merged.private.iter().cloned());
    merged.withheld = withheld.into_iter().collect();
    merged
}

/// Lowest first: the agent's own grains, Salt's answer, the minion's report, and what the agent is given.
fn stack<'a>(from: &Sources<'a>) -> BTreeMap<String, Grain<'a>> {
    let Sources { config, native, saved, .. } = *from;
    let whole_answer = saved.answer.as_ref().filter(|answer| !answer.is_partial);
    let mut stack = BTreeMap::new();
    // Once Salt has spoken, a grain that it lacks is one that the minion's config leaves out.
    if whole_answer.is_none() {
        stack.extend(plain(&native.system, Source::Native).chain(plain(&native.network, Source::Native)));
    }
    if let Some(answer) = &saved.answer {
        stack.extend(screened(&answer.grains, Source::Salt).map(|(name, mut grain)| {
            let now = native.network.get(&name).or(native.system.get(&name));
            if let (Some(value), Some(then), Some(now)) =
                (&mut grain.value, answer.native_then.get(&name), now)
            {
                follow(value, then, now);
            }
            (name, grain)
        }));
    }
    let reported = screened(&saved.reported.grains, Source::MinionReport);
    stack.extend(reported.filter(|(name, _)| is_current(from, name)));
    stack.extend(saved.grains_file.iter().flat_map(|(_, grains)| screened(grains, Source::GrainsFile)));
    stack.extend(plain(&config.grains, Source::AgentConfig).chain(plain(&config.flag_grains, Source::Flag)));
    stack.insert(
        "id".into(),
        Grain { value: Some(from.id.as_str().into()), secrets: &[], source: Source::Native },
    );
    stack
}

fn plain(grains: &Grains, source: Source) -> impl Iterator<Item = (String, Grain<'_>)> {
    grains
        .iter()
        .map(move |(name, value)| (name.clone(), Grain { value: Some(value.clone()), secrets: &[], source }))
}

fn screened(layer: &Screened, source: Source) -> impl Iterator<Item = (String, Grain<'_>)> {
    layer.names().map(move |name| {
        let secrets = layer.withheld.get(name).map_or(&[][..], Vec::as_slice);
        (name.clone(), Grain { value: layer.grains.get(name).cloned(), secrets, source })
    })
}

/// Whether a reported grain still describes the host. A minion reports the addresses that it had at its start.
fn is_current(Sources { native, saved, .. }: &Sources, name: &str) -> bool {
    let origin = &saved.reported.grains_origin;
    let machine_has_changed = native.system.get(name).is_some_and(|now| {
        origin.is_before_boot(&native.boot)
            || saved.reported.native_then.get(name).is_some_and(|then| then != now)
    });
    !(native.network.contains_key(name)
        || machine_has_changed
        || origin.predates(saved.edits.grains.as_ref()))
}

/// Makes in Salt's `value` the change that the agent's own has gone through, and keeps what a module added.
fn follow(value: &mut Value, then: &Value, now: &Value) {
    match (value, then, now) {
        _ if then == now => {}
        (value, ..) if value == then => value.clone_from(now),
        (Value::Array(items), Value::Array(then), Value::Array(now)) => {
            let own = now.iter().filter(|item| items.contains(item) || !then.contains(item));
            let added = items.iter().filter(|item| !then.contains(item) && !now.contains(item));
            *items = own.chain(added).cloned().collect();
        }
        (Value::Object(entries), Value::Object(then), Value::Object(now)) => {
            entries.retain(|name, _| now.contains_key(name) || !then.contains_key(name));
            for (name, now) in now {
                match (entries.get_mut(name), then.get(name)) {
                    (Some(value), Some(then)) => follow(value, then, now),
                    (None, None) => _ = entries.insert(name.clone(), now.clone()),
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

fn is_public_by_default(name: &str, value: &Value) -> bool {
    let is_in = |names: &str| names.split_whitespace().any(|listed| listed == name);
    let is_scalar = |value: &Value| !(value.is_object() || value.is_array());
    let is_flat = value.as_array().map_or_else(|| is_scalar(value), |items| items.iter().all(is_scalar));
    is_in(BUILT_IN) || (is_flat && is_in(FOR_TARGETING))
}

/// `public_grains`: globs of `a:b` paths, in any case.
struct Listed {
    globs: Vec<Glob>,
    has_paths: bool,
}

impl Listed {
    fn new(globs: &[String]) -> Self {
        Self {
            globs: globs.iter().map(|glob| Glob::new(&glob.to_lowercase())).collect(),
            has_paths: globs.iter().any(|glob| glob.contains(':')),
        }
    }

    fn has(&self, path: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(&path.to_lowercase()))
    }

    /// Leaves of the value at `path` what is listed, and says whether anything is. The rest goes in `private`.
    fn keep(&self, path: &str, value: &mut Value, private: &mut Vec<String>) -> bool {
        if self.has(path) {
            return true;
        }
        if let Some(entries) = value.as_object_mut().filter(|_| self.has_paths) {
            let mut below = Vec::new();
            entries.retain(|name, value| self.keep(&format!("{path}:{name}"), value, &mut below));
            if !entries.is_empty() {
                private.append(&mut below);
                return true;
            }
        }
        private.push(path.to_owned());
        false
    }
}
