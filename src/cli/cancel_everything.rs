//! The second half of `moorline halt --cancel`: closes the open orders of every trading key in the file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;

use super::orders::CALLER;
use super::output::Lines;
use super::waiting::Patience;
use super::{Failure, SettingsFile, for_command, start_in_any_state, unless_interrupted};
use crate::signals::Signals;
use crate::{CallError, Client, Order, Settings};

/// An order that was on its way at the halt may arrive after the cancel, so this many rounds are made while any is listed.
const MOST_ROUNDS: u32 = 4;
/// Together these outlast the time by which a venue's list may trail.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
const LIST_WITHIN: Duration = Duration::from_secs(5);

/// The settings with only the venues that can hold real orders of ours, and their trading keys as `VENUE/CREDENTIAL`.
fn trading_keys(file: &SettingsFile) -> Result<(Settings, Vec<String>), Failure> {
    let mut settings = Settings::load(file.path())?;
    for venue in settings.venues.iter().filter(|venue| venue.dry_run) {
        eprintln!("note: {} is a dry run, so nothing is cancelled there", venue.name);
    }
    settings.venues.retain(|venue| !venue.dry_run && venue.keys.iter().any(|key| key.trading));
    let keys = settings.venues.iter().flat_map(|venue| {
        venue.keys.iter().filter(|key| key.trading).map(|key| format!("{}/{}", venue.name, key.name))
    });
    let keys = keys.collect();
    Ok((for_command(settings), keys))
}

async fn open_orders(client: &Client, key: &str) -> Result<Vec<Order>, String> {
    let listed = tokio::time::timeout(LIST_WITHIN, client.open_orders(key, None)).await;
    listed.map_err(|_| "no list came in time".to_owned())?.map_err(|error| error.to_string())
}

/// Returns how many orders it cancelled, or `None` if the venue keeps listing some.
async fn cancel_until_none_is_listed(client: &Client, key: &str) -> Result<Option<usize>, CallError> {
    let mut count = 0;
    for _ in 0..MOST_ROUNDS {
        count += client.cancel_all(key, None).await?;
        // The venue has confirmed that all are closed, so a list that cannot be had is no failure.
        if open_orders(client, key).await.unwrap_or_default().is_empty() {
            return Ok(Some(count));
        }
        tokio::time::sleep(BETWEEN_ROUNDS).await;
    }
    Ok(None)
}

pub(super) async fn run(
    file: &SettingsFile,
    patience: &Patience,
    mut signals: Signals,
) -> Result<(), Failure> {
    let (settings, keys) = trading_keys(file)?;
    if keys.is_empty() {
        eprintln!(
            "note: {} has no key that may place real orders, so there is nothing to cancel",
            settings.file
        );
        return Ok(());
    }
    let running = start_in_any_state(settings)?;
    let (client, _events) = running.client(CALLER);
    let unfinished = RefCell::new(BTreeSet::from_iter(&keys));
    let cancel = async |key: &String| match cancel_until_none_is_listed(&client, key).await {
        Ok(Some(count)) => {
            unfinished.borrow_mut().remove(key);
            let mut lines = Lines::new(false);
            lines.cancelled(key, count);
            // The other keys' cancels must go on even if nobody reads this.
            let _ = lines.flush();
        }
        Ok(None) => {}
        Err(error) => eprintln!("error: {key}: {error}"),
    };
    let cancel_all = async {
        patience.bound(&running, join_all(keys.iter().map(cancel))).await?;
        Ok(ExitCode::SUCCESS)
    };
    if let Err(failure) = unless_interrupted(&mut signals, cancel_all).await {
        eprintln!("error: {failure}");
    }

    let unfinished = Vec::from_iter(unfinished.take().into_iter().map(String::as_str));
    if unfinished.is_empty() {
        return Ok(());
    }
    let lists = join_all(unfinished.iter().map(|key| open_orders(&client, key))).await;
    // A stop in order would go on waiting for the cancels.
    std::mem::forget(running);
    let mut lines = Lines::new(false);
    for (key, listed) in unfinished.iter().zip(lists) {
        match listed {
            Ok(left) => left.iter().for_each(|order| lines.order(order)),
            Err(error) => eprintln!("error: the open orders of {key} cannot be listed: {error}"),
        }
    }
    let _ = lines.flush();
    Err(Failure::Other(format!("orders may still be open at {}", unfinished.join(", "))))
}
