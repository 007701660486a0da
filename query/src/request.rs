//! From arguments to a checked request.

use std::collections::BTreeSet;
use std::io::{self, Read};

use consul_mine_cli::Failure;
use consul_mine_layout::FunctionName;
use consul_mine_target::{Kind, Target, Test};

use crate::answer::Shape;
use crate::args::{Common, Export, Get, OptionalTarget, TargetArgs};
use crate::config::Config;
use crate::output::{Form, Style};
use crate::read::{KeepGrains, MAX_FUNCTIONS, Want};
use crate::warn;

const MAX_TARGET_BYTES: u64 = 16 << 20;

pub struct Request {
    pub target: Target,
    pub want: Want,
    pub shape: Shape,
    pub style: Style,
    pub min_hosts: usize,
}

impl Request {
    pub fn get(
        Get { target, functions, export }: Get,
        common: &Common,
        config: &Config,
    ) -> Result<Self, Failure> {
        // As in Salt, `a,a` asks for one function, and `a,` for a list of one.
        let names: BTreeSet<_> = functions.split(',').map(str::trim).collect();
        let shape = if names.len() > 1 { Shape::Functions } else { Shape::Function };
        let names = names.iter().filter(|name| !name.is_empty() || names.len() == 1);
        let functions: Vec<FunctionName> =
            names.map(|name| name.parse()).collect::<Result<_, _>>().map_err(Failure::usage)?;
        if functions.len() > MAX_FUNCTIONS {
            return Err(Failure::usage(format!("one query may ask for {MAX_FUNCTIONS} functions at most")));
        }
        let want = Want { functions, ..Want::default() };
        Self::new(target.parse(config)?, want, shape, export, common, config)
    }

    pub fn hosts(
        target: &OptionalTarget,
        export: Export,
        common: &Common,
        config: &Config,
    ) -> Result<Self, Failure> {
        let want = Want { records: common.out == Some(Form::Table), ..Want::default() };
        Self::new(target.parse(config)?, want, Shape::Hosts, export, common, config)
    }

    pub fn grains(
        target: &TargetArgs,
        paths: Vec<String>,
        export: Export,
        common: &Common,
        config: &Config,
    ) -> Result<Self, Failure> {
        let grains = if paths.is_empty() { KeepGrains::All } else { KeepGrains::Paths(paths) };
        Self::new(
            target.parse(config)?,
            Want { grains, ..Want::default() },
            Shape::Grains,
            export,
            common,
            config,
        )
    }

    fn new(
        target: Target,
        mut want: Want,
        shape: Shape,
        export: Export,
        common: &Common,
        config: &Config,
    ) -> Result<Self, Failure> {
        let form = common.out.unwrap_or(Form::Json);
        let misfit = match form {
            _ if form != Form::Ansible && !export.group_by.is_empty() => {
                Some("--group-by needs --out ansible")
            }
            _ if form != Form::Prometheus && (export.port.is_some() || !export.label.is_empty()) => {
                Some("--port and --label need --out prometheus")
            }
            Form::Prometheus if export.port.is_none() => Some("--out prometheus needs --port"),
            Form::Ansible | Form::Prometheus if shape == Shape::Functions => {
                Some("this form takes one function, which gives the address")
            }
            Form::Report if want.functions.is_empty() => Some("--out report is for `get` and `watch`"),
            _ => None,
        };
        misfit.map_or(Ok(()), |problem| Err(Failure::usage(problem)))?;

        let mut paths = [export.group_by, export.label].concat();
        if let KeepGrains::Paths(asked) = &mut want.grains {
            paths.append(asked);
        }
        warn_of_secrets(paths.iter().flat_map(|path| path.split(':')), config);
        // Every grain of a host would make no use as groups or labels.
        if !paths.is_empty() || (form.is_for_other_tools() && want.grains == KeepGrains::All) {
            want.grains = KeepGrains::Paths(paths);
        }
        let style = Style { form, port: export.port.unwrap_or_default(), one_line: false };
        Ok(Self { target, want, shape, style, min_hosts: common.min_hosts })
    }
}

impl TargetArgs {
    pub fn parse(&self, config: &Config) -> Result<Target, Failure> {
        parse_target(self.kind.kind().unwrap_or(Kind::Glob), &self.text, config)
    }
}

impl OptionalTarget {
    pub fn parse(&self, config: &Config) -> Result<Target, Failure> {
        match (self.kind.kind(), &self.text) {
            (Some(_), None) => Err(Failure::usage("a target type was given, but no target")),
            (kind, text) => parse_target(kind.unwrap_or(Kind::Glob), text.as_deref().unwrap_or("*"), config),
        }
    }
}

fn parse_target(kind: Kind, text: &str, config: &Config) -> Result<Target, Failure> {
    let text = if text == "-" { &read_target(kind)? } else { text };
    let target = Target::parse(kind, text, &config.nodegroups)?;
    for term in target.terms() {
        if let Test::Grain(test) = &term.test {
            warn_of_secrets(test.names(), config);
        }
    }
    Ok(target)
}

/// A list may have an id on each line.
fn read_target(kind: Kind) -> Result<String, Failure> {
    let bad = |cause| Failure::usage(format!("cannot read the target from standard input: {cause}"));
    let mut text = String::new();
    io::stdin()
        .take(MAX_TARGET_BYTES + 1)
        .read_to_string(&mut text)
        .map_err(|error| bad(error.to_string()))?;
    if text.len() as u64 > MAX_TARGET_BYTES {
        return Err(bad(format!("it is longer than {MAX_TARGET_BYTES} bytes")));
    }
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    Ok(if kind == Kind::List {
        text.lines().map(str::trim).collect::<Vec<_>>().join(",")
    } else {
        text.to_owned()
    })
}

fn warn_of_secrets<'a>(names: impl Iterator<Item = &'a str>, config: &Config) {
    let secret = config.secret_names();
    for name in names.filter(|name| secret.contains(name)) {
        warn(format_args!(
            "agents keep a grain named `{name}` out of Consul as a secret (see secret_grains), so no host will seem to have it"
        ));
    }
}
