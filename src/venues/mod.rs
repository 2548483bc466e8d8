//! The registry of built-in venues: the one place that knows them by name.

mod binance;
mod json;
mod upbit;

use std::sync::Arc;

use moorline_actors::venue::Venue;

/// One kind of venue.
pub(crate) struct Kind {
    pub name: &'static str,
    /// Its figures, as TOML.
    pub profile: &'static str,
    /// What `moorline init` writes for it.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub starter: &'static str,
    pub protocol: fn() -> Arc<dyn Venue>,
}

pub(crate) const KINDS: &[Kind] = &[
    Kind {
        name: "binance",
        profile: include_str!("../../config/venues/binance.toml"),
        starter: include_str!("../../config/binance.toml"),
        protocol: || Arc::new(binance::Binance),
    },
    Kind {
        name: "upbit",
        profile: include_str!("../../config/venues/upbit.toml"),
        starter: include_str!("../../config/upbit.toml"),
        protocol: || Arc::new(upbit::Upbit),
    },
];

pub(crate) fn kind(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name.eq_ignore_ascii_case(name.trim()))
}

pub(crate) fn kind_names() -> String {
    KINDS.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", ")
}

/// How the gateway answers as this kind of venue.
#[cfg(feature = "gateway")]
pub(crate) fn front(kind: &str) -> crate::gateway::MakeFront {
    match kind {
        "binance" => |setup, _| Box::new(binance::gateway::BinanceFront(setup)),
        "upbit" => |setup, _| Box::new(upbit::gateway::UpbitFront(setup)),
        _ => |_, _| Box::new(crate::gateway::plain::PermitsOnly),
    }
}
