//! The document that Salt hands over, and the report that is left of it once it is checked and screened.

use std::collections::{BTreeMap, BTreeSet};

use consul_mine_layout::FunctionName;
use consul_mine_publish::{Desired, MAX_FUNCTIONS};
use consul_mine_target::Grains;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use super::grains::drop_per_process;
use crate::collect::{Call, Screened, Secrets};
use crate::config::{Definition, Digest};
use crate::salt::MineOptions;
use crate::state::{Clearance, Json, Origin, Payload};

/// The newest `version` of the document. From 2 on, the extension has cleared its values.
pub const REPORT_VERSION: u32 = 2;
/// A document with more names is refused whole, and not name by name.
const MAX_NAMES: usize = 10 * MAX_FUNCTIONS;

/// The document that `import` reads.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Import {
    version: u32,
    grains: Option<Grains>,
    complete: bool,
    clear: bool,
    functions: BTreeMap<FunctionName, ImportedFunction>,
    remember: Option<bool>,
    master_only: Option<Vec<String>>,
    public_grains: Option<Vec<String>>,
    has_master: Option<bool>,
    in_salt_mine: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ImportedFunction {
    function: Option<String>,
    args: Vec<Value>,
    kwargs: Map<String, Value>,
    #[serde(deserialize_with = "null_is_a_value")]
    value: Option<Value>,
    public: bool,
    inexact: bool,
    restricted: bool,
    error: Option<String>,
}

/// What crosses the control socket, or waits on disk for an agent. The command has taken out what is past a
/// limit, so that the agent never holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub origin: Origin,
    pub grains: Option<Screened>,
    pub options: MineOptions,
    pub clear: bool,
    pub listing: Listing,
    pub items: BTreeMap<FunctionName, Item>,
    pub has_master: Option<bool>,
    pub in_salt_mine: Option<BTreeSet<FunctionName>>,
    #[serde(default)]
    pub refusals: Vec<String>,
}

/// What the items of a report are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listing {
    AllMineFunctions,
    SentValues,
    /// The value of the command `send`, which Salt never sends unasked.
    DeliberateValue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    pub call: Call,
    pub digest: Digest,
    pub outcome: Result<Payload, String>,
    pub clearance: Option<Clearance>,
}

fn null_is_a_value<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl Import {
    /// The process that loaded the grains, and with them the minion's config.
    pub fn pid(&self) -> Option<u64> {
        self.grains.as_ref()?.get("pid")?.as_u64()
    }

    pub fn into_report(self, origin: Origin) -> Result<Report, String> {
        if self.version > REPORT_VERSION {
            return Err(format!("version {} is newer than this agent's; upgrade the package", self.version));
        }
        let names = self.functions.len().max(self.in_salt_mine.as_ref().map_or(0, Vec::len));
        if names > MAX_NAMES {
            return Err(format!("it has {names} names, over the limit of {MAX_FUNCTIONS}"));
        }
        let mut refusals = Vec::new();
        let grains = self.grains.and_then(|mut grains| {
            drop_per_process(&mut grains);
            Desired::new(&grains, &[]).map_err(|cause| refusals.push(cause)).ok()?;
            Some(Screened { grains, withheld: BTreeMap::new() })
        });
        let items = self.functions.into_iter().map(|(name, function)| {
            let item = function.into_item(&name, self.version >= 2, &mut refusals);
            (name, item)
        });
        let Self { remember, master_only, public_grains, .. } = self;
        Ok(Report {
            items: items.collect(),
            listing: if self.complete { Listing::AllMineFunctions } else { Listing::SentValues },
            options: MineOptions { remember, master_only, public_grains },
            clear: self.clear,
            has_master: self.has_master,
            // Nobody can ask Consul for a name that it cannot hold.
            in_salt_mine: self.in_salt_mine.map(|names| names.iter().flat_map(|name| name.parse()).collect()),
            origin,
            grains,
            refusals,
        })
    }
}

impl ImportedFunction {
    fn into_item(self, name: &FunctionName, is_cleared: bool, refusals: &mut Vec<String>) -> Item {
        let function = self.function.unwrap_or_else(|| name.to_string());
        let call = Call { function, args: self.args, kwargs: self.kwargs };
        let mut refuse = |cause: &String| refusals.push(format!("{name} was refused: {cause}"));
        let outcome = match (self.value, self.error) {
            _ if self.restricted => Ok(Payload::Restricted),
            (_, Some(cause)) => Err(cause),
            (Some(value), None) => Json::of(&value).map(Payload::Value).inspect_err(&mut refuse),
            (None, None) if call.shows_nothing_private() => Ok(Payload::Collect),
            (None, None) => {
                Err("it has no value, and only Salt makes that call".into()).inspect_err(&mut refuse)
            }
        };
        let digest = Definition { call: call.clone(), restricted: self.restricted }.digest();
        // Other arguments play no part in screening, and may hold passwords.
        let keeps_arguments = call.reads_grains() || outcome == Ok(Payload::Collect);
        let clearance = is_cleared.then_some(Clearance { is_public: self.public, is_inexact: self.inexact });
        Item {
            call: if keeps_arguments { call } else { Call::new(call.function) },
            digest,
            outcome,
            clearance,
        }
    }
}

impl Report {
    /// For the command `send`.
    pub fn of_value(name: FunctionName, value: Value) -> Result<Self, String> {
        let functions =
            BTreeMap::from([(name, ImportedFunction { value: Some(value), ..Default::default() })]);
        let report = Import { functions, ..Import::default() }.into_report(Origin::now(None))?;
        match report.refusals.first() {
            Some(refusal) => Err(refusal.clone()),
            None => Ok(Self { listing: Listing::DeliberateValue, ..report }),
        }
    }

    pub fn defines_functions(&self) -> bool {
        self.listing == Listing::AllMineFunctions
    }

    /// The names whose calls did not fail in Salt, which reports those itself.
    pub fn succeeded(&self) -> BTreeSet<FunctionName> {
        self.items.iter().filter(|(_, item)| item.outcome.is_ok()).map(|(name, _)| name.clone()).collect()
    }

    /// Takes out what must reach neither Consul nor the disk. Doing so again changes nothing.
    pub fn screen(&mut self, secrets: &Secrets, is_master_only: impl Fn(&FunctionName, &Item) -> bool) {
        if let Some(Screened { grains, withheld }) = &mut self.grains {
            let screened = secrets.screen_grains(std::mem::take(grains));
            *grains = screened.grains;
            screened
                .withheld
                .into_iter()
                .for_each(|(name, paths)| withheld.entry(name).or_default().extend(paths));
        }
        for (name, item) in &mut self.items {
            let Ok(value @ Payload::Value(_)) = item.outcome.clone() else { continue };
            let is_listed = is_master_only(name, item);
            item.outcome = match screen(&item.call, value, item.clearance, secrets) {
                _ if is_listed => Ok(Payload::Restricted),
                Payload::Restricted if self.has_master == Some(false) => {
                    let cause = format!(
                        "it would show a secret grain, and this minion has no master to hold it. To publish it \
                         all the same, add '!{name}' to consul_mine:master_only"
                    );
                    self.refusals.push(format!("{name} was refused: {cause}"));
                    Err(cause)
                }
                payload => Ok(payload),
            };
        }
    }
}

/// What may be published of a result. One that the extension has cleared is never edited, but for the private
/// keys in `ssh.host_keys`: if it would show a secret grain, it stays with the master.
pub fn screen(call: &Call, payload: Payload, clearance: Option<Clearance>, secrets: &Secrets) -> Payload {
    let Payload::Value(json) = &payload else { return payload };
    let is_host_keys = call.function == "ssh.host_keys";
    let may_hold_secrets = match clearance {
        Some(Clearance { is_public, .. }) => is_host_keys || (call.reads_grains() && !is_public),
        None => is_host_keys || call.reads_grains() || json.text().contains("ssh_host_"),
    };
    if !may_hold_secrets {
        return payload;
    }
    match Json::of(&secrets.screen(call, json.parse())) {
        Ok(screened) if screened == *json || clearance.is_none() || is_host_keys => Payload::Value(screened),
        _ => Payload::Restricted,
    }
}
