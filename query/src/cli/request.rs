//! From arguments to a checked request.

use std::collections::BTreeSet;

use consul_mine_cli::Failure;
use consul_mine_layout::{FunctionName, HostId};
use consul_mine_read::{Found, Host, KeepGrains, Query, States, Want};
use consul_mine_target::Target;
use indexmap::IndexSet;

use super::context::Context;
use super::flags::{Demands, Export, Get, IncludeDown};
use crate::answer::{Answer, Shape};
use crate::output::{self, Form, Style};

pub struct Request {
    pub query: Query,
    pub style: Style,
    /// It counts for each function. With none, one host with any of them will do.
    min_hosts: Option<usize>,
    shape: Shape,
    field: Option<String>,
    address: bool,
    skip_empty: bool,
}

impl Request {
    pub fn get(get: Get, demands: &Demands, context: &Context) -> Result<Self, Failure> {
        let (functions, shape) = parse_functions(&get.functions)?;
        if get.field.as_deref() == Some("") {
            return Err(Failure::usage("--field is empty; give a path such as eth0:inet:0:address"));
        }
        let Demands { require_all, for_salt } = *demands;
        let target = get.target.typed_by(&get.type_word);
        let target =
            if for_salt { target.parse_for_salt(&context.config) } else { target.parse(&context.config) }?;
        let want =
            Want { functions, records: get.address, every_host: require_all, for_salt, ..Want::default() };
        let mut query = query(target, want, get.down);
        query.strict = get.strict;
        let request = Self::new(query, shape, get.export, context)?;
        Ok(Self { field: get.field, address: get.address, skip_empty: get.skip_empty, ..request })
    }

    pub fn hosts(
        target: Target,
        down: IncludeDown,
        export: Export,
        context: &Context,
    ) -> Result<Self, Failure> {
        Self::new(query(target, Want::default(), down), Shape::Hosts, export, context)
    }

    pub fn grains(
        target: Target,
        words: &[String],
        down: IncludeDown,
        export: Export,
        context: &Context,
    ) -> Result<Self, Failure> {
        let grains = if words.is_empty() { KeepGrains::All } else { KeepGrains::Paths(grain_paths(words)) };
        Self::new(query(target, Want { grains, ..Want::default() }, down), Shape::Grains, export, context)
    }

    fn new(mut query: Query, shape: Shape, export: Export, context: &Context) -> Result<Self, Failure> {
        let form = context.common.out.unwrap_or(Form::Json);
        if let Some(problem) = misfit(form, shape, &export) {
            return Err(Failure::usage(problem));
        }
        if query.want.for_salt && form != Form::Report {
            return Err(Failure::usage("--for-salt needs --out report"));
        }
        let style = Style { form, port: export.port.unwrap_or_default(), one_line: false };

        let want = &mut query.want;
        let mut paths = [export.group_by, export.label].concat();
        if let KeepGrains::Paths(asked) = &mut want.grains {
            paths.append(asked);
        }
        // Every grain of a host would make no use as groups or labels.
        if !paths.is_empty() || (form.is_for_other_tools() && want.grains == KeepGrains::All) {
            context.config.warn_of_secrets(paths.iter().flat_map(|path| path.split(':')));
            want.grains = KeepGrains::Paths(paths);
        }
        // A host that is missing from its group, or lacks a label, would be a wrong answer.
        want.whole_grains = form.is_for_other_tools();
        let shows_address = form.is_for_other_tools() && shape == Shape::Function;
        want.records |=
            shows_address || (form == Form::Table && (shape == Shape::Hosts || query.states != States::Up));

        let min_hosts = context.common.min_hosts;
        Ok(Self { query, style, min_hosts, shape, field: None, address: false, skip_empty: false })
    }

    /// What was found, narrowed by the flags, and then to what the form can show.
    pub fn answer(&self, found: Found) -> Answer {
        let mut answer = Answer::new(self.shape, &self.query, found);
        if let Some(path) = &self.field {
            answer.pick_field(path);
        }
        if self.address {
            answer.pick_address();
        }
        if self.skip_empty {
            answer.skip_empty();
        }
        output::fit(&mut answer, self.style.form);
        answer
    }

    pub fn min_hosts(&self) -> usize {
        self.min_hosts.unwrap_or(1)
    }

    pub fn is_met_by(&self, answer: &Answer) -> bool {
        self.count(answer) >= self.min_hosts() && self.lacking(answer).is_empty()
    }

    /// For `--require-all`: each function that some matching hosts lack, with those hosts.
    pub fn lacking<'a>(&self, answer: &'a Answer) -> Vec<(&'a FunctionName, Vec<&'a HostId>)> {
        let lacks = |id: &HostId, at| !answer.host(id).is_some_and(|host| self.shows(host, at));
        let functions = answer.functions.iter().enumerate();
        let lacking = functions
            .map(|(at, name)| (name, Vec::from_iter(answer.required.iter().filter(|id| lacks(id, at)))));
        lacking.filter(|(_, ids)| !ids.is_empty()).collect()
    }

    /// Only a report shows the hosts whose value is with the Salt master.
    fn shows(&self, host: &Host, function: usize) -> bool {
        if self.style.form == Form::Report { host.may_have(function) } else { host.value(function).is_some() }
    }

    /// What `--min-hosts` is held against.
    pub fn count(&self, answer: &Answer) -> usize {
        self.scarcest(answer).map_or(answer.hosts.len(), |(hosts, _)| hosts)
    }

    /// Of several functions that each need `--min-hosts`, the one with the fewest hosts, and their number.
    pub fn scarcest<'a>(&self, answer: &'a Answer) -> Option<(usize, &'a FunctionName)> {
        let functions = answer
            .functions
            .iter()
            .enumerate()
            .filter(|_| self.min_hosts.is_some() && answer.functions.len() > 1);
        functions.map(|(at, name)| (answer.ids(|host| self.shows(host, at)).count(), name)).min()
    }
}

fn query(target: Target, want: Want, down: IncludeDown) -> Query {
    Query { states: down.states(), ..Query::new(target, want) }
}

/// As in Salt, `a,a` asks for one function, and `a,` for a list of one.
fn parse_functions(text: &str) -> Result<(Vec<FunctionName>, Shape), Failure> {
    let mut names: BTreeSet<_> = text.split(',').map(str::trim).collect();
    let shape = if names.len() > 1 { Shape::Functions } else { Shape::Function };
    if shape == Shape::Functions {
        names.remove("");
    }
    let functions = names.into_iter().map(str::parse).collect::<Result<_, _>>().map_err(Failure::usage)?;
    Ok((functions, shape))
}

/// A word with commas is a list. It may also be the name of one grain, so it is asked for as well.
fn grain_paths(words: &[String]) -> Vec<String> {
    let mut paths = IndexSet::new();
    for word in words {
        paths.extend(word.split(',').map(str::trim).filter(|path| !path.is_empty()));
        paths.insert(word);
    }
    paths.into_iter().map(str::to_owned).collect()
}

fn misfit(form: Form, shape: Shape, export: &Export) -> Option<&'static str> {
    if !form.is_ansible() && !export.group_by.is_empty() {
        return Some("--group-by needs --out ansible");
    }
    if form != Form::Prometheus && (export.port.is_some() || !export.label.is_empty()) {
        return Some("--port and --label need --out prometheus");
    }
    match (form, shape) {
        (Form::Prometheus, _) if export.port.is_none() => Some("--out prometheus needs --port"),
        (_, Shape::Functions) if form.is_for_other_tools() => {
            Some("this form takes one function, which gives the address")
        }
        (Form::Report, Shape::Hosts | Shape::Grains) => {
            Some("--out report is for `get`, `watch` and `presence`")
        }
        _ => None,
    }
}
