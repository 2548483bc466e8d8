//! A venue's `credentials` tables.

use std::time::Duration;

use moorline_actors::hub::{Caps, KeySetup};
use moorline_actors::venue::{ExposeSecret, KeySettings, Venue, intern};

use super::table::{DAY, Table};

/// A dry run needs no key, but its orders need a credential to belong to.
pub(super) fn read_all(table: &mut Table<'_>, venue: &dyn Venue, dry_run: bool) -> Vec<KeySetup> {
    let mut tables = table.tables("credentials");
    if dry_run && tables.is_empty() {
        tables.push(("main".into(), table.table_from("credentials.main", None)));
    }
    tables.into_iter().map(|(name, table)| read(&name, table, venue, dry_run)).collect()
}

fn read(name: &str, mut table: Table<'_>, venue: &dyn Venue, dry_run: bool) -> KeySetup {
    table.check_name("key", name);
    let keyless = dry_run && !table.has("key") && !table.has("secret");
    let (key, secret) = if keyless { (None, None) } else { (table.secret("key"), table.secret("secret")) };
    let account = table.filled_text("account");
    let options = venue.key_options().iter().filter_map(|name| Some((*name, table.text(name)?))).collect();
    let fingerprint =
        key.as_ref().map(|key| KeySetup::fingerprint_of(key.expose_secret())).unwrap_or_default();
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
        fingerprint,
        signer,
        trading,
        withdrawals,
        cancel_on_exit,
        caps,
        unlisted: None,
    }
}
