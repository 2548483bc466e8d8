//! The `[admin]` and `[alerts]` tables.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use url::Url;

use super::access::listen_address;
use super::table::{DAY, Table, hint};
use crate::access::Access;
use crate::alerts::{Format, Webhook};

pub(super) const DEFAULT_ADMIN: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9180));

/// Where the admin port listens, unless it is off.
pub(super) fn admin(
    mut table: Table<'_>,
    default: Option<SocketAddr>,
    access: &Access,
) -> Option<SocketAddr> {
    let Some(text) = table.text("listen") else {
        return default.filter(|_| cfg!(feature = "dashboard"));
    };
    if text.eq_ignore_ascii_case("off") {
        return None;
    }
    if !cfg!(feature = "dashboard") {
        table.problem("listen", "this build has no admin port; turn on the cargo feature `dashboard`");
    }
    listen_address(&table, "listen", &text, access)
}

pub(super) fn alerts(mut table: Table<'_>) -> Option<Webhook> {
    let wanted =
        ["webhook", "format", "chat_id", "name", "after", "every", "proxy"].iter().any(|key| table.has(key));
    if wanted && !table.has("webhook") {
        table.problem("webhook", "missing; add webhook = \"${NAME}\", with the address in NAME");
    }
    let url = table.text("webhook").and_then(|text| {
        // The address is a secret, so it is not quoted.
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        match &url {
            None => table.problem("webhook", "it is not an address that begins with https:// or http://"),
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                table.problem("webhook", "a user and password are not sent; use a token in the path or query")
            }
            Some(_) => {}
        }
        url
    });
    let usual = match url.as_ref().and_then(Url::host_str) {
        Some("hooks.slack.com") => "slack",
        Some("discord.com" | "discordapp.com") => "discord",
        Some("api.telegram.org") => "telegram",
        _ => "json",
    };
    let (has_chat, chat_id) = (table.has("chat_id"), table.text("chat_id").unwrap_or_default());
    let format = match table.text("format").map(|name| name.to_lowercase()).as_deref().unwrap_or(usual) {
        "json" => Format::Json,
        "slack" => Format::Slack,
        "discord" => Format::Discord,
        "telegram" => Format::Telegram { chat_id },
        other => {
            let hint = hint(other, &["json", "slack", "discord", "telegram"]);
            table.problem("format", format_args!("{other:?} is not a format; {hint}"));
            Format::Json
        }
    };
    if has_chat != matches!(format, Format::Telegram { .. }) {
        table.problem("chat_id", "give it, in quotes, for Telegram and for no other format");
    }
    let name = table.text("name").map_or("moorline".into(), |name| name.chars().take(80).collect());
    let after = table.duration("after", Duration::ZERO..=DAY).unwrap_or(Duration::from_secs(60));
    let every = table.duration("every", Duration::from_secs(1)..=DAY).unwrap_or(Duration::from_secs(30));
    let proxy = super::proxy::read(&mut table);
    Some(Webhook { url: String::from(url?).into(), proxy, format, name, after, every })
}
