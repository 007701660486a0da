//! The host's names. Everything but [`short`] may wait for DNS.

use std::net::IpAddr;

use dns_lookup::{AddrInfoHints, LookupError, LookupErrorKind, SockType};
use nix::libc::AI_CANONNAME;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Args, Call, Context, Error, network};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Names {
    /// The name that the kernel had when the others were looked up.
    pub short: String,
    /// The resolver's canonical name for the host, which is Salt's `fqdn` grain.
    pub canonical: String,
    /// The name of the host's own address, which is Python's `socket.getfqdn()`.
    reverse: String,
    /// The id that a minion with none configured would choose.
    pub minion_id: String,
}

impl Names {
    /// Where the resolver gives no answer at all, the `last` name stays.
    pub fn look_up(last: Option<&Self>) -> Self {
        let short = short();
        let last = last.filter(|last| last.short == short);
        let reverse = reverse_or_last(&short, last);
        let canonical = match (canonical(&short), last) {
            (Ok(Some(name)), _) => name,
            (Err(error), Some(last)) if is_unanswered(&error) => last.canonical.clone(),
            _ => reverse.clone(),
        };
        Self { minion_id: minion_id(&reverse, &short), short, canonical, reverse }
    }
}

pub(super) fn get_hostname(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &[]).map(|_| short().into())
}

pub(super) fn get_fqdn(call: &Call, context: &Context) -> Result<Value, Error> {
    Args::bind(call, &[])?;
    let short = short();
    Ok(reverse_or_last(&short, Some(&context.names).filter(|last| last.short == short)).into())
}

/// The name that the kernel has.
pub(crate) fn short() -> String {
    sysinfo::System::host_name().unwrap_or_else(|| "localhost".into())
}

fn canonical(short: &str) -> Result<Option<String>, LookupError> {
    let hints =
        AddrInfoHints { flags: AI_CANONNAME, socktype: SockType::Stream.into(), ..Default::default() };
    Ok(dns_lookup::getaddrinfo(Some(short), None, Some(hints))?.flatten().find_map(|answer| answer.canonname))
}

fn reverse_or_last(short: &str, last: Option<&Names>) -> String {
    match (reverse(short), last) {
        (Ok(Some(name)), _) => name,
        (Err(error), Some(last)) if is_unanswered(&error) => last.reverse.clone(),
        _ => short.to_owned(),
    }
}

fn reverse(short: &str) -> Result<Option<String>, LookupError> {
    let Some(address) = dns_lookup::lookup_host(short)?.next() else { return Ok(None) };
    let found = dns_lookup::lookup_addr(&address)?;
    if found.contains('.') {
        return Ok(Some(found));
    }
    Ok(dotted_alias(&read("/etc/hosts"), address).or(Some(found)))
}

/// "There is no such name" is an answer. A silent or failing server is not.
fn is_unanswered(error: &LookupError) -> bool {
    !matches!(error.kind(), LookupErrorKind::NoName | LookupErrorKind::NoData)
}

fn minion_id(reverse: &str, short: &str) -> String {
    let files = read("/etc/hostname") + "\n" + &read("/etc/hosts");
    let mut names = [reverse, short].into_iter().chain(own_names(&files)).map(str::to_owned);
    let address = || {
        let all = network::all_addresses(&Default::default()).ok()?;
        all.into_iter().find(|ip| ip.is_ipv4() && !ip.is_loopback())
    };
    let chosen = names.find(|name| !is_generic(name)).or_else(|| address().map(|ip| ip.to_string()));
    chosen.unwrap_or_else(|| "localhost".into())
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split('#').next().unwrap_or_default().split_whitespace().collect())
}

fn dotted_alias(hosts: &str, address: IpAddr) -> Option<String> {
    let row = rows(hosts).find(|row| row.first().is_some_and(|first| first.parse() == Ok(address)))?;
    row[1..].iter().find(|name| name.contains('.')).map(|name| (*name).to_owned())
}

/// The words that stand alone on a line, and the names of loopback addresses.
fn own_names(text: &str) -> impl Iterator<Item = &str> {
    let own = |row: &Vec<&str>| match row.as_slice() {
        [address, _, ..] => address.starts_with("127.") || *address == "::1",
        _ => true,
    };
    rows(text).filter(own).flatten()
}

/// Whether every host answers to this name.
fn is_generic(name: &str) -> bool {
    const STARTS: [&str; 8] = ["localhost", "ip6-", "ipv6-", "127.", "0.0.0.0", "::1", "fe00::", "fe02::"];
    name.is_empty() || STARTS.iter().any(|start| name.starts_with(start)) || name.ends_with(".ip6.arpa")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTS: &str = "127.0.0.1 localhost # a.b\n10.0.0.9 db\n\n127.0.1.1 web1 web1.example.com\n";

    #[test]
    fn an_alias_with_a_domain_beats_a_bare_name() {
        assert_eq!(dotted_alias(HOSTS, [127, 0, 1, 1].into()).unwrap(), "web1.example.com");
        assert_eq!(dotted_alias(HOSTS, [127, 0, 0, 1].into()), None);
    }

    #[test]
    fn a_host_called_localhost_takes_another_loopback_name() {
        assert_eq!(own_names(HOSTS).find(|name| !is_generic(name)), Some("web1"));
    }
}
