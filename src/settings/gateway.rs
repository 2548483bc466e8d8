//! A venue's `gateway` address and its `bots` table.

use std::time::Duration;

use moorline_actors::hub::OtherKeys;

use super::access::listen_address;
use super::table::{TENTH, Table};
use crate::access::Access;
use crate::gateway::{GatewaySettings, names};
use crate::venues;

const HALF_MINUTE: Duration = Duration::from_secs(30);
const TEN_MINUTES: Duration = Duration::from_secs(600);
const LONGEST_ORDER_WAIT: Duration = Duration::from_secs(5);

pub(super) fn read(
    venue: &'static str,
    kind: &str,
    table: &mut Table<'_>,
    access: &Access,
) -> Option<(GatewaySettings, OtherKeys)> {
    let (common, has_options) = (table.text("gateway"), table.has("bots"));
    let mut ports = Vec::from_iter(
        common.and_then(|text| Some((listen_address(table, "gateway", &text, access)?, None))),
    );
    let mut bots = table.table("bots");
    for (bot, text) in bots.named_texts("ports") {
        let key = format!("ports.{bot}");
        if !names::is_usable(&bot) {
            bots.problem(&key, "a bot's name is 1 to 40 letters, digits, `-` and `_`");
        }
        ports.extend(
            listen_address(&bots, &key, &text, access).map(|address| (address, Some(bot.to_lowercase()))),
        );
    }
    let settings = GatewaySettings {
        venue,
        front: venues::front(kind),
        read_wait: bots.duration("read_wait", TENTH..=TEN_MINUTES).unwrap_or(HALF_MINUTE),
        order_wait: bots.duration("order_wait", TENTH..=LONGEST_ORDER_WAIT).unwrap_or(LONGEST_ORDER_WAIT),
        stream_wait: bots.duration("stream_wait", TENTH..=TEN_MINUTES).unwrap_or(HALF_MINUTE),
        legacy_frames: bots.flag("legacy_frames").unwrap_or(false),
        ports,
    };
    let other_keys = other_keys(&mut bots);
    if has_options && settings.ports.is_empty() {
        table.problem("bots", "it has no effect without a port; add gateway = \"127.0.0.1:8101\"");
    }
    (!settings.ports.is_empty()).then_some((settings, other_keys))
}

fn other_keys(bots: &mut Table<'_>) -> OtherKeys {
    match bots.text("other_keys").map(|text| text.to_lowercase()).as_deref() {
        None | Some("trade") => OtherKeys::Trade,
        Some("read") => OtherKeys::Read,
        Some("none") => OtherKeys::None,
        Some(other) => {
            bots.problem(
                "other_keys",
                format_args!(r#"{other:?} is not known; use "trade", "read" or "none""#),
            );
            OtherKeys::None
        }
    }
}
