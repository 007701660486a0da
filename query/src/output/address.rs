//! Where another tool is to reach a host.
//!
//! Ansible runs templates in an inventory's text, and reads ranges and ports in its host names. So nothing
//! that a host published goes to such a tool unless it is a plain name or an IP address.

use std::net::IpAddr;

use consul_mine_layout::HostId;
use consul_mine_read::Host;

use crate::answer::own_address;

/// What [`own_address`] picks from the function's value. With no function, the id.
pub fn address(id: &HostId, host: &Host) -> Option<String> {
    let text = match host.value(0) {
        Some(value) => own_address(host.address(), value)?.as_str()?.to_owned(),
        None => id.to_string(),
    };
    (is_plain_name(&text) || text.parse::<IpAddr>().is_ok()).then_some(text)
}

pub fn is_plain_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-' | '_'))
}
