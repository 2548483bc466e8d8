//! `moorline check`.

use std::process::ExitCode;
use std::time::Duration;

use humantime::format_duration;
use moorline_actors::hub::{Caps, KeySetup, VenueSetup};
use moorline_actors::venue::Scope;

use super::output::say;
use super::{Outcome, SettingsFile};
use crate::{CallError, Client, NotSent, Runtime, Settings, store};

pub(super) async fn run(file: &SettingsFile, connect: bool) -> Outcome {
    let settings = Settings::load(file.path())?;
    say(format_args!("{} is valid.\nState directory: {}", settings.file, settings.state_dir.display()))?;
    if store::halting::is_halted(&settings.state_dir) {
        say("New orders are halted; `moorline resume` allows them.")?;
    }
    // One that exists must be usable. A mere check does not create one.
    if !connect && settings.state_dir.exists() {
        store::open(&store::Location::on_host(settings.state_dir.clone()))?;
    }
    let redis_outage = if connect { store::open(&settings.location())?.redis_outage } else { None };
    if let Some(outage) = &redis_outage {
        say(format_args!("FAILED: {outage}"))?;
    }
    let running = connect.then(|| Runtime::new(settings.clone().without_ports()).start()).transpose()?;
    let client = running.as_ref().map(|running| running.client("(check)").0);
    let mut well = redis_outage.is_none();
    for venue in &settings.venues {
        say(format_args!(
            "\n{}: {}{}",
            venue.name,
            venue.addresses.rest,
            if venue.dry_run { " (dry run)" } else { "" }
        ))?;
        if let Some(proxy) = &venue.proxy.proxy {
            say(format_args!("  proxy: {proxy}"))?;
        }
        if let Some(warning) = &venue.proxy.warning {
            say(format_args!("  warning: {warning}"))?;
        }
        well &= limits(venue, client.as_ref()).await?;
        for key in venue.keys.iter().filter(|key| key.signer.is_some()) {
            let verdict = match &client {
                Some(_) if venue.dry_run => "; not tried in a dry run".into(),
                Some(client) => match client.balances(&format!("{}/{}", venue.name, key.name)).await {
                    Ok(_) => "; accepted by the venue".into(),
                    Err(CallError::NotSent(NotSent::Unsupported(_))) => {
                        "; not tried, for want of a call".into()
                    }
                    Err(error) => {
                        well = false;
                        format!("; FAILED: {error}")
                    }
                },
                None => String::new(),
            };
            say(format_args!(
                "  credential {}: account {}, {}{verdict}",
                key.name,
                key.account,
                powers(key)
            ))?;
            for cap in caps(key) {
                say(format_args!("    {cap}"))?;
            }
        }
    }
    Ok(if well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn powers(key: &KeySetup) -> &'static str {
    match (key.trading, key.withdrawals) {
        (true, true) => "may trade and withdraw",
        (true, false) => "may trade",
        _ => "read-only",
    }
}

/// A line for each of a key's caps.
fn caps(key: &KeySetup) -> Vec<String> {
    let Caps { order_value, period_value, period, open_orders } = &key.caps;
    let period = format_duration(*period);
    let mut lines = Vec::new();
    for (currency, most) in order_value {
        lines.push(format!("max_order_value: {} {currency}", most.normalize()));
    }
    for (currency, most) in period_value {
        lines.push(format!("max_period_value: {} {currency} in {period}", most.normalize()));
    }
    lines.extend(open_orders.map(|most| format!("max_open_orders: {most}")));
    if lines.is_empty() && key.trading {
        lines.push("no caps".into());
    }
    lines
}

/// Prints the limits: the venue's own with a client, else the profile's. False if the venue cannot be reached.
async fn limits(venue: &VenueSetup, client: Option<&Client>) -> Result<bool, super::Failure> {
    let scope = |scope| if scope == Scope::Ip { "ip" } else { "account" };
    let configured = venue
        .profile
        .limits
        .iter()
        .map(|(name, limit)| (format!("{}/{name}", scope(limit.scope)), limit.max, limit.per));
    let limits: Vec<(String, u64, Duration)> = match client {
        None => configured.collect(),
        Some(client) => match client.limits(venue.name).await {
            Ok(limits) => limits,
            Err(error) => return say(format_args!("  FAILED: {error}")).map(|_| false),
        },
    };
    for (name, max, per) in limits {
        let ordinary = ((max as f64 * venue.profile.utilization + 1e-9) as u64).max(1);
        say(format_args!(
            "  {name:<40} {max:>7} per {:<5} ({ordinary} for all but cancels)",
            format_duration(per).to_string()
        ))?;
    }
    Ok(true)
}
