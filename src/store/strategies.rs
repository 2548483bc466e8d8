//! Locks that keep a strategy from running twice on a host.
//!
//! Each lock is a file in `strategies/`. A second file beside it names the holder, since Windows lets nobody read a
//! locked file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::files::{LockedFile, create_private_dir};
use super::unwritable;
use crate::error::Error;

/// How long a holder that shows no sign of stopping is waited for.
const WAIT_FOR_RUNNING: Duration = Duration::from_secs(3);
/// Longer than a stop can take.
pub(super) const WAIT_FOR_STOPPING: Duration = Duration::from_secs(60);
const TRY_EVERY: Duration = Duration::from_millis(20);
const STOPPING: &str = " stopping";

/// The locks that this process holds. It keeps them until it ends, as it does the strategies' orders.
pub(super) struct StrategyLocks {
    state_dir: PathBuf,
    /// By file name, with the strategy's name.
    held: Mutex<BTreeMap<String, (String, LockedFile)>>,
}

impl StrategyLocks {
    pub fn new(state_dir: &Path) -> StrategyLocks {
        StrategyLocks { state_dir: state_dir.to_owned(), held: Mutex::default() }
    }

    fn path(&self, file: &str) -> PathBuf {
        self.state_dir.join("strategies").join(file)
    }

    fn holder_path(&self, file: &str) -> PathBuf {
        self.path(file).with_extension("holder")
    }

    /// False if another process holds the lock.
    fn try_take(&self, file: &str, strategy: &str) -> io::Result<bool> {
        let mut held = self.held.lock();
        if held.get(file).is_some_and(|(_, lock)| !lock.is_lost()) {
            return Ok(true);
        }
        create_private_dir(&self.state_dir.join("strategies"))?;
        let Some(lock) = LockedFile::try_lock(self.path(file))? else { return Ok(false) };
        fs::write(self.holder_path(file), std::process::id().to_string())?;
        held.insert(file.to_owned(), (strategy.to_owned(), lock));
        Ok(true)
    }

    fn take_within(&self, file: &str, strategy: &str, least_wait: Duration) -> Result<(), Error> {
        let began = Instant::now();
        let mut patience = least_wait;
        while !self.try_take(file, strategy).map_err(|error| unwritable(&self.state_dir, error))? {
            let holder = fs::read_to_string(self.holder_path(file)).unwrap_or_default();
            let process = holder.trim_end_matches(STOPPING);
            if holder.ends_with(STOPPING) && patience == WAIT_FOR_RUNNING {
                tracing::info!(event = "predecessor_stopping", strategy, process, "waiting for it to end");
                patience = WAIT_FOR_STOPPING;
            }
            if began.elapsed() >= patience {
                return Err(Error::AlreadyRunning {
                    strategy: strategy.to_owned(),
                    process: process.parse().ok(),
                });
            }
            std::thread::sleep(TRY_EVERY);
        }
        Ok(())
    }

    /// Takes the strategy's lock for one account of one settings file, which `scope` names.
    pub fn take(&self, scope: &str, strategy: &str) -> Result<(), Error> {
        let digest = Sha256::digest(format!("{scope}\n{strategy}"));
        self.take_within(&hex::encode(&digest[..16]), strategy, WAIT_FOR_RUNNING)
    }

    pub fn has_lost_any(&self) -> bool {
        self.held.lock().values().any(|(_, lock)| lock.is_lost())
    }

    /// Takes the locks whose files were deleted again.
    pub fn take_again(&self) -> Result<(), Error> {
        let held: Vec<_> =
            self.held.lock().iter().map(|(file, (name, _))| (file.clone(), name.clone())).collect();
        let results: Vec<_> =
            held.iter().map(|(file, name)| self.take_within(file, name, Duration::ZERO)).collect();
        results.into_iter().collect()
    }

    /// Tells successors that these locks will soon be free.
    pub fn mark_stopping(&self) {
        for (file, _) in self.held.lock().iter().filter(|(_, (_, lock))| !lock.is_lost()) {
            let _ = fs::write(self.holder_path(file), format!("{}{STOPPING}", std::process::id()));
        }
    }
}
