//! A network interface, and the shape that Salt gives it.

use std::net::{IpAddr, Ipv4Addr};

use serde_json::{Value, json};

pub(super) struct Interface {
    pub name: String,
    pub up: bool,
    pub hardware: Option<String>,
    pub parent: Option<String>,
    pub addresses: Vec<Address>,
}

#[derive(Clone)]
pub(super) struct Address {
    pub ip: IpAddr,
    pub prefix: u8,
    pub broadcast: Option<IpAddr>,
    pub label: Option<String>,
    pub scope: u8,
    /// Another address of the interface was in the same subnet first.
    pub secondary: bool,
}

impl Interface {
    /// In Salt's order: IPv4, IPv6, then the secondary ones.
    pub fn ips(&self) -> Vec<IpAddr> {
        let mut addresses: Vec<_> = self.addresses.iter().collect();
        addresses.sort_by_key(|address| (address.secondary, address.ip.is_ipv6()));
        addresses.iter().map(|address| address.ip).collect()
    }

    /// This interface's entry in `network.interfaces`.
    pub fn describe(&self) -> Value {
        let mut entry = json!({"up": self.up});
        for (key, text) in [("hwaddr", &self.hardware), ("parent", &self.parent)] {
            if let Some(text) = text {
                entry[key] = text.as_str().into();
            }
        }
        for group in ["inet", "inet6", "secondary"] {
            let members = self.addresses.iter().filter(|address| address.group() == group);
            let members: Vec<_> = members.map(Address::describe).collect();
            if !members.is_empty() {
                entry[group] = members.into();
            }
        }
        entry
    }
}

impl Address {
    fn group(&self) -> &'static str {
        match self.ip {
            _ if self.secondary => "secondary",
            IpAddr::V4(_) => "inet",
            IpAddr::V6(_) => "inet6",
        }
    }

    fn describe(&self) -> Value {
        if self.ip.is_ipv6() {
            let scope = match self.scope {
                0 => "global".to_owned(),
                200 => "site".to_owned(),
                253 => "link".to_owned(),
                254 => "host".to_owned(),
                other => other.to_string(),
            };
            return json!({"address": self.ip, "prefixlen": self.prefix.to_string(), "scope": scope});
        }
        let netmask = Ipv4Addr::from(!u32::MAX.unbounded_shr(self.prefix.into()));
        let mut entry =
            json!({"address": self.ip, "netmask": netmask, "broadcast": self.broadcast, "label": self.label});
        if self.secondary {
            entry["type"] = "inet".into();
        }
        entry
    }
}
