//! Opens a `state.json` of format 1, which versions 0.1 and 0.2 wrote. The first had only its first four fields.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use consul_mine_cli::unix_time;
use consul_mine_layout::{DEFAULT_FUNCTIONS, FunctionName, HostId};
use consul_mine_target::Grains;
use serde::Deserialize;
use serde_json::Value;

use super::file::Stored;
use super::saved::{Drain, Edits, Given, Origin, Payload, Reported, Saved, Upgrade};
use crate::collect::{Names, Screened, SecretRules};
use crate::config::{Definition, Digest};
use crate::salt::{Answer, MineOptions};

/// For how long `status` names what the host no longer publishes.
const NOTICE_SECONDS: u64 = 30 * 24 * 3600;

#[derive(Deserialize)]
struct Format1 {
    sent: BTreeMap<FunctionName, Given>,
    minion_grains: Grains,
    minion_functions: BTreeMap<FunctionName, Given>,
    retired_defaults: BTreeSet<String>,
    #[serde(default)]
    reported: Reports,
    files: Option<Files>,
    #[serde(default)]
    edits: Value,
    names: Option<Names>,
    #[serde(default)]
    made_by: BTreeMap<FunctionName, Digest>,
    #[serde(default)]
    secret_rules: SecretRules,
    drain: Option<Drain>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reports {
    grains_origin: Origin,
    withheld: BTreeMap<String, Vec<String>>,
    native_then: Grains,
    functions_origin: Origin,
    options: MineOptions,
    options_origin: Origin,
}

/// What the agent had read of the minion's files and of `grains_file`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Files {
    places: (Option<PathBuf>, Option<PathBuf>),
    minion: MinionConfig,
    minion_grains: MinionGrains,
    own_grains: Screened,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MinionConfig {
    grains: Screened,
    functions: Option<BTreeMap<FunctionName, Definition>>,
    mine_disabled: bool,
    mine_interval: Option<std::time::Duration>,
    options: MineOptions,
    master_key: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MinionGrains {
    written: Screened,
}

impl Stored for Saved {
    const FORMAT: u64 = 2;

    fn open(format: u64, content: &str, id: &HostId) -> serde_json::Result<Self> {
        match format {
            Self::FORMAT => serde_json::from_str(content),
            _ => serde_json::from_str::<Format1>(content).map(|old| old.migrate(id)),
        }
    }
}

impl Format1 {
    fn migrate(self, id: &HostId) -> Saved {
        let has_files = self.files.is_some();
        let Files { places: (folder, grains_file), minion, minion_grains, own_grains } =
            self.files.unwrap_or_default();
        let mut reported = Reported {
            grains: Screened { grains: self.minion_grains, withheld: self.reported.withheld },
            native_then: self.reported.native_then,
            grains_origin: self.reported.grains_origin,
            functions: self.minion_functions,
            functions_origin: self.reported.functions_origin,
            ended_defaults: self.retired_defaults,
            options: self.reported.options,
            options_origin: self.reported.options_origin,
            ..Reported::default()
        };
        let mut functions: BTreeSet<_> = (self.sent.iter().chain(&reported.functions))
            .filter(|(_, given)| matches!(given.payload, Payload::Value(_) | Payload::Collect))
            .map(|(name, _)| name.to_string())
            .collect();
        if minion.functions.is_none() {
            let defaults =
                DEFAULT_FUNCTIONS.into_iter().filter(|name| !reported.ended_defaults.contains(*name));
            functions.extend(defaults.map(str::to_owned));
        }
        let answer = folder.map(|folder| minion.into_answer(folder, id, minion_grains.written));
        let written = answer.iter().flat_map(|answer| answer.functions.iter().flatten());
        functions.extend(written.filter(|(_, it)| !it.restricted).map(|(name, _)| name.to_string()));
        // The files ranked above the report.
        for name in answer.iter().flat_map(|answer| answer.grains.names()) {
            reported.grains.grains.shift_remove(name);
            reported.grains.withheld.remove(name);
        }
        let layers = answer.iter().map(|answer| &answer.grains).chain([&reported.grains]);
        let grains = has_files.then(|| layers.flat_map(|layer| layer.grains.keys()).cloned().collect());
        Saved {
            upgrade: Some(Upgrade { until: unix_time() + NOTICE_SECONDS, grains, functions }),
            edits: Edits {
                grains: last_edits(&self.edits["grains"]).into_values().max(),
                functions: last_edits(&self.edits["functions"]),
                options: last_edits(&self.edits["options"]),
            },
            grains_file: grains_file.map(|path| (path, own_grains)),
            sent: self.sent,
            deleted: BTreeSet::new(),
            names: self.names,
            made_by: self.made_by,
            secret_rules: self.secret_rules,
            drain: self.drain,
            is_minion: answer.is_some(),
            eviction_undone: false,
            answer,
            reported,
        }
    }
}

impl MinionConfig {
    fn into_answer(mut self, folder: PathBuf, id: &HostId, mut grains: Screened) -> Answer {
        grains.withheld.retain(|name, _| !self.grains.has(name));
        grains.grains.extend(self.grains.grains);
        grains.withheld.extend(self.grains.withheld);
        if let Some(functions) = &mut self.functions {
            functions.retain(|_, _| !self.mine_disabled);
            functions.values_mut().for_each(|definition| definition.call.drop_private_arguments());
        }
        Answer {
            folder,
            id: Some(id.clone()),
            grains,
            is_partial: true,
            functions: self.functions,
            options: self.options,
            mine_interval: self.mine_interval,
            has_master: self.master_key.as_ref().is_some_and(|key| key.is_file()),
            master_key: self.master_key,
            ..Answer::default()
        }
    }
}

/// Each name has a list of its former contents, with the time until which each stood.
fn last_edits(history: &Value) -> BTreeMap<String, u64> {
    let last =
        |formers: &Value| formers.as_array()?.iter().filter_map(|former| former["until_ms"].as_u64()).max();
    history
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, all)| Some((name.clone(), last(all)?)))
        .collect()
}

/// Version 0.1 did not date the minion's reports, but it did note the `boot` of its sessions.
pub fn date_reports(saved: &mut Saved, boot: &str) {
    for origin in [&mut saved.reported.grains_origin, &mut saved.reported.functions_origin] {
        if origin.boot.is_none() && saved.upgrade.is_some() && !boot.is_empty() {
            origin.boot = Some(boot.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_was_read_of_a_minions_files_is_salts_last_answer() {
        let function = |name, args| json!({"call": {"function": name, "args": [args]}, "restricted": false});
        let screened = |grains| json!({"grains": grains, "withheld": {}});
        let functions = json!({"ip": function("network.ip_addrs", "eth0"), "f": function("cmd.run", "hush")});
        let old = json!({
            "sent": {}, "minion_functions": {}, "retired_defaults": [],
            "minion_grains": {"role": "reported", "custom": 1},
            "edits": {"functions": {"ip": [{"until_ms": 5}, {"until_ms": 7}]}},
            "files": {
                "places": ["/etc/salt", null],
                "minion": {"grains": screened(json!({"role": "web"})), "functions": functions},
                "minion_grains": {"written": screened(json!({"role": "file", "row": 7}))},
            },
        });
        let saved = Saved::open(1, &old.to_string(), &"web1".parse().unwrap()).unwrap();
        assert!(!json!(saved).to_string().contains("hush"));
        let (answer, upgrade) = (saved.answer.unwrap(), saved.upgrade.unwrap());
        assert_eq!(json!(answer.grains.grains), json!({"role": "web", "row": 7}));
        assert_eq!(answer.function(&"ip".parse().unwrap()).unwrap().call.args, ["eth0"]);
        assert_eq!(
            json!((saved.reported.grains.grains, saved.edits.functions)),
            json!([{"custom": 1}, {"ip": 7}])
        );
        assert_eq!(
            json!((upgrade.grains, upgrade.functions)),
            json!([["custom", "role", "row"], ["f", "ip"]])
        );
    }
}
