//! The thread that looks at the state directory, for a halt and for its deletion, whatever the stores are doing.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use moorline_actors::hub::{Problems, start_thread};
use moorline_actors::status::Trouble;
use moorline_actors::store::StoreError;
use parking_lot::Mutex;

use super::restore::Contents;

const LOOK_EVERY: Duration = Duration::from_millis(100);
const RESTORE_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A stop waits no longer than this for a thread that the disk holds up.
const END_WITHIN: Duration = Duration::from_secs(2);
const SUBJECT: &str = "state directory";

enum Notice {
    Stopping,
    Stopped,
}

/// Dropping it ends the thread.
pub(crate) struct Watcher {
    notices: mpsc::Sender<Notice>,
    /// Nothing is sent: it hangs up once the thread has ended.
    ended: Mutex<mpsc::Receiver<()>>,
}

impl Watcher {
    pub(super) fn start(contents: Contents, problems: Problems) -> Result<Watcher, StoreError> {
        let (notices, heard) = mpsc::channel();
        let (running, ended) = mpsc::channel();
        let watch = Watch { contents, problems, restore_at: None, has_failed: false };
        start_thread("moorline-state", move || {
            watch.run(&heard);
            drop(running);
        })
        .map_err(super::thread_error)?;
        Ok(Watcher { notices, ended: ended.into() })
    }

    /// The runtime has begun to stop, so a successor of its strategies should wait for it.
    pub fn handle_stopping(&self) {
        let _ = self.notices.send(Notice::Stopping);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.notices.send(Notice::Stopped);
        let _ = self.ended.get_mut().recv_timeout(END_WITHIN);
    }
}

struct Watch {
    contents: Contents,
    problems: Problems,
    /// When to write the directory back, once its loss has been noticed.
    restore_at: Option<Instant>,
    has_failed: bool,
}

impl Watch {
    fn run(mut self, notices: &mpsc::Receiver<Notice>) {
        loop {
            match notices.recv_timeout(LOOK_EVERY) {
                Ok(Notice::Stopping) => self.contents.dir.strategies.mark_stopping(),
                // A last look saves a halt that Redis has only just told of.
                Ok(Notice::Stopped) | Err(RecvTimeoutError::Disconnected) => return self.look(),
                Err(RecvTimeoutError::Timeout) => self.look(),
            }
        }
    }

    fn look(&mut self) {
        let dir = &self.contents.dir;
        if self.contents.has_lost_files() {
            dir.halt.handle_loss();
        } else {
            // A directory that cannot be read or written shows as a failing store.
            let _ = dir.halt.sync_with_directory();
            if self.restore_at.is_none() && !dir.strategies.has_lost_any() {
                return;
            }
        }
        match self.restore_at {
            // An `rm -rf` that is under way gets until the next look to finish.
            None => self.restore_at = Some(Instant::now()),
            Some(due) if Instant::now() >= due => self.restore(),
            Some(_) => {}
        }
    }

    fn restore(&mut self) {
        let state_dir = self.contents.dir.path.display();
        match self.contents.restore() {
            Ok(()) => {
                self.restore_at = None;
                self.has_failed = false;
                tracing::error!(event = "state_restored", %state_dir, "the state directory was deleted, and has been written back");
                self.problems.clear(Trouble::StoreDown, SUBJECT);
                self.problems.raise_briefly(Trouble::StateRestored, SUBJECT, &state_dir.to_string());
            }
            Err(error) => {
                self.restore_at = Some(Instant::now() + RESTORE_AGAIN_AFTER);
                if !std::mem::replace(&mut self.has_failed, true) {
                    tracing::error!(event = "state_lost", %state_dir, %error, "the state directory was deleted, and cannot be written back yet");
                }
                self.problems.raise(Trouble::StoreDown, SUBJECT, &format!("it was deleted, and {error}"));
            }
        }
    }
}
