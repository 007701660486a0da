//! Why a host does or does not serve a function. No I/O.

use consul_mine_cli::{format_time, printable};
use consul_mine_layout::{Column, FunctionName, State};
use consul_mine_read::{Host, States};
use serde::Serialize;

#[derive(Serialize)]
pub struct FunctionFinding<'a> {
    /// Whether the same query would get a value from the host, if it matched.
    pub has_value: bool,
    name: &'a FunctionName,
    /// When it began to fail.
    since: Option<u64>,
    state: FunctionState,
    #[serde(skip)]
    master_may_have: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum FunctionState {
    Published,
    NeverPublished,
    Deleted,
    Pending,
    Failing,
    Denied,
    WithMaster,
    HeldBack,
}

impl<'a> FunctionFinding<'a> {
    /// `None` if the host has neither a record nor a manifest.
    pub fn of(name: &'a FunctionName, host: &Host, state: State, states: States) -> Option<Self> {
        let health = host.functions()?.get(name);
        let (record, manifest) = (host.record.as_deref(), host.manifest());
        let is_denied = health.is_some_and(|health| health.denied);
        let is_live = |column: &Column| record.is_some_and(|own| own.keys.contains(&column.to_string()));
        let is_copied = |column: &Column| manifest.is_some_and(|own| own.names(column));
        let has = |column: &Column| is_live(column) || (state != State::Up && is_copied(column));
        let (value, marker) = (Column::Data(name.clone()), Column::Restricted(name.clone()));
        let is_held_back =
            state == State::Unready || record.is_some_and(|own| own.unready_functions.contains(name));
        let deleted = record.map(|own| &own.deleted).or(manifest.map(|own| &own.deleted))?;
        let since = health.and_then(|health| health.failing_since);
        let state = match health {
            None if deleted.contains(name) => FunctionState::Deleted,
            None => FunctionState::NeverPublished,
            _ if is_denied => FunctionState::Denied,
            _ if is_held_back => FunctionState::HeldBack,
            _ if since.is_some() => FunctionState::Failing,
            _ if has(&value) => FunctionState::Published,
            _ if has(&marker) => FunctionState::WithMaster,
            _ => FunctionState::Pending,
        };
        let has_value = !is_denied && (is_live(&value) || (states != States::Up && is_copied(&value)));
        let master_may_have = record.is_some_and(|own| own.master_may_have(name));
        Some(Self { has_value, name, since, state, master_may_have })
    }

    pub fn text(&self) -> String {
        let since = self.since.map(format_time).unwrap_or_default();
        let what = match self.state {
            FunctionState::Published => "is published".to_owned(),
            FunctionState::NeverPublished if self.master_may_have => {
                "was never published. If Salt's mine has it, `salt-run consul_mine.copy` brings it over"
                    .to_owned()
            }
            FunctionState::NeverPublished => "was never published".to_owned(),
            FunctionState::Deleted => "was deleted".to_owned(),
            FunctionState::Pending => "is pending: it has yet to run".to_owned(),
            FunctionState::Failing if self.has_value => {
                format!("has been failing since {since}; its last value is served")
            }
            FunctionState::Failing => format!("has been failing since {since}"),
            FunctionState::Denied => format!("has been denied since {since}: its token may not write it"),
            FunctionState::WithMaster => "stays with the Salt master, so only `mine.get` gives it".to_owned(),
            FunctionState::HeldBack => "is held back by a readiness check: the host is not ready".to_owned(),
        };
        format!("its {} {what}\n", printable(self.name.as_str()))
    }
}
