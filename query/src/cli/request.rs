//! From arguments to a checked request.

use std::collections::BTreeSet;

use consul_mine_cli::Failure;
use consul_mine_layout::FunctionName;
use consul_mine_read::{Found, KeepGrains, Query, States, Want};
use consul_mine_target::Target;
use indexmap::IndexSet;

use super::context::Context;
use super::flags::{Export, Get, IncludeDown};
use crate::answer::{Answer, Shape};
use crate::output::{self, Form, Style};

pub struct Request {
    pub query: Query,
    pub style: Style,
    pub min_hosts: usize,
    shape: Shape,
    field: Option<String>,
    skip_empty: bool,
}

impl Request {
    pub fn get(get: Get, context: &Context) -> Result<Self, Failure> {
        let (functions, shape) = parse_functions(&get.functions)?;
        if get.field.as_deref() == Some("") {
            return Err(Failure::usage("--field is empty; give a path such as eth0:inet:0:address"));
        }
        let target = get.target.typed_by(&get.type_word).parse(&context.config)?;
        let mut query = query(target, Want { functions, ..Want::default() }, get.down);
        query.strict = get.strict;
        let request = Self::new(query, shape, get.export, context)?;
        Ok(Self { field: get.field, skip_empty: get.skip_empty, ..request })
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
        want.records = form == Form::Table && (shape == Shape::Hosts || query.states != States::Up);

        let min_hosts = context.common.min_hosts.unwrap_or(1);
        Ok(Self { query, style, min_hosts, shape, field: None, skip_empty: false })
    }

    /// What was found, narrowed by the flags, and then to what the form can show.
    pub fn answer(&self, found: Found) -> Answer {
        let mut answer = Answer::new(self.shape, &self.query, found);
        if let Some(path) = &self.field {
            answer.pick_field(path);
        }
        if self.skip_empty {
            answer.skip_empty();
        }
        output::fit(&mut answer, self.style.form);
        answer
    }

    pub fn is_met_by(&self, answer: &Answer) -> bool {
        self.count(answer) >= self.min_hosts
    }

    /// What `--min-hosts` is held against.
    pub fn count(&self, answer: &Answer) -> usize {
        answer.hosts.len()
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
