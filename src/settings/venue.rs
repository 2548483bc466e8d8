//! One `[venues.NAME]` table, applied to the venue's profile.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use config::{Config, File, FileFormat};
use moorline_actors::hub::{Caps, KeySetup, VenueSetup};
use moorline_actors::venue::{Addresses, KeySettings, Profile, Venue, intern};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::ExposeSecret;
use url::{Host, Url};

use super::table::{Table, hint};
use crate::venues::{KINDS, Kind};

const TENTH: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

pub(crate) fn parse_profile(toml: &str) -> Result<Profile, config::ConfigError> {
    Config::builder().add_source(File::from_str(toml, FileFormat::Toml)).build()?.try_deserialize()
}

fn check_name(table: &Table<'_>, key: &str, name: &str) {
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') {
        table.problem(key, format_args!("{name:?} is not a usable name; use letters, digits, `-` and `_`"));
    }
}

/// `file` identifies the settings, and relative paths begin in `folder`.
/// `read_gateway` is given the venue's name and kind, and says whether it has a gateway.
pub(super) fn read(
    name: &str,
    mut table: Table<'_>,
    own_kinds: &[Kind],
    file: &str,
    folder: &Path,
    read_gateway: impl FnOnce(&'static str, &str, &mut Table<'_>) -> bool,
) -> Option<VenueSetup> {
    let name = intern(&name.to_lowercase());
    check_name(&table, "kind", name);
    let kind_name = table.text("kind").unwrap_or_else(|| name.to_owned());
    let kinds = own_kinds.iter().chain(KINDS);
    let Some(kind) = kinds.clone().find(|kind| kind.name.eq_ignore_ascii_case(&kind_name)) else {
        let kinds: Vec<_> = kinds.map(|kind| kind.name).collect();
        table.problem(
            "kind",
            format_args!("{kind_name:?} is not a kind of venue; {}", hint(&kind_name, &kinds)),
        );
        table.abandon();
        return None;
    };
    let environment = table.text("environment").unwrap_or_else(|| "live".into()).to_lowercase();
    let built = profile(&mut table, kind, folder).and_then(|mut profile| {
        profile.environments.get(&environment).cloned().into_iter().for_each(|own| profile.enter(&own));
        profile.check()?;
        adjust(&mut table, &mut profile);
        Ok(((kind.build)(&environment, &mut profile)?, profile))
    });
    let Ok((venue, profile)) = built.map_err(|problem| table.problem("profile", problem)) else {
        table.abandon();
        return None;
    };

    let dry_run = table.flag("dry_run").unwrap_or(false);
    let mut keys: Vec<_> = table
        .tables("credentials")
        .into_iter()
        .map(|(name, table)| credential(&name, table, &*venue, dry_run))
        .collect();
    let addresses =
        addresses(&mut table, &profile, &environment, keys.iter().any(|key| key.signer.is_some()));
    if dry_run && keys.is_empty() {
        let (account, caps) = ("main".into(), Caps::default());
        keys.push(KeySetup {
            name: "main",
            account,
            signer: None,
            trading: false,
            withdrawals: false,
            cancel_on_exit: false,
            caps,
        });
    }
    let connections = table.integer("connections", 1..=2).unwrap_or(1) as usize;
    profile
        .stream
        .refuses_connections(connections)
        .into_iter()
        .for_each(|reason| table.problem("connections", reason));
    let roots = table.text("ca_file").map(|path| roots(&table, &folder.join(path))).unwrap_or_default();
    let has_guests = read_gateway(name, kind.name, &mut table);

    let addresses = addresses?;
    // Live and paper may have one address, and must not share orders or limits.
    let mode = if environment == "live" { String::new() } else { format!(" {environment}") };
    let record = format!("{} {}{mode}", kind.name, addresses.rest.replace("://localhost", "://127.0.0.1"));
    let (settings_file, keys) = (file.to_owned(), keys.into_iter().map(Arc::new).collect());
    Some(VenueSetup {
        name,
        record,
        settings_file,
        venue,
        profile,
        addresses,
        roots,
        connections,
        dry_run,
        has_guests,
        keys,
    })
}

/// The kind's own profile, or the one that the settings give as a file or as a table.
fn profile(table: &mut Table<'_>, kind: &Kind, folder: &Path) -> Result<Profile, String> {
    match table.free("profile") {
        Some(serde_json::Value::String(path)) => {
            let text =
                std::fs::read_to_string(folder.join(&path)).map_err(|error| format!("{path}: {error}"))?;
            parse_profile(text.trim_start_matches('\u{feff}')).map_err(|error| format!("{path}: {error}"))
        }
        Some(given) => serde_path_to_error::deserialize(given).map_err(|error| error.to_string()),
        None if kind.profile.is_empty() => Err("missing; `moorline init custom` writes an example".into()),
        None => parse_profile(kind.profile).map_err(|error| error.to_string()),
    }
}

fn addresses(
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

fn roots(table: &Table<'_>, path: &Path) -> Vec<CertificateDer<'static>> {
    let roots = CertificateDer::pem_file_iter(path)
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

/// Puts the user's figures in place of the profile's.
fn adjust(table: &mut Table<'_>, profile: &mut Profile) {
    profile.utilization = table.number("utilization", 0.01..=1.0).unwrap_or(profile.utilization);
    profile.timeout = table.duration("timeout", TENTH..=Duration::from_secs(120)).unwrap_or(profile.timeout);
    profile.settle_after = table.duration("settle_after", TENTH..=HOUR).unwrap_or(profile.settle_after);
    if let Some(hours) = table.text("hours") {
        profile.stream.hours =
            hours.parse().map_err(|problem| table.problem("hours", problem)).unwrap_or_default();
    }
    let balances = table.sums("dry_run_balances");
    if !balances.is_empty() {
        profile.dry_run_balances = balances.into_iter().collect();
    }

    let (mut settings, stream) = (table.table("stream"), &mut profile.stream);
    stream.ping_every =
        settings.duration("ping_every", TENTH..=Duration::from_secs(100)).unwrap_or(stream.ping_every);
    stream.pong_within = settings.duration("pong_within", TENTH..=HOUR).unwrap_or(stream.pong_within);
    stream.stale_after = settings.duration("stale_after", TENTH..=DAY).unwrap_or(stream.stale_after);
    let cap = settings.integer("subscription_cap", 1..=100_000);
    stream.subscription_cap = cap.map_or(stream.subscription_cap, |cap| cap as usize);
    stream.rotate_after =
        settings.duration("rotate_after", Duration::from_secs(1)..=365 * DAY).unwrap_or(stream.rotate_after);

    for (name, mut settings) in table.tables("limits") {
        let (max, per) = (settings.integer("max", 1..=1_000_000_000), settings.duration("per", TENTH..=DAY));
        if let Some(limit) = profile.limits.get_mut(&name.to_lowercase()) {
            (limit.max, limit.per, limit.overridden) =
                (max.unwrap_or(limit.max), per.unwrap_or(limit.per), true);
        } else {
            let choices: Vec<_> = profile.limits.keys().map(String::as_str).collect();
            table.problem(
                &format!("limits.{name}"),
                format_args!("this venue has no such limit; {}", hint(&name, &choices)),
            );
        }
    }
}

fn credential(name: &str, mut table: Table<'_>, venue: &dyn Venue, dry_run: bool) -> KeySetup {
    check_name(&table, "key", name);
    let keyless = dry_run && !table.has("key") && !table.has("secret");
    let (key, secret) = if keyless { (None, None) } else { (table.secret("key"), table.secret("secret")) };
    if key.as_ref().is_some_and(|key| !key.expose_secret().chars().all(|c| c.is_ascii_graphic())) {
        table.problem("key", "it holds a space, a line break or an invisible character; paste it again");
    }
    let account = table.text("account");
    let options = venue.key_options().iter().filter_map(|name| Some((*name, table.text(name)?))).collect();
    let signer = key.zip(secret).and_then(|(key, secret)| {
        let settings = KeySettings { key, secret, account: account.clone(), options };
        venue.key(&settings).map_err(|bad| table.problem(bad.setting, bad.problem)).ok()
    });
    let (trading, withdrawals) =
        (table.flag("trading").unwrap_or(false), table.flag("withdrawals").unwrap_or(false));
    if withdrawals && !trading {
        table.problem("withdrawals", "it needs `trading = true` as well");
    }
    let caps = Caps {
        order_value: table.sums("max_order_value").into_iter().collect(),
        period_value: table.sums("max_period_value").into_iter().collect(),
        period: table.duration("period", Duration::from_secs(1)..=31 * DAY).unwrap_or(DAY),
        open_orders: table.integer("max_open_orders", 0..=1_000_000),
    };
    let account = account.unwrap_or_else(|| "main".into()).to_lowercase();
    let cancel_on_exit = table.flag("cancel_on_exit").unwrap_or(false);
    KeySetup {
        name: intern(&name.to_lowercase()),
        account,
        signer,
        trading,
        withdrawals,
        cancel_on_exit,
        caps,
    }
}
