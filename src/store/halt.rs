//! The halt on one host: its files in the state directory, and what a running process makes of them.
//!
//! Each `halt` or `resume` makes a [`HaltRecord`] with a later stamp than any that it can see. Wherever two records
//! meet, in memory, on disk or in Redis, the later stamp wins. So a place that loses its record gets it back from the
//! others, and an old copy never undoes a newer command.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorline_actors::store::Halt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::files::{create_private_dir, open_private_file, remove_if_present};

const HALT_FILE: &str = "halt";
const RESUMED_FILE: &str = "resumed";
/// A `halt` file that is simply removed, as the older release's `resume` does, lifts the halt after this long.
/// By then it is plain whether the whole directory is being deleted.
const REMOVAL_BELIEVED_AFTER: Duration = Duration::from_secs(1);

/// The latest `halt` or `resume`. Of two records the greater is in force, and the default is older than any command.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct HaltRecord {
    /// Epoch microseconds, or more if that is needed to follow an earlier record.
    pub stamp: i64,
    /// When orders were halted. `None` for a resume.
    pub since: Option<Timestamp>,
}

impl HaltRecord {
    /// The record of a command that follows this one. A halt that is repeated keeps its start.
    pub fn next(self, halted: bool, now: Timestamp) -> HaltRecord {
        let stamp = now.as_microsecond().max(self.stamp.saturating_add(1));
        HaltRecord { stamp, since: halted.then(|| self.since.unwrap_or(now)) }
    }

    pub fn parse(text: &str) -> Option<HaltRecord> {
        serde_json::from_str(text).ok()
    }

    pub fn text(self) -> String {
        serde_json::to_string(&self).unwrap_or_default()
    }
}

pub(super) fn read_files(dir: &Path) -> io::Result<HaltRecord> {
    let read = |name| HaltRecord::parse(&fs::read_to_string(dir.join(name)).ok()?);
    // `write_files` removes the halt before it writes this, so a new resume is never read with the halt that it lifted.
    let resumed = read(RESUMED_FILE).unwrap_or_default();
    if let Some(halt) = read(HALT_FILE) {
        return Ok(halt.max(resumed));
    }
    // The older release's file is empty, and so is one that was made by hand or on a full disk.
    match fs::metadata(dir.join(HALT_FILE)).and_then(|file| file.modified()) {
        Ok(made) => Ok(resumed.next(true, Timestamp::try_from(made).unwrap_or_default())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(resumed),
        Err(error) => Err(error),
    }
}

pub(super) fn write_files(dir: &Path, record: HaltRecord) -> io::Result<()> {
    create_private_dir(dir)?;
    let replace = |name: &str| {
        let draft = dir.join(format!("{name}.{:08x}", rand::random::<u32>()));
        let mut file = open_private_file(&draft)?;
        let replaced =
            file.write_all(record.text().as_bytes()).and_then(|()| fs::rename(&draft, dir.join(name)));
        let _ = remove_if_present(&draft);
        replaced.and_then(|()| file.sync_all())
    };
    if record.since.is_some() {
        return replace(HALT_FILE).or_else(|_| open_private_file(&dir.join(HALT_FILE))?.sync_all());
    }
    remove_if_present(&dir.join(HALT_FILE))?;
    // Without its stamp, a resume takes effect as a removal by hand does.
    let _ = replace(RESUMED_FILE);
    Ok(())
}

/// The rules by which a running process follows the halt. They are given the time, and what was read.
#[derive(Debug, Default)]
struct Knowledge {
    latest: HaltRecord,
    /// Whether `latest` has been seen in the directory as it now is.
    was_on_disk: bool,
    missing_since: Option<Instant>,
}

impl Knowledge {
    fn hear(&mut self, record: HaltRecord) {
        if record > self.latest {
            *self = Knowledge { latest: record, ..Knowledge::default() };
        }
    }

    fn handle_files(&mut self, on_disk: HaltRecord) {
        self.hear(on_disk);
        if on_disk == self.latest {
            self.was_on_disk = true;
            self.missing_since = None;
        }
    }

    /// What to write to a directory that is whole and holds `on_disk`, if anything.
    fn poll_write(&mut self, on_disk: HaltRecord, now: Instant, wall: Timestamp) -> Option<HaltRecord> {
        self.handle_files(on_disk);
        if self.was_on_disk && self.latest.since.is_some() && on_disk.since.is_none() {
            if now < *self.missing_since.get_or_insert(now) + REMOVAL_BELIEVED_AFTER {
                return None;
            }
            self.hear(self.latest.next(false, wall));
        }
        (on_disk != self.latest).then_some(self.latest)
    }
}

/// The halt as this process knows it. No lock of it is held while the disk is used.
pub(super) struct HostHalt {
    dir: PathBuf,
    knowledge: Mutex<Knowledge>,
    pub published: Halt,
}

impl HostHalt {
    pub fn new(dir: &Path) -> HostHalt {
        HostHalt { dir: dir.to_owned(), knowledge: Mutex::default(), published: Halt::default() }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Knowledge) -> T) -> T {
        let mut knowledge = self.knowledge.lock();
        let answer = change(&mut knowledge);
        self.published.set(knowledge.latest.since);
        answer
    }

    /// Takes in a record from Redis, and returns the latest known.
    #[cfg(feature = "redis")]
    pub fn hear(&self, record: HaltRecord) -> HaltRecord {
        self.change(|knowledge| {
            knowledge.hear(record);
            knowledge.latest
        })
    }

    /// Looks at the directory first, so that no order gets past a halt that the watcher has yet to see.
    /// If the answer cannot be had, orders stay halted.
    pub fn is_in_force(&self) -> bool {
        let Ok(has_file) = self.dir.join(HALT_FILE).try_exists() else { return true };
        if has_file != self.published.since().is_some() {
            let Ok(on_disk) = read_files(&self.dir) else { return true };
            self.change(|knowledge| knowledge.handle_files(on_disk));
        }
        self.published.since().is_some()
    }

    /// Takes in what the directory says, and writes to it what it lacks.
    pub fn sync_with_directory(&self) -> io::Result<()> {
        let on_disk = read_files(&self.dir)?;
        let write = self.change(|knowledge| knowledge.poll_write(on_disk, Instant::now(), Timestamp::now()));
        write.map_or(Ok(()), |record| write_files(&self.dir, record))
    }

    /// The directory has been deleted, so the absence of a `halt` file is no resume.
    pub fn handle_loss(&self) {
        self.change(|knowledge| *knowledge = Knowledge { latest: knowledge.latest, ..Knowledge::default() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_outranks_what_it_has_seen_although_its_clock_is_behind() {
        let now = Timestamp::from_second(1_000_000).unwrap();
        let resumed = HaltRecord::default().next(false, now);
        let halted = resumed.next(true, now - Duration::from_secs(3600));
        assert!(halted > resumed && halted.since.is_some());
        assert_eq!(halted.next(true, now).since, halted.since);
    }

    #[test]
    fn a_halt_from_redis_is_written_and_one_whose_file_was_removed_is_lifted_after_a_while() {
        let (now, wall) = (Instant::now(), Timestamp::now());
        let none = HaltRecord::default();
        let halt = none.next(true, wall);
        let mut knowledge = Knowledge::default();
        knowledge.hear(halt);
        assert_eq!(knowledge.poll_write(none, now, wall), Some(halt));
        assert_eq!(knowledge.poll_write(halt, now, wall), None);

        assert_eq!(knowledge.poll_write(none, now, wall), None);
        assert_eq!(knowledge.latest, halt);
        let resume = knowledge.poll_write(none, now + REMOVAL_BELIEVED_AFTER, wall).unwrap();
        assert!(resume > halt && resume.since.is_none());
    }
}
