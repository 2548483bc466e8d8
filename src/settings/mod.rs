//! The settings file.

mod access;
#[cfg(feature = "gateway")]
mod gateway;
mod monitoring;
#[cfg(feature = "redis")]
pub(crate) mod shared;
mod table;
mod variables;
pub(crate) mod venue;

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use config::{File, FileFormat, Source};
use moorline_actors::hub::VenueSetup;
use serde::de::DeserializeOwned;

use self::table::{Reading, Table};
use self::variables::Variables;
use crate::venues::Kind;

const LARGEST_FILE: u64 = 4 << 20;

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

fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > LARGEST_FILE => {
            Err("it is larger than 4 MiB, which no settings file needs".into())
        }
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            Err("it is not UTF-8 text; save it as UTF-8".into())
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            Err("it does not exist; `moorline init VENUE` writes one".into())
        }
        Err(error) => Err(format!("it cannot be read: {error}")),
    }
}

/// `MOORLINE_STATE_DIR`, or else the user's state directory.
pub(crate) fn default_state_dir() -> Option<PathBuf> {
    std::env::var_os("MOORLINE_STATE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(|| {
        let folders = directories::ProjectDirs::from("", "", "moorline")?;
        Some(folders.state_dir().unwrap_or(folders.data_local_dir()).to_owned())
    })
}

/// A settings file's text and place.
struct Document {
    text: String,
    /// Its name in messages, and its identity in the order journal.
    file: String,
    identity: String,
    /// Where its relative paths begin.
    folder: PathBuf,
}

impl Document {
    fn open(path: &Path) -> Result<Document, SettingsError> {
        let file = path.display().to_string();
        let text = read_text(path)
            .map_err(|problem| SettingsError { file: file.clone(), problems: vec![problem] })?;
        // One file must have one identity, by whichever path it is reached.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let identity = path.canonicalize().unwrap_or_else(|_| absolute.clone()).display().to_string();
        Ok(Document {
            text,
            file,
            identity,
            folder: absolute.parent().map(Path::to_owned).unwrap_or_default(),
        })
    }

    /// Gives `read` the top-level table, and fails if that found any problem.
    fn read<T>(&self, read: impl FnOnce(&mut Table<'_>) -> T) -> Result<T, SettingsError> {
        let failure = |problems| SettingsError { file: self.file.clone(), problems };
        let entries = File::from_str(&self.text, FileFormat::Toml).collect().map_err(|error| {
            // The parser quotes the line at fault, which may hold a secret.
            let message = error.to_string();
            let quotes = |line: &str| {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|')
            };
            let lines: Vec<_> = message.lines().filter(|line| !line.is_empty() && !quotes(line)).collect();
            failure(vec![lines.join(": ")])
        })?;
        let variables = Variables { files: vec![self.folder.join(".env"), ".env".into()] };
        let reading = Reading { variables, problems: Default::default() };
        let value = read(&mut Table::new(String::new(), entries, &reading));
        let problems = reading.problems.into_inner();
        if problems.is_empty() { Ok(value) } else { Err(failure(problems)) }
    }

    fn state_dir(&self, root: &mut Table<'_>) -> PathBuf {
        let given =
            root.text("state_dir").map(|path| match path.strip_prefix("~/").zip(std::env::home_dir()) {
                Some((rest, home)) => home.join(rest),
                None => self.folder.join(path),
            });
        given.or_else(default_state_dir).unwrap_or_else(|| {
            root.problem("state_dir", "this user has no home directory; set it");
            PathBuf::new()
        })
    }

    fn settings(
        &self,
        own_kinds: &[Kind],
        default_admin: Option<SocketAddr>,
    ) -> Result<Settings, SettingsError> {
        self.read(|root| {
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
                venue::read(&name, table, own_kinds, &self.identity, &self.folder, |_name, _kind, _table| {
                    #[cfg(feature = "gateway")]
                    return gateway::read(_name, _kind, _table, &access)
                        .map(|gateway| gateways.push(gateway))
                        .is_some();
                    #[cfg(not(feature = "gateway"))]
                    _table
                        .text("gateway")
                        .inspect(|_| _table.problem("gateway", "build with the feature `gateway` for this"))
                        .is_some()
                })
            };
            Settings {
                file: self.file.clone(),
                state_dir: self.state_dir(root),
                #[cfg(feature = "redis")]
                shared: shared::read(root.table("shared"), &self.folder),
                venues: venues.into_iter().filter_map(venue).collect(),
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
        Document::open(path.as_ref())?.settings(kinds, Some(monitoring::DEFAULT_ADMIN))
    }

    /// Reads settings from TOML text, as a test would. The admin port is off unless the text names one.
    pub fn parse(toml: &str) -> Result<Settings, SettingsError> {
        Document {
            text: toml.into(),
            file: "the settings text".into(),
            identity: "(text)".into(),
            folder: ".".into(),
        }
        .settings(&[], None)
    }

    /// Reads a file's state directory alone, so that a halt works from a shell that lacks the keys.
    #[cfg(feature = "cli")]
    pub(crate) fn state_dir_of(path: &Path) -> Result<PathBuf, SettingsError> {
        let document = Document::open(path)?;
        document.read(|root| (document.state_dir(root), root.abandon()).0)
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
}
