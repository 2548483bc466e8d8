//! What a permit, a signed read and an order cost, beside their floors and ccxt.

mod bare;
mod orders;
mod permits;
mod reads;

use anyhow::Result;
use moorline::{Running, Runtime};
use tempfile::TempDir;

use crate::Group;
use crate::race::{Common, Row};
use crate::rig::{Greeting, KEY, Origin, SECRET, settings_folder, wants_any};

pub fn rows(options: &Common) -> Result<Vec<Row>> {
    let groups: [(&str, Group); 4] = [
        ("permit", permits::free),
        ("grant", permits::waiting),
        ("read", reads::rows),
        ("order", orders::rows),
    ];
    let mut rows = Vec::new();
    for (_, group) in groups.iter().filter(|(name, _)| wants_any(options, name)) {
        rows.extend(group(options)?);
    }
    Ok(rows)
}

fn origin(options: &Common) -> Result<Origin> {
    Origin::start(1, options.seed, Greeting::None)
}

/// Moorline in this process, with default settings, a key that may trade, and a venue of its own.
struct Ours {
    running: Running,
    origin: Origin,
    _folder: TempDir,
}

impl Ours {
    fn start(options: &Common, prepare: impl FnOnce(Runtime) -> Runtime) -> Result<Ours> {
        let origin = origin(options)?;
        let key = format!("credentials.main = {{ key = \"{KEY}\", secret = \"{SECRET}\", trading = true }}");
        let folder = settings_folder(&origin, &key)?;
        let running = prepare(Runtime::from_file(folder.path().join("moorline.toml"))?).start()?;
        Ok(Ours { running, origin, _folder: folder })
    }
}
