//! One `[venues.NAME]` table, applied to the venue's profile.

use std::sync::Arc;
use std::time::Duration;

use config::Value;
use moorline_actors::hub::{KeyName, OtherKeys, VenueSetup};
use moorline_actors::venue::{Profile, intern};

use super::document::{parse_toml, read_text};
use super::table::{DAY, HOUR, TENTH, Table, hint};
use super::{addresses, credential, proxy};
use crate::venues::{KINDS, Kind};

pub(crate) fn parse_profile(toml: &str) -> Result<Profile, String> {
    Value::from(parse_toml(toml)?).try_deserialize().map_err(|error| error.to_string())
}

/// `file` identifies the settings.
/// `read_gateway` is given the venue's name and kind, and says what other keys may do at its gateway, if it has one.
pub(super) fn read(
    name: &str,
    mut table: Table<'_>,
    own_kinds: &[Kind],
    file: &str,
    read_gateway: impl FnOnce(&'static str, &str, &mut Table<'_>) -> Option<OtherKeys>,
) -> Option<VenueSetup> {
    let name = intern(&name.to_lowercase());
    table.check_name("kind", name);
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
    let built = profile(&mut table, kind).and_then(|mut profile| {
        // A profile of the user's own may have capitals in its names.
        profile.environments = std::mem::take(&mut profile.environments)
            .into_iter()
            .map(|(name, own)| (name.to_lowercase(), own))
            .collect();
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
    let keys = credential::read_all(&mut table, &*venue, dry_run);
    let addresses =
        addresses::read(&mut table, &profile, &environment, keys.iter().any(|key| key.signer.is_some()));
    let connections = table.integer("connections", 1..=2).unwrap_or(1) as usize;
    profile
        .stream
        .refuses_connections(connections)
        .into_iter()
        .for_each(|reason| table.problem("connections", reason));
    let roots = addresses::roots(&mut table);
    let proxy = proxy::read(&mut table);
    let busy_poll = table.flag("busy_poll").unwrap_or(false);
    let inline = table.texts("inline").iter().map(|strategy| strategy.to_lowercase()).collect();
    let other_keys = read_gateway(name, kind.name, &mut table);

    let addresses = addresses?;
    // Live and paper may have one address, and must not share orders or limits.
    let mode = if environment == "live" { String::new() } else { format!(" {environment}") };
    let record = format!("{} {}{mode}", kind.name, addresses.rest.replace("://localhost", "://127.0.0.1"));
    let (settings_file, keys) = (file.to_owned(), keys.into_iter().map(Arc::new).collect());
    Some(VenueSetup {
        name,
        record,
        settings_file,
        settings_file_id: None,
        keys_at_address: Vec::new(),
        venue,
        profile,
        addresses,
        roots,
        proxy,
        connections,
        busy_poll,
        inline,
        dry_run,
        has_guests: other_keys.is_some(),
        other_keys: other_keys.unwrap_or_default(),
        keys,
    })
}

/// Tells each venue what it needs of the whole file to know whose a journal entry is.
pub(super) fn with_owners(mut venues: Vec<VenueSetup>, file_id: Option<&str>) -> Vec<VenueSetup> {
    let mut keys = Vec::new();
    for venue in &venues {
        let trading = venue.keys.iter().filter(|key| key.trading || venue.dry_run);
        keys.extend(trading.map(|key| (venue.record.clone(), KeyName::new(venue, key))));
    }
    for venue in &mut venues {
        let at_address = keys.iter().filter(|(record, _)| *record == venue.record);
        venue.keys_at_address = at_address.map(|(_, key)| key.clone()).collect();
        venue.settings_file_id = file_id.map(str::to_owned);
    }
    venues
}

/// The kind's own profile, or the one that the settings give as a file or as a table.
fn profile(table: &mut Table<'_>, kind: &Kind) -> Result<Profile, String> {
    match table.free("profile") {
        Some(serde_json::Value::String(path)) => {
            let profile = read_text(&table.resolve(&path)?).and_then(|text| parse_profile(&text));
            profile.map_err(|problem| format!("{path}: {problem}"))
        }
        Some(given) => serde_path_to_error::deserialize(given).map_err(|error| error.to_string()),
        None if kind.profile.is_empty() => Err("missing; `moorline init custom` writes an example".into()),
        None => parse_profile(kind.profile),
    }
}

/// Puts the user's figures in place of the profile's.
fn adjust(table: &mut Table<'_>, profile: &mut Profile) {
    profile.utilization = table.number("utilization", 0.01..=1.0).unwrap_or(profile.utilization);
    profile.timeout = table.duration("timeout", TENTH..=Duration::from_secs(120)).unwrap_or(profile.timeout);
    profile.settle_after = table.duration("settle_after", TENTH..=HOUR).unwrap_or(profile.settle_after);
    if let Some(hours) = table.free("hours") {
        profile.stream.hours =
            hours.try_into().map_err(|problem: String| table.problem("hours", problem)).unwrap_or_default();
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
        if let Some((_, limit)) = profile.limits.iter_mut().find(|(own, _)| own.eq_ignore_ascii_case(&name)) {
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

/// Refuses a strategy that is inline on several venues.
pub(super) fn with_one_host_each(root: &Table<'_>, venues: Vec<VenueSetup>) -> Vec<VenueSetup> {
    let mut hosts = std::collections::HashMap::new();
    for venue in &venues {
        for strategy in &venue.inline {
            if let Some(other) = hosts.insert(strategy, venue.name).filter(|other| *other != venue.name) {
                let problem =
                    format_args!("{strategy:?} is inline on {other} too, and can run on only one thread");
                root.problem(&format!("venues.{}.inline", venue.name), problem);
            }
        }
    }
    venues
}
