//! Where a venue answers, and whom to trust there.

use moorline_actors::venue::{Addresses, Profile};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use url::{Host, Url};

use super::table::{Table, hint};

/// The environment's addresses, or those that `url` puts in their place.
pub(super) fn read(
    table: &mut Table<'_>,
    profile: &Profile,
    environment: &str,
    has_keys: bool,
) -> Option<Addresses> {
    let (url, allowed_host) = (table.text("url"), table.text("allow_plain_http"));
    let Some(own) = profile.environments.get(environment) else {
        let choices: Vec<_> = profile.environments.keys().map(String::as_str).collect();
        table.problem(
            "environment",
            format_args!("this venue has no {environment:?}; {}", hint(environment, &choices)),
        );
        return None;
    };
    // A profile of the user's own has its address checked as `url` is.
    let (given, url) = (url.is_some(), url.unwrap_or_else(|| own.rest.clone()));
    if url.is_empty() && !given {
        return Some(own.clone());
    }
    let key = if given { "url".into() } else { format!("profile.environments.{environment}.rest") };
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == format!("{}/", url.origin().ascii_serialization())
    };
    let Some(url) = Url::parse(&url).ok().filter(is_origin) else {
        table.problem(&key, "write only a scheme, a host and a port, such as \"http://127.0.0.1:9000\"");
        return None;
    };
    let loopback = match url.host()? {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    };
    let host = url.host_str()?;
    if has_keys
        && url.scheme() == "http"
        && !loopback
        && !allowed_host.is_some_and(|allowed| allowed.eq_ignore_ascii_case(host))
    {
        table.problem(
            &key,
            format_args!("keys would travel unencrypted; use https, or add allow_plain_http = \"{host}\""),
        );
    }
    let rest = url.origin().ascii_serialization();
    let socket = |own: &str| match Url::parse(own) {
        Ok(own) if given => {
            format!("{}{}", rest.replacen("http", "ws", 1), &own[url::Position::BeforePath..])
        }
        _ => own.to_owned(),
    };
    Some(Addresses { stream: socket(&own.stream), private: socket(&own.private), rest, ..own.clone() })
}

/// The certificates in `ca_file`, if there is one.
pub(super) fn roots(table: &mut Table<'_>) -> Vec<CertificateDer<'static>> {
    let Some(path) = table.path("ca_file") else { return Vec::new() };
    let roots = CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .unwrap_or_default();
    if roots.is_empty() {
        table.problem(
            "ca_file",
            format_args!("no certificate can be read from {}; give a PEM file", path.display()),
        );
    }
    roots
}
