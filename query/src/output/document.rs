//! An answer as JSON and YAML nest it. The values stay the text that the hosts published.

use consul_mine_layout::HostId;
use consul_mine_read::{Away, Host, Json};
use serde::{Serialize, Serializer};

use crate::answer::{Answer, Shape};

pub enum Document<'a> {
    Map(Vec<(&'a str, Self)>),
    Texts(Vec<&'a str>),
    Value(&'a Json),
    /// What no host published.
    Other(Json),
}

impl<'a> Document<'a> {
    pub fn of(answer: &'a Answer) -> Self {
        match answer.shape {
            Shape::Function => Self::by_id(answer.values(0)),
            // As in Salt, a function that no host has is left out.
            Shape::Functions => Self::by_function(answer, |function| {
                answer.values(function).next().map(|_| Self::by_id(answer.values(function)))
            }),
            Shape::Hosts => Self::Texts(answer.hosts.iter().map(|(id, _)| id.as_str()).collect()),
            Shape::Grains => {
                Self::by_id(answer.hosts.iter().filter_map(|(id, host)| Some((id, host.grains.as_ref()?))))
            }
        }
    }

    /// `--out report`: all that a program such as the Salt extension needs, in one shape.
    pub fn report(answer: &'a Answer) -> Self {
        let ids = |is_one: fn(&Host, usize) -> bool| {
            Self::by_function(answer, |function| {
                Some(Self::Texts(answer.ids(|host| is_one(host, function)).map(HostId::as_str).collect()))
            })
        };
        let mut entries = vec![
            ("restricted", ids(Host::restricts)),
            ("values", Self::by_function(answer, |function| Some(Self::by_id(answer.values(function))))),
            ("warnings", Self::Texts(answer.warnings.iter().map(String::as_str).collect())),
        ];
        if let Some(mine) = &answer.for_salt {
            entries.extend([
                ("away", Self::by_function(answer, |function| Some(Self::away(answer, function)))),
                ("no_hosts", Self::Other(Json::from(&mine.has_no_hosts.into()))),
                (
                    "other_datacenters",
                    Self::Texts(mine.other_datacenters.iter().map(String::as_str).collect()),
                ),
                ("undecided", Self::Texts(answer.ids(Host::is_undecided).map(HostId::as_str).collect())),
                ("unsettled", ids(Host::is_unsettled)),
            ]);
        }
        Self::Map(entries)
    }

    fn away(answer: &'a Answer, function: usize) -> Self {
        let hosts = answer.hosts.iter().filter(|(_, host)| host.may_have(function));
        let states = hosts.filter_map(|(id, host)| {
            let state = match host.away(function)? {
                Away::State(state) => state.to_string(),
                Away::Pending => "pending".to_owned(),
            };
            Some((id.as_str(), Self::Other(Json::from(&state.into()))))
        });
        Self::Map(states.collect())
    }

    /// Documents whose YAML, joined, is this one's. Only one of them need be parsed at a time.
    pub fn into_parts(self) -> Vec<Self> {
        match self {
            Self::Map(entries) if !entries.is_empty() => {
                entries.into_iter().map(|entry| Self::Map(vec![entry])).collect()
            }
            whole => vec![whole],
        }
    }

    fn by_id(values: impl Iterator<Item = (&'a HostId, &'a Json)>) -> Self {
        Self::Map(values.map(|(id, value)| (id.as_str(), Self::Value(value))).collect())
    }

    fn by_function(answer: &'a Answer, part: impl Fn(usize) -> Option<Self>) -> Self {
        let names = answer.functions.iter().enumerate();
        Self::Map(names.filter_map(|(function, name)| Some((name.as_str(), part(function)?))).collect())
    }
}

impl Serialize for Document<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Map(entries) => to.collect_map(entries.iter().map(|(key, inner)| (key, inner))),
            Self::Texts(texts) => texts.serialize(to),
            Self::Value(value) => value.serialize(to),
            Self::Other(value) => value.serialize(to),
        }
    }
}
