//! What the actors of one venue are started with.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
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
    /// What tells that file from any other, wherever it is moved to. Settings from text have none.
    pub settings_file_id: Option<String>,
    /// The keys in those settings that may trade at its address, under this name or any other.
    pub keys_at_address: Vec<KeyName>,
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
    /// What those keys may do.
    pub other_keys: OtherKeys,
    /// Its credentials.
    pub keys: Vec<Arc<KeySetup>>,
}

/// What a gateway bot may do with a key that is not in the settings. It may never move money.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OtherKeys {
    /// Read, cancel and place orders.
    #[default]
    Trade,
    /// Read and cancel.
    Read,
    /// Nothing.
    None,
}

/// One credential.
#[derive(Clone)]
pub struct KeySetup {
    /// Its name in the settings.
    pub name: &'static str,
    /// Keys of one account share its limits.
    pub account: String,
    /// A short hash of the key, by which the journal knows it. Empty if there is none.
    pub fingerprint: String,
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

/// A key, as the order journal knows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyName {
    pub(crate) venue: &'static str,
    pub(crate) credential: &'static str,
    /// The venue's kind and address, and the account. A dry run has one of its own.
    pub(crate) account: String,
    pub(crate) fingerprint: String,
}

impl KeyName {
    /// The name of one of this venue's keys.
    pub fn new(venue: &VenueSetup, key: &KeySetup) -> KeyName {
        let mode = if venue.dry_run { " dry run" } else { "" };
        let account = format!("{} {}{mode}", venue.record, key.account);
        KeyName { venue: venue.name, credential: key.name, account, fingerprint: key.fingerprint.clone() }
    }
}

impl KeySetup {
    /// A short hash that tells a key or a token from others, and does not give it away.
    pub fn fingerprint_of(key: &str) -> String {
        let hash = digest(&SHA256, key.as_bytes());
        hash.as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
    }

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

    /// Whether no key of its own may trade, and no gateway brings other keys.
    pub fn is_read_only(&self) -> bool {
        !self.has_guests && !self.keys.iter().any(|key| key.trading)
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
        let moving_money = match price.action {
            Action::Unlisted => "a write to an unlisted path may move money out, so it",
            _ => "moving money out",
        };
        let problem = match key.filter(|key| key.signer.is_some() || key.is_guest()) {
            _ if writes && self.dry_run => format!("{venue} is a dry run, so no write is sent to it"),
            Some(key) if key.is_guest() && price.needs_withdrawals => {
                self.admits_other_keys()?;
                format!("{moving_money} needs a key that is in the settings, with `withdrawals = true`")
            }
            Some(key) if key.is_guest() => return self.permits_guest(price.action, key),
            None if price.signed => self.lacks_key(),
            Some(key) if price.signed && writes && !key.trading => needs(key, "a write", "trading"),
            Some(key) if price.needs_withdrawals && !key.withdrawals => {
                needs(key, moving_money, "withdrawals")
            }
            _ => return Ok(()),
        };
        Err(NotSent::Forbidden(problem))
    }

    /// Whether a key that is not in the settings is served at all.
    pub fn admits_other_keys(&self) -> Result<(), NotSent> {
        if self.other_keys != OtherKeys::None {
            return Ok(());
        }
        Err(NotSent::Forbidden("this key is not in the settings, and `bots.other_keys` is \"none\"".into()))
    }

    fn permits_guest(&self, action: Action, key: &KeySetup) -> Result<(), NotSent> {
        self.admits_other_keys()?;
        let problem = match action {
            Action::Read | Action::Cancel => return Ok(()),
            _ if self.other_keys == OtherKeys::Read => {
                "this key is not in the settings, and `bots.other_keys = \"read\"` lets it read and cancel only"
            }
            _ if !key.trading => {
                "a token that cannot be traced to a key may read and cancel only; ask the gateway for a token, or \
                 use a permit"
            }
            _ => return Ok(()),
        };
        Err(NotSent::Forbidden(problem.into()))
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
