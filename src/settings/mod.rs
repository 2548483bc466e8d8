//! The settings file.

mod access;
mod addresses;
mod credential;
mod document;
#[cfg(feature = "gateway")]
mod gateway;
mod monitoring;
mod proxy;
#[cfg(feature = "redis")]
pub(crate) mod shared;
mod table;
#[cfg(all(test, feature = "dashboard", feature = "gateway", feature = "redis"))]
mod tests;
mod variables;
pub(crate) mod venue;

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use moorline_actors::hub::VenueSetup;
use serde::de::DeserializeOwned;

use self::document::Document;
use self::table::Table;
use crate::store::Location;
use crate::venues::Kind;

/// Everything that is wrong with a settings file.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{file} has {}:\n  {}", if problems.len() == 1 { "a problem".into() } else { format!("{} problems", problems.len()) }, problems.join("\n  "))]
#[non_exhaustive]
pub struct SettingsError {
    /// The file.
    pub file: String,
    /// Each problem: the key, what is wrong, and the fix.
    pub problems: Vec<String>,
}

/// A settings file that has been read and found valid.
#[derive(Clone)]
pub struct Settings {
    pub(crate) file: String,
    pub(crate) state_dir: PathBuf,
    #[cfg(feature = "redis")]
    pub(crate) shared: Option<shared::Shared>,
    #[cfg_attr(not(any(feature = "gateway", feature = "dashboard")), allow(dead_code))]
    pub(crate) access: crate::access::Access,
    pub(crate) admin: Option<SocketAddr>,
    pub(crate) alerts: Option<crate::alerts::Webhook>,
    pub(crate) venues: Vec<VenueSetup>,
    #[cfg(feature = "gateway")]
    pub(crate) gateways: Vec<crate::gateway::GatewaySettings>,
    pub(crate) shares: HashMap<String, f64>,
    strategies: HashMap<String, serde_json::Value>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("file", &self.file).finish_non_exhaustive()
    }
}

/// `MOORLINE_STATE_DIR`, or else the user's state directory.
pub(crate) fn default_state_dir() -> Option<PathBuf> {
    std::env::var_os("MOORLINE_STATE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(|| {
        let folders = directories::ProjectDirs::from("", "", "moorline")?;
        Some(folders.state_dir().unwrap_or(folders.data_local_dir()).to_owned())
    })
}

fn state_dir(root: &mut Table<'_>) -> PathBuf {
    root.path("state_dir").or_else(default_state_dir).unwrap_or_else(|| {
        root.problem("state_dir", "this user has no home directory; set it");
        PathBuf::new()
    })
}

fn by_lower_case_name<T>(entries: Vec<(String, T)>) -> HashMap<String, T> {
    entries.into_iter().map(|(name, value)| (name.to_lowercase(), value)).collect()
}

impl Settings {
    /// Reads a TOML file. Variables come from the environment, or from `.env` beside it or in the working directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Settings, SettingsError> {
        Settings::load_with(path, &[])
    }

    /// The same, with kinds of venue of your own beside the built-in ones.
    pub fn load_with(path: impl AsRef<Path>, kinds: &[Kind]) -> Result<Settings, SettingsError> {
        Settings::read(&Document::open(path.as_ref())?, kinds, Some(monitoring::DEFAULT_ADMIN))
    }

    /// Reads settings from TOML text, as a test would. The admin port is off unless the text names one.
    pub fn parse(toml: &str) -> Result<Settings, SettingsError> {
        Settings::read(&Document::from_text(toml), &[], None)
    }

    fn read(
        document: &Document,
        own_kinds: &[Kind],
        default_admin: Option<SocketAddr>,
    ) -> Result<Settings, SettingsError> {
        document.read(|root| {
            let access = access::read(root.table("access"));
            let venues = root.tables("venues");
            if venues.is_empty() {
                let kinds = crate::venues::kind_names();
                root.problem(
                    "venues",
                    format_args!("there are none; add a table such as [venues.upbit], for any of: {kinds}"),
                );
            }
            #[cfg(feature = "gateway")]
            let mut gateways = Vec::new();
            let venue = |(name, table): (String, _)| {
                venue::read(&name, table, own_kinds, &document.identity, |_name, _kind, table| {
                    #[cfg(feature = "gateway")]
                    return gateway::read(_name, _kind, table, &access).map(|(gateway, other_keys)| {
                        gateways.push(gateway);
                        other_keys
                    });
                    #[cfg(not(feature = "gateway"))]
                    ["gateway", "bots"]
                        .map(|key| table.needs_feature(key, "gateway"))
                        .contains(&true)
                        .then(Default::default)
                })
            };
            #[cfg(not(feature = "redis"))]
            root.needs_feature("shared", "redis");
            Settings {
                file: document.file.clone(),
                state_dir: state_dir(root),
                #[cfg(feature = "redis")]
                shared: shared::read(root.table("shared")),
                venues: venue::with_owners(
                    venue::with_one_host_each(root, venues.into_iter().filter_map(venue).collect()),
                    document.file_id.as_deref(),
                ),
                shares: by_lower_case_name(root.numbers("shares", 0.001..=1000.0)),
                strategies: by_lower_case_name(root.free_tables("strategies")),
                #[cfg(feature = "gateway")]
                gateways,
                admin: monitoring::admin(root.table("admin"), default_admin, &access),
                alerts: monitoring::alerts(root.table("alerts")),
                access,
            }
        })
    }

    /// Reads a file's state directory alone, so that a halt works from a shell that lacks the keys.
    #[cfg(feature = "cli")]
    pub(crate) fn state_dir_of(path: &Path) -> Result<PathBuf, SettingsError> {
        Document::open(path)?.read(|root| {
            let state_dir = state_dir(root);
            root.abandon();
            state_dir
        })
    }

    /// The same, with its Redis.
    #[cfg(feature = "cli")]
    pub(crate) fn location_of(path: &Path) -> Result<Location, SettingsError> {
        Document::open(path)?.read(|root| {
            #[cfg(not(feature = "redis"))]
            root.needs_feature("shared", "redis");
            let location = Location {
                dir: state_dir(root),
                #[cfg(feature = "redis")]
                shared: shared::read(root.table("shared")),
            };
            root.abandon();
            location
        })
    }

    pub(crate) fn location(&self) -> Location {
        Location {
            dir: self.state_dir.clone(),
            #[cfg(feature = "redis")]
            shared: self.shared.clone(),
        }
    }

    /// For a command that may run beside the process that has the ports and sends the alerts.
    #[cfg(feature = "cli")]
    pub(crate) fn without_ports(mut self) -> Settings {
        #[cfg(feature = "gateway")]
        self.gateways.clear();
        (self.admin, self.alerts) = (None, None);
        self.venues.iter_mut().for_each(|venue| venue.has_guests = false);
        self
    }

    /// Reads where a file's admin port is and how to get in, which needs none of the keys.
    #[cfg(feature = "cli")]
    pub(crate) fn admin_of(
        path: &Path,
    ) -> Result<(Option<SocketAddr>, crate::access::Access), SettingsError> {
        Document::open(path)?.read(|root| {
            let access = access::read(root.table("access"));
            let listen = monitoring::admin(root.table("admin"), Some(monitoring::DEFAULT_ADMIN), &access);
            root.abandon();
            (listen, access)
        })
    }

    /// Where bans, spend and the order journal are kept.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    /// The table `[strategies.NAME]` as a type of your own. A key that the type lacks is an error.
    pub fn strategy<T: DeserializeOwned>(&self, name: &str) -> Result<T, SettingsError> {
        let empty = serde_json::Map::new().into();
        let (table, mut problems) = (self.strategies.get(&name.to_lowercase()).unwrap_or(&empty), Vec::new());
        let mut unknown = |key: serde_ignored::Path<'_>| {
            problems.push(format!("strategies.{name}.{key}: unknown key; remove it or fix its spelling"))
        };
        match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(table, &mut unknown)) {
            Ok(settings) if problems.is_empty() => return Ok(settings),
            Ok(_) => {}
            Err(error) => {
                let key =
                    Some(error.path().to_string()).filter(|key| key != ".").map(|key| format!(".{key}"));
                problems.push(format!("strategies.{name}{}: {}", key.unwrap_or_default(), error.inner()));
            }
        }
        Err(SettingsError { file: self.file.clone(), problems })
    }

    /// A strategy that lacks a table would run on its defaults, so an unused table of nearly its name is a problem.
    /// Any other unused table may be another program's.
    pub(crate) fn misspelt_tables(&self, names: &[String]) -> Vec<String> {
        let unused = || self.strategies.keys().filter(|table| !names.contains(table));
        let problem = |name: &String| {
            let table = unused().find(|table| strsim::damerau_levenshtein(table, name) <= 2)?;
            Some(format!(
                "strategies.{table}: did you mean `{name}`? If not, add an empty [strategies.{name}]"
            ))
        };
        names.iter().filter(|name| !self.strategies.contains_key(*name)).filter_map(problem).collect()
    }
}
