//! `explain`: each term of a target, the host's value for it, and the verdict.

use consul_mine_cli::{Failure, Kind, format_time, print, printable};
use consul_mine_layout::{HostId, HostRecord};
use consul_mine_read::{Json, KeepGrains, Query, Want};
use consul_mine_target::{Grains, Runaway, Target, Term, Test};
use serde::Serialize;
use serde_json::Value;

use crate::cli::{Context, warn_all};
use crate::output::{self, Form};

#[derive(Serialize)]
struct Explanation<'a> {
    alive: bool,
    id: &'a HostId,
    matches: bool,
    terms: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    /// `id`, or the path of a grain.
    looks_at: &'a str,
    matches: bool,
    term: &'a str,
    /// Left out when the host has no such grain.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Value>,
}

pub async fn run(context: &Context, target: &Target, id: &HostId) -> Result<(), Failure> {
    let form = context.common.out;
    let want = Want { grains: KeepGrains::All, records: true, ..Want::default() };
    let found = context.read(&Query::new(Target::only(id.as_str()), want)).await?;
    warn_all(&found.warnings);
    let host = found.hosts.first().map(|(_, host)| host);
    if host.is_none() && has_record(context, id).await? {
        return Err(Failure::new(
            Kind::No,
            format!(
                "{} is alive, but its grains are missing or corrupt; its agent repairs them within a minute",
                printable(id.as_str())
            ),
        ));
    }
    let mut explanation = Explanation { alive: host.is_some(), id, matches: false, terms: Vec::new() };
    if let Some(Value::Object(grains)) = host.and_then(|host| host.grains.as_ref()).map(Json::parse) {
        explanation.matches = target.matches(id.as_str(), &grains).map_err(Failure::usage)?;
        let findings = target.terms().iter().map(|term| examine(term, id, &grains));
        explanation.terms = findings.collect::<Result<_, _>>().map_err(Failure::usage)?;
    }
    let record = host.and_then(|host| host.record.as_deref());
    print(&output::render_other(form.unwrap_or(Form::Table), &explanation, || explanation.text(record))?)?;
    match explanation {
        Explanation { matches: true, .. } => Ok(()),
        Explanation { alive: true, .. } => Err(Failure::new(Kind::No, "no match")),
        _ => Err(Failure::new(
            Kind::No,
            "check the id with `consul-mine hosts`, and run `consul-mine-agent status` on that host",
        )),
    }
}

async fn has_record(context: &Context, id: &HostId) -> Result<bool, Failure> {
    Ok(!context.read(&Query::new(Target::only(id.as_str()), Want::default())).await?.hosts.is_empty())
}

fn examine<'a>(term: &'a Term, id: &HostId, grains: &Grains) -> Result<Finding<'a>, Runaway> {
    let (looks_at, value) = match &term.test {
        Test::Id(_) => ("id", Some(id.as_str().into())),
        Test::Subnet(subnet) => (subnet.grain(), grains.get(subnet.grain()).cloned()),
        Test::Grain(test) => match (test.subject(grains), test.grain()) {
            (Some((path, value)), _) => (path, Some(value.clone())),
            (None, Some(grain)) => (grain, None),
            (None, None) => ("*", Some("any grain".into())),
        },
    };
    Ok(Finding { looks_at, matches: term.test.matches(id.as_str(), grains)?, term: &term.text, value })
}

impl Explanation<'_> {
    fn text(&self, record: Option<&HostRecord>) -> String {
        let id = printable(self.id.as_str());
        if !self.alive {
            return format!("{id} is not alive: no session holds its keys\n");
        }
        let rows = self.terms.iter().map(|finding| {
            let value = finding
                .value
                .as_ref()
                .map_or("is not set".into(), |value| format!("= {}", output::cell(value)));
            vec![
                finding.term.to_owned(),
                if finding.matches { "yes" } else { "no" }.into(),
                format!("{} {value}", finding.looks_at),
            ]
        });
        let verdict = if self.matches { "matches" } else { "does not match" };
        let mut text = format!(
            "{}\n{id} {verdict} the target\n",
            output::table(&["TERM", "MATCH", "HOST'S VALUE"], rows)
        );
        for (name, health) in record.iter().flat_map(|record| &record.functions) {
            if let Some(since) = health.failing_since {
                text += &format!(
                    "its {} has been failing since {}\n",
                    printable(name.as_str()),
                    format_time(since)
                );
            }
        }
        text
    }
}
