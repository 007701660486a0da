//! Asks the kernel for its interfaces, as `ip addr` does.
//!
//! `getifaddrs`, and so every crate built on it, drops what Salt reports: which addresses are secondary,
//! their scope, and an interface's parent.

use std::fmt::Debug;
use std::net::IpAddr;

use neli::consts::nl::{NlmF, Nlmsg};
use neli::consts::rtnl::{Ifa, IfaF, Iff, Ifla, RtAddrFamily, RtScope, Rtm};
use neli::consts::socket::NlFamily;
use neli::nl::{NlPayload, NlmsghdrBuilder};
use neli::rtnl::{Ifaddrmsg, IfaddrmsgBuilder, Ifinfomsg, IfinfomsgBuilder};
use neli::socket::synchronous::NlSocketHandle;
use neli::utils::Groups;
use neli::{FromBytesWithInput, Size, ToBytes};

use super::Error;
use super::interfaces::{Address, Interface};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// How often a listing is started again because the interfaces changed under it.
const TRIES: usize = 5;

pub(super) fn interfaces() -> Result<Vec<Interface>, Error> {
    read().map_err(|error| Error::cannot("list the network interfaces", error))
}

fn read() -> Outcome<Vec<Interface>> {
    let socket = NlSocketHandle::connect(NlFamily::Route, None, Groups::empty())?;
    let all_links = IfinfomsgBuilder::default().ifi_family(RtAddrFamily::Unspecified).build()?;
    let links = dump(&socket, Rtm::Getlink, all_links, link)?;
    let all_addresses = IfaddrmsgBuilder::default()
        .ifa_family(RtAddrFamily::Unspecified)
        .ifa_prefixlen(0)
        .ifa_scope(RtScope::Universe)
        .ifa_index(0)
        .build()?;
    let addresses = dump(&socket, Rtm::Getaddr, all_addresses, address)?;
    let assemble = |link: &Link| Interface {
        name: link.name.clone(),
        up: link.up,
        hardware: link.hardware.clone(),
        parent: link.parent.map(|parent| match links.iter().find(|other| other.index == parent) {
            _ if parent == 0 => "NONE".to_owned(),
            Some(other) if !link.parent_elsewhere => other.name.clone(),
            _ => format!("if{parent}"),
        }),
        addresses: addresses
            .iter()
            .filter(|(index, _)| *index == link.index)
            .map(|(_, a)| a.clone())
            .collect(),
    };
    Ok(links.iter().map(assemble).collect())
}

fn dump<M, T>(socket: &NlSocketHandle, kind: Rtm, request: M, parse: fn(&M) -> Option<T>) -> Outcome<Vec<T>>
where
    M: Debug + Size + ToBytes + FromBytesWithInput<Input = usize>,
{
    let request = NlmsghdrBuilder::default()
        .nl_type(kind)
        .nl_flags(NlmF::REQUEST | NlmF::DUMP)
        .nl_payload(NlPayload::Payload(request))
        .build()?;
    for _ in 0..TRIES {
        socket.send(&request)?;
        let (mut found, mut done, mut torn) = (Vec::new(), false, false);
        while !done {
            for message in socket.recv::<u16, M>()?.0 {
                let message = message?;
                if let NlPayload::Err(error) = message.nl_payload() {
                    return Err(std::io::Error::from_raw_os_error(-error.error()).into());
                }
                done |= *message.nl_type() == u16::from(Nlmsg::Done);
                torn |= message.nl_flags().contains(NlmF::DUMP_INTR);
                found.extend(message.get_payload().and_then(parse));
            }
        }
        if !torn {
            return Ok(found);
        }
    }
    Err("they keep changing".into())
}

struct Link {
    index: u32,
    name: String,
    up: bool,
    hardware: Option<String>,
    parent: Option<u32>,
    /// The parent is in another network namespace, where its index means something else.
    parent_elsewhere: bool,
}

fn link(message: &Ifinfomsg) -> Option<Link> {
    let attribute = |kind| {
        let found = message.rtattrs().iter().find(|attribute| *attribute.rta_type() == kind);
        found.map(|attribute| attribute.rta_payload().as_ref())
    };
    Some(Link {
        index: message.ifi_index().cast_unsigned(),
        name: text(attribute(Ifla::Ifname)?),
        up: message.ifi_flags().contains(Iff::UP),
        hardware: attribute(Ifla::Address).map(hardware_address),
        parent: attribute(Ifla::Link).and_then(|bytes| bytes.try_into().ok()).map(u32::from_ne_bytes),
        parent_elsewhere: attribute(Ifla::LinkNetnsid).is_some(),
    })
}

fn address(message: &Ifaddrmsg) -> Option<(u32, Address)> {
    let attribute = |kind| {
        let found = message.rtattrs().iter().find(|attribute| *attribute.rta_type() == kind);
        found.map(|attribute| attribute.rta_payload().as_ref())
    };
    // On a point-to-point link, `Address` is the other end's, and so is the prefix.
    let far = attribute(Ifa::Address).and_then(ip);
    let near = attribute(Ifa::Local).and_then(ip).or(far)?;
    let address = Address {
        ip: near,
        prefix: if far.is_none_or(|far| far == near) { *message.ifa_prefixlen() } else { 32 },
        broadcast: attribute(Ifa::Broadcast).and_then(ip),
        label: attribute(Ifa::Label).map(text),
        scope: (*message.ifa_scope()).into(),
        // For IPv6 the same bit means "temporary".
        secondary: near.is_ipv4() && message.ifa_flags().contains(IfaF::SECONDARY),
    };
    Some((*message.ifa_index(), address))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

/// A tunnel's hardware address is an IP address.
fn hardware_address(bytes: &[u8]) -> String {
    let hex = || bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":");
    ip(bytes).map_or_else(hex, |ip| ip.to_string())
}
