//! The `[access]` table, and the addresses that it lets us listen on.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use url::Host;

use super::table::Table;
use crate::access::Access;

pub(super) fn read(mut table: Table<'_>) -> Access {
    let token = table.text("token");
    let fits_a_url = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    if token.as_ref().is_some_and(|token| token.len() < 16 || !token.chars().all(fits_a_url)) {
        table.problem("token", "use 16 or more random letters, digits, `-` and `_`");
    }
    let (mut allow, mut hosts) = (Vec::new(), Vec::new());
    for text in table.texts("allow") {
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(range) => allow.push(range),
            Err(_) => {
                table.problem("allow", format_args!("{text:?} is not a range such as \"172.17.0.0/16\""))
            }
        }
    }
    for text in table.texts("hosts") {
        match Host::parse(&text) {
            Ok(host) => hosts.push(host.to_string()),
            Err(_) => {
                table.problem("hosts", format_args!("{text:?} is not a host name; leave out scheme and port"))
            }
        }
    }
    Access { token: token.map(Into::into), allow, hosts }
}

/// The address that `text`, the value of `key`, says to listen on, if `access` allows that.
pub(super) fn listen_address(
    table: &Table<'_>,
    key: &str,
    text: &str,
    access: &Access,
) -> Option<SocketAddr> {
    let Ok(address) = text.to_lowercase().replacen("localhost:", "127.0.0.1:", 1).parse() else {
        table.problem(key, format_args!("{text:?} is not an address and port, such as \"127.0.0.1:8101\""));
        return None;
    };
    access.refuses_to_listen(address).into_iter().for_each(|reason| table.problem(key, reason));
    Some(address)
}
