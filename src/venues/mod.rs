//! The registry of built-in venues: the one place that knows them by name.

mod binance;
mod broker;
mod custom;
mod json;
mod kis;
mod kiwoom;
mod ls;
mod pull;
mod stamp;
mod upbit;

use std::sync::Arc;

use moorline_actors::venue::{Profile, Venue};

use self::broker::Broker;
use self::custom::Custom;

/// Makes a venue's protocol for the environment of this name. The error says what is wrong with the profile.
pub type Build = fn(&str, &mut Profile) -> Result<Arc<dyn Venue>, String>;

/// One kind of venue, which settings choose with `kind`.
#[derive(Clone, Copy)]
pub struct Kind {
    pub(crate) name: &'static str,
    /// Its figures, as TOML.
    pub(crate) profile: &'static str,
    /// What `moorline init` writes for it.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) starter: &'static str,
    pub(crate) build: Build,
}

impl Kind {
    /// A kind of your own, for [`Settings::load_with`](crate::Settings::load_with). `profile` is TOML, in the
    /// format of the built-in venues' profiles.
    pub const fn new(name: &'static str, profile: &'static str, build: Build) -> Kind {
        Kind { name, profile, starter: "", build }
    }
}

macro_rules! built_in {
    ($name:literal, $build:expr) => {
        built_in!($name, $build, include_str!(concat!("../../config/venues/", $name, ".toml")))
    };
    ($name:literal, $build:expr, $profile:expr) => {
        Kind {
            starter: include_str!(concat!("../../config/", $name, ".toml")),
            ..Kind::new($name, $profile, $build)
        }
    };
}

pub(crate) const KINDS: &[Kind] = &[
    built_in!("binance", |_, _| Ok(Arc::new(binance::Binance::default()))),
    built_in!("upbit", |_, _| Ok(Arc::new(upbit::Upbit))),
    built_in!("kis", Broker::<kis::Kis>::build),
    built_in!("kiwoom", Broker::<kiwoom::Kiwoom>::build),
    built_in!("ls", Broker::<ls::Ls>::build),
    built_in!("daishin", Custom::build),
    built_in!("custom", Custom::build, ""),
];

#[cfg(any(feature = "cli", test))]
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
        "kis" => broker::gateway::BrokerFront::<kis::Kis>::boxed,
        "kiwoom" => broker::gateway::BrokerFront::<kiwoom::Kiwoom>::boxed,
        "ls" => broker::gateway::BrokerFront::<ls::Ls>::boxed,
        _ => custom::gateway::CustomFront::boxed,
    }
}
