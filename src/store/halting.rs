//! What `moorline halt` and `moorline resume` do to the state. They open no database, so no lock holds them up.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use moorline_actors::store::StoreError;

use super::directory::live_processes;
use super::halt::{HaltRecord, read_files, write_files};
use super::{no_answer, unwritable, within};

const DISK_ANSWERS_WITHIN: Duration = Duration::from_secs(3);

/// The processes that use a Redis and were heard from lately.
#[cfg(feature = "redis")]
pub(crate) struct Listeners {
    pub count: usize,
    /// The ids of those on other hosts that run the older release, which reads no halt from Redis.
    pub unable_to_hear: Vec<String>,
}

fn on_disk<T: Send + 'static>(
    dir: &Path,
    work: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    let own = dir.to_owned();
    let done = within(DISK_ANSWERS_WITHIN, move || work(&own))?.ok_or_else(|| no_answer(dir))?;
    done.map_err(|error| unwritable(dir, error))
}

/// Whether this host's files say that new orders are halted. If they cannot be read, orders are.
pub(crate) fn is_halted(dir: &Path) -> bool {
    on_disk(dir, read_files).map_or(true, |record| record.since.is_some())
}

/// Whether any process that uses the directory is running. If that cannot be told, one may be.
pub(crate) fn is_in_use(dir: &Path) -> bool {
    on_disk(dir, |dir| Ok(live_processes(dir).next().is_some())).unwrap_or(true)
}

/// Blocks or allows new orders in every process that uses the directory.
pub(crate) fn set_on_host(dir: &Path, halted: bool) -> Result<(), StoreError> {
    on_disk(dir, move |dir| {
        let latest: HaltRecord = read_files(dir).unwrap_or_default();
        write_files(dir, latest.next(halted, Timestamp::now()))
    })
}

/// Blocks or allows new orders on every host that uses the Redis. If it cannot be told, nothing changes.
#[cfg(feature = "redis")]
pub(crate) fn set_in_redis(
    dir: &Path,
    shared: &crate::settings::shared::Shared,
    halted: bool,
) -> Result<Listeners, StoreError> {
    use super::{format, redis};

    let local = on_disk(dir, read_files).unwrap_or_default();
    let (record, processes) = redis::halt::publish(&shared.client, |stored| {
        // A halt that stands anywhere keeps its start.
        let since = [local.since, stored.since].into_iter().flatten().min();
        HaltRecord { since, ..local.max(stored) }.next(halted, Timestamp::now())
    })?;
    // This host's processes hear it from Redis too, so a directory that cannot be written is no failure here.
    let _ = on_disk(dir, move |dir| write_files(dir, record));

    let own_files = on_disk(dir, |dir| Ok(Vec::from_iter(live_processes(dir)))).unwrap_or_default();
    let processes: Vec<_> = processes.iter().filter_map(|name| name.split_once(':')).collect();
    let is_here = |host: &str| {
        processes.iter().any(|(theirs, name)| *theirs == host && own_files.iter().any(|own| own == name))
    };
    let older = processes.iter().filter(|(host, name)| format::is_of_older_release(name) && !is_here(host));
    let unable_to_hear = older.map(|(_, name)| format::pid_of(name).to_owned()).collect();
    Ok(Listeners { count: processes.len(), unable_to_hear })
}
