//! Address and subnet targets.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde_json::Value;

use crate::Grains;

#[derive(Debug)]
pub enum Subnet {
    Address(IpAddr),
    Network(IpNet),
}

impl Subnet {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let invalid = || "this is neither an IP address nor a subnet such as 10.0.0.0/24".to_owned();
        let Some((address, mask)) = text.split_once('/') else {
            return text.parse().map(Self::Address).map_err(|_| invalid());
        };
        let address: IpAddr = address.parse().map_err(|_| invalid())?;
        let length = match mask.parse::<Ipv4Addr>() {
            Ok(mask) if address.is_ipv4() => {
                ipnet::ipv4_mask_to_prefix(mask).or_else(|_| ipnet::ipv4_mask_to_prefix(!mask)).ok()
            }
            _ => mask.parse().ok(),
        };
        let network = length.and_then(|length| IpNet::new(address, length).ok()).ok_or_else(invalid)?;
        if network != network.trunc() {
            return Err(format!("the subnet has host bits set; did you mean {}?", network.trunc()));
        }
        Ok(Self::Network(network))
    }

    /// The grain that holds the addresses to look at.
    pub fn grain(&self) -> &'static str {
        match self {
            Self::Address(IpAddr::V4(_)) | Self::Network(IpNet::V4(_)) => "ipv4",
            _ => "ipv6",
        }
    }

    pub fn matches(&self, grains: &Grains) -> bool {
        let addresses = match grains.get(self.grain()) {
            Some(Value::Array(addresses)) => addresses.as_slice(),
            other => other.map(std::slice::from_ref).unwrap_or_default(),
        };
        addresses.iter().filter_map(Value::as_str).any(|text| match self {
            Self::Address(address) => text.parse() == Ok(*address),
            Self::Network(network) => {
                let unscoped = text.split_once('%').map_or(text, |(address, _)| address);
                unscoped.parse().is_ok_and(|address: IpAddr| network.contains(&address))
            }
        })
    }
}
