//! The `[shared]` table: one limit over several hosts.

use redis::{Client, TlsCertificates};

use super::table::Table;

/// It holds Redis's password, so it has no `Debug`.
#[derive(Clone)]
pub(crate) struct Shared {
    pub client: Client,
    /// The name of this host's public address, if hosts do not all have the same one.
    pub ip: Option<String>,
}

pub(super) fn read(mut table: Table<'_>) -> Option<Shared> {
    let has_redis = table.has("redis");
    let (url, ip, ca_file) = (table.text("redis"), table.text("ip"), table.path("ca_file"));
    if !has_redis && (ip.is_some() || ca_file.is_some()) {
        table.problem("redis", "missing; add redis = \"redis://HOST:6379\", or remove [shared]");
    }
    if ip.as_ref().is_some_and(|name| name.is_empty() || name.contains('/')) {
        table.problem("ip", "write a name without `/`, the same on every host behind that address");
    }
    let client = match ca_file.map(std::fs::read) {
        None => Client::open(url?),
        Some(Ok(roots)) => {
            Client::build_with_tls(url?, TlsCertificates { client_tls: None, root_cert: Some(roots) })
        }
        Some(Err(error)) => {
            table.problem("ca_file", format_args!("it cannot be read: {error}; give a PEM file"));
            return None;
        }
    };
    // The library's error may quote the address, and the password in it.
    let unusable = |_| {
        table.problem(
            "redis",
            "write redis://[:PASSWORD@]HOST[:PORT], or rediss://... for TLS, which `ca_file` needs",
        )
    };
    Some(Shared { client: client.map_err(unusable).ok()?, ip: ip.map(|name| name.to_lowercase()) })
}
