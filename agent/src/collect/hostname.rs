//! The host's names. Everything but [`short`] may wait for DNS.

use std::net::IpAddr;

use dns_lookup::{AddrInfoHints, SockType};
use nix::libc::AI_CANONNAME;
use serde_json::Value;

use super::{Args, Call, Error, network};

pub(super) fn get_hostname(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &[]).map(|_| short().into())
}

pub(super) fn get_fqdn(call: &Call) -> Result<Value, Error> {
    Args::bind(call, &[]).map(|_| reverse().into())
}

/// The name that the kernel has.
pub(crate) fn short() -> String {
    sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into())
}

/// The resolver's canonical name for the host, which is Salt's `fqdn` grain.
pub(super) fn canonical() -> String {
    let hints =
        AddrInfoHints { flags: AI_CANONNAME, socktype: SockType::Stream.into(), ..Default::default() };
    let answers = dns_lookup::getaddrinfo(Some(&short()), None, Some(hints));
    answers
        .ok()
        .and_then(|answers| answers.flatten().find_map(|answer| answer.canonname))
        .unwrap_or_else(reverse)
}

/// The name of the host's own address, which is Python's `socket.getfqdn()`.
fn reverse() -> String {
    let name = short();
    let found = dns_lookup::lookup_host(&name).ok().and_then(|mut addresses| {
        let address = addresses.next()?;
        Some((address, dns_lookup::lookup_addr(&address).ok()?))
    });
    match found {
        None => name,
        Some((_, found)) if found.contains('.') => found,
        Some((address, found)) => dotted_alias(&read("/etc/hosts"), address).unwrap_or(found),
    }
}

/// The id that a minion with none configured would choose.
pub(crate) fn minion_id() -> String {
    let files = read("/etc/hostname") + "\n" + &read("/etc/hosts");
    let names = [reverse(), short()].into_iter().chain(own_names(&files).map(str::to_owned));
    let address = || network::all_addresses().ok()?.into_iter().find(|ip| ip.is_ipv4() && !ip.is_loopback());
    let chosen = { names }.find(|name| !is_generic(name)).or_else(|| address().map(|ip| ip.to_string()));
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
