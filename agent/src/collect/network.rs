//! `network.ip_addrs`, `ip_addrs6`, `interfaces` and `interface_ip`.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use consul_mine_target::Glob;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::interfaces::Interface;
use super::{Args, Call, Context, Error, netlink};

/// The interfaces that `ignore_interfaces` leaves out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IgnoredInterfaces(Vec<Glob>);

impl IgnoredInterfaces {
    pub fn new(globs: &[String]) -> Self {
        Self(globs.iter().map(|glob| Glob::new(glob)).collect())
    }

    fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|glob| glob.matches(name))
    }

    /// The host's interfaces, less these.
    pub(super) fn others(&self) -> Result<Vec<Interface>, Error> {
        let mut interfaces = netlink::interfaces()?;
        interfaces.retain(|interface| !self.contains(&interface.name));
        Ok(interfaces)
    }
}

/// The address of the default route. This asks only the kernel's routing table.
pub fn default_address() -> Option<IpAddr> {
    local_ip_address::local_ip().or_else(|_| local_ip_address::local_ipv6()).ok()
}

pub(super) fn ip_addrs(call: &Call, context: &Context) -> Result<Value, Error> {
    let mut args = Args::bind(call, &["interface", "include_loopback", "cidr", "type"])?;
    let subnet = subnet(&mut args)?;
    // As in Salt, a subnet overrides the type.
    let private = match args.text("type")?.filter(|_| subnet.is_none()).as_deref() {
        None => None,
        Some("private") => Some(true),
        Some("public") => Some(false),
        Some(_) => return Err(args.bad("type", "must be public or private")),
    };
    let wanted = |ip: &IpAddr| matches!(ip, IpAddr::V4(ip) if private.is_none_or(|is| is == is_private(*ip)));
    Ok(json!(select(&mut args, subnet, context)?.into_iter().filter(wanted).collect::<Vec<_>>()))
}

pub(super) fn ip_addrs6(call: &Call, context: &Context) -> Result<Value, Error> {
    let mut args = Args::bind(call, &["interface", "include_loopback", "cidr"])?;
    let subnet = subnet(&mut args)?;
    Ok(json!(select(&mut args, subnet, context)?.into_iter().filter(IpAddr::is_ipv6).collect::<Vec<_>>()))
}

pub(super) fn interfaces(call: &Call, context: &Context) -> Result<Value, Error> {
    Args::bind(call, &[])?;
    Ok(context.ignored.others()?.iter().map(|interface| (&interface.name, interface.describe())).collect())
}

pub(super) fn interface_ip(call: &Call) -> Result<Value, Error> {
    let name = Args::bind(call, &["iface"])?.required_text("iface")?;
    let interface = netlink::interfaces()?.into_iter().find(|interface| interface.name == name);
    let interface = interface.ok_or_else(|| Error::Failed(format!("there is no interface {name}")))?;
    Ok(interface.ips().into_iter().find(IpAddr::is_ipv4).map(|ip| ip.to_string()).unwrap_or_default().into())
}

pub(super) fn all_addresses(ignored: &IgnoredInterfaces) -> Result<BTreeSet<IpAddr>, Error> {
    let named = local_ip_address::list_afinet_netifas();
    Ok(named
        .map_err(|error| Error::cannot("list the addresses", error))?
        .into_iter()
        .filter(|(label, _)| !ignored.contains(label.split(':').next().unwrap_or(label)))
        .map(|(_, ip)| ip)
        .collect())
}

fn select(args: &mut Args<'_>, subnet: Option<IpNet>, context: &Context) -> Result<BTreeSet<IpAddr>, Error> {
    let mut addresses = match args.list("interface")? {
        None => all_addresses(&context.ignored)?,
        // local-ip-address names an address by its label (`eth0:1`), and Salt by its interface.
        Some(patterns) => {
            let globs: Vec<_> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
            let named = |interface: &&Interface| globs.iter().any(|glob| glob.matches(&interface.name));
            netlink::interfaces()?.iter().filter(named).flat_map(Interface::ips).collect()
        }
    };
    let loopback = args.flag("include_loopback", false);
    addresses.retain(|ip| (loopback || !ip.is_loopback()) && subnet.is_none_or(|subnet| subnet.contains(ip)));
    Ok(addresses)
}

fn subnet(args: &mut Args<'_>) -> Result<Option<IpNet>, Error> {
    let Some(text) = args.text("cidr")?.filter(|text| !text.is_empty()) else { return Ok(None) };
    match parse_subnet(&text) {
        Some(subnet) if subnet == subnet.trunc() => Ok(Some(subnet)),
        Some(subnet) => Err(args.bad("cidr", &format!("has host bits set; write {}", subnet.trunc()))),
        None => Err(args.bad("cidr", "must be a subnet, such as 10.0.0.0/8")),
    }
}

fn parse_subnet(text: &str) -> Option<IpNet> {
    let Some((address, size)) = text.split_once('/') else {
        return text.parse::<IpAddr>().ok().map(IpNet::from);
    };
    match size.parse() {
        Ok(prefix) => IpNet::new(address.parse().ok()?, prefix).ok(),
        Err(_) => IpNet::with_netmask(address.parse().ok()?, size.parse().ok()?).ok(),
    }
}

/// Python's wider sense of private: whatever IANA lists as not reachable from the internet, except for the
/// carriers' 100.64.0.0/10.
fn is_private(ip: Ipv4Addr) -> bool {
    let reserved = match ip.octets() {
        [192, 0, 0, last] => last != 9 && last != 10,
        octets => matches!(octets, [0 | 240.., ..] | [198, 18 | 19, ..]),
    };
    reserved || ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_documentation()
}
