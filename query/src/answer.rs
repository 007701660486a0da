//! An answer: what a read found, cut down to what the request can use. No I/O.

use std::collections::BTreeMap;

use consul_mine_layout::{FunctionName, HostId};
use serde::{Serialize, Serializer};

use crate::output::{self, Form};
use crate::read::{Found, Host, Json};
use crate::request::Request;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// `{id: value}`
    Function,
    /// `{function: {id: value}}`
    Functions,
    /// `[id, ...]`
    Hosts,
    /// `{id: {grain: value}}`
    Grains,
}

pub struct Answer<'a> {
    pub request: &'a Request,
    /// Sorted by id.
    pub hosts: Vec<(HostId, Host)>,
    pub warnings: Vec<String>,
}

impl<'a> Answer<'a> {
    pub fn new(request: &'a Request, found: Found) -> Self {
        let mut answer = Self { request, hosts: found.hosts, warnings: found.warnings };
        if request.style.form != Form::Report && !request.want.functions.is_empty() {
            answer.drop_restricted();
        }
        answer.hosts.retain(|(id, host)| {
            let problem = output::unusable(id, host, request.style.form);
            answer.warnings.extend(problem.map(|problem| format!("{id} was left out: {problem}")));
            problem.is_none()
        });
        answer
    }

    fn drop_restricted(&mut self) {
        for (position, name) in self.functions() {
            let count = self.restricted(position).count();
            if count > 0 {
                self.warnings.push(format!("{count} matching host(s) restrict {name} with allow_tgt; only the Salt master has those values"));
            } else if self.request.shape == Shape::Functions && self.values(position).next().is_none() {
                self.warnings.push(format!("no matching host publishes {name}"));
            }
        }
        self.hosts.retain(|(_, host)| host.has_values());
    }

    pub fn is_enough(&self) -> bool {
        self.hosts.len() >= self.request.min_hosts
    }

    pub fn functions(&self) -> impl Iterator<Item = (usize, &'a FunctionName)> + use<'a> {
        self.request.want.functions.iter().enumerate()
    }

    pub fn values(&self, function: usize) -> impl Iterator<Item = (&HostId, &Json)> {
        self.hosts.iter().filter_map(move |(id, host)| Some((id, host.value(function)?)))
    }

    pub fn restricted(&self, function: usize) -> impl Iterator<Item = &HostId> {
        self.hosts.iter().filter(move |(_, host)| host.restricts(function)).map(|(id, _)| id)
    }
}

impl Serialize for Answer<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.request.shape {
            Shape::Function => to.collect_map(self.values(0)),
            // As in Salt, a function that no host has is left out.
            Shape::Functions => {
                let all = self
                    .functions()
                    .map(|(position, name)| (name, self.values(position).collect::<BTreeMap<_, _>>()));
                to.collect_map(all.filter(|(_, values)| !values.is_empty()))
            }
            Shape::Hosts => to.collect_seq(self.hosts.iter().map(|(id, _)| id)),
            Shape::Grains => to.collect_map(self.hosts.iter().map(|(id, host)| (id, &host.grains))),
        }
    }
}
