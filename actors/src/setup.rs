//! What the actors of one venue are started with.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use crate::error::NotSent;
use crate::orders::Caps;
use crate::profile::{Action, Addresses, Price, Profile, Signing};
use crate::proxy::ProxySetting;
use crate::topic::intern;
use crate::venue::{Key, Venue};

/// One venue, with the user's settings applied.
#[derive(Clone)]
pub struct VenueSetup {
    /// Its name in the settings.
    pub name: &'static str,
    /// Its kind, its address and any environment but `live`, parted by spaces, under which its state is stored.
    pub record: String,
    /// The settings file, which together with a strategy's name says whose a journal entry is.
    pub settings_file: String,
    /// Its protocol.
    pub venue: Arc<dyn Venue>,
    /// Its figures.
    pub profile: Profile,
    /// Where it answers.
    pub addresses: Addresses,
    /// Certificates to trust beside the public roots.
    pub roots: Vec<CertificateDer<'static>>,
    /// The proxy for its calls and sockets.
    pub proxy: ProxySetting,
    /// How many sockets carry each public stream.
    pub connections: usize,
    /// Whether its thread spins, where it would sleep, while it waits for the sockets.
    pub busy_poll: bool,
    /// The strategies that run on its thread, by lower-case name.
    pub inline: Vec<String>,
    /// Whether orders fill locally.
    pub dry_run: bool,
    /// Whether other programs may call it with keys of their own.
    pub has_guests: bool,
    /// Its credentials.
    pub keys: Vec<Arc<KeySetup>>,
}

/// One credential.
#[derive(Clone)]
pub struct KeySetup {
    /// Its name in the settings.
    pub name: &'static str,
    /// Keys of one account share its limits.
    pub account: String,
    /// What signs; a dry run may have nothing.
    pub signer: Option<Arc<dyn Key>>,
    /// Whether it may write.
    pub trading: bool,
    /// Whether it may also move money out.
    pub withdrawals: bool,
    /// Whether a strategy's orders are cancelled when it fails for good or the runtime stops.
    pub cancel_on_exit: bool,
    /// Its caps.
    pub caps: Caps,
    /// For a key or token that is not in the settings, a short hash that tells it from other such keys.
    pub unlisted: Option<Arc<str>>,
}

impl KeySetup {
    pub(crate) fn scope(&self) -> &'static str {
        let named_by_key = self.signer.as_ref().and_then(|signer| signer.account());
        intern(&format!("account:{}", named_by_key.unwrap_or(&self.account)))
    }
}

impl VenueSetup {
    /// Its kind and address alone. A key has one token, whichever environment a file takes it for.
    pub(crate) fn place(&self) -> String {
        self.record.split(' ').take(2).collect::<Vec<_>>().join(" ")
    }

    /// The key for market data, where the venue wants one: `main`, or else the first.
    pub(crate) fn market_key(&self) -> Option<Arc<KeySetup>> {
        let usable =
            self.keys.iter().filter(|key| key.signer.is_some() && self.profile.signing == Signing::Always);
        usable.min_by_key(|key| key.name != "main").cloned()
    }

    /// Whether a socket can tell this key of its orders.
    pub(crate) fn streams_orders(&self, key: &KeySetup) -> bool {
        let login = key.signer.as_ref().and_then(|signer| signer.login());
        login.map_or(!self.addresses.private.is_empty(), |login| login.streams_orders())
    }

    /// Whether the settings allow a call with this key.
    pub(crate) fn permits(&self, price: &Price, key: Option<&KeySetup>) -> Result<(), NotSent> {
        let (venue, writes) = (self.name, price.action != Action::Read);
        let needs = |key: &KeySetup, what: &str, flag: &str| {
            format!("{what} needs `{flag} = true` in [venues.{venue}.credentials.{}]", key.name)
        };
        let problem = match key.filter(|key| key.signer.is_some()) {
            _ if writes && self.dry_run => format!("{venue} is a dry run, so no write is sent to it"),
            _ if !price.signed => return Ok(()),
            None if key.is_some_and(KeySetup::is_guest) => return Ok(()),
            None => self.lacks_key(),
            Some(key) if writes && !key.trading => needs(key, "a write", "trading"),
            Some(key) if price.action == Action::Withdrawal && !key.withdrawals => {
                needs(key, "moving money out", "withdrawals")
            }
            Some(key) if price.action == Action::Unlisted && !key.withdrawals => {
                needs(key, "a write to an unlisted path may move money out, so it", "withdrawals")
            }
            Some(_) => return Ok(()),
        };
        Err(NotSent::Forbidden(problem))
    }

    pub(crate) fn lacks_key(&self) -> String {
        let venue = self.name;
        match self.keys.as_slice() {
            [first, _, ..] => format!(
                "{venue} has several credentials and none is `main`; name one, as in \"{venue}/{}\"",
                first.name
            ),
            _ => format!(
                "this call needs a key; add [venues.{venue}.credentials.main] with `key` and `secret`"
            ),
        }
    }
}
