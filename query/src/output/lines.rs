//! `--out lines` and `--out txt`. Only one value at a time is parsed.

use std::fmt::{self, Write};

use consul_mine_cli::printable;
use consul_mine_read::Host;
use consul_mine_target::python_text;
use serde_json::Value;

use super::value::{grains, members, plain};
use crate::answer::{Answer, Shape};

/// The values alone, a list as one line for each member.
pub fn values(answer: &Answer, out: &mut impl Write) -> fmt::Result {
    let mut write = |value: Value| members(&value).iter().try_for_each(|member| line(&plain(member), out));
    match answer.shape {
        Shape::Hosts => answer.hosts.iter().try_for_each(|(id, _)| write(id.as_str().into())),
        Shape::Grains => {
            answer.hosts.iter().flat_map(|(_, host)| grains(host).into_values()).try_for_each(write)
        }
        Shape::Function | Shape::Functions => (0..answer.functions.len())
            .flat_map(|function| answer.values(function))
            .try_for_each(|(_, value)| write(value.parse())),
    }
}

/// `id: value`, with the value as Python prints it, which is how Salt's `txt` has it.
pub fn with_ids(answer: &Answer, out: &mut impl Write) -> fmt::Result {
    answer.hosts.iter().try_for_each(|(id, host)| match value_of(host, answer) {
        Some(value) => line(&format!("{id}: {}", python_text(&value)), out),
        None => line(id.as_str(), out),
    })
}

fn value_of(host: &Host, answer: &Answer) -> Option<Value> {
    let value = |function| Some(host.value(function)?.parse());
    match answer.shape {
        Shape::Hosts => None,
        Shape::Grains => Some(grains(host).into()),
        Shape::Function => value(0),
        Shape::Functions => {
            let names = answer.functions.iter().enumerate();
            Some(names.filter_map(|(function, name)| Some((name.as_str(), value(function)?))).collect())
        }
    }
}

fn line(text: &str, out: &mut impl Write) -> fmt::Result {
    out.write_str(&printable(text))?;
    out.write_char('\n')
}
