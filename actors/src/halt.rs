//! The halt as this process knows it. The store sets it, and venues, strategies and clients hear of each change.

use std::rc::Rc;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::credential::Ledger;
use crate::event::Event;
use crate::inbox::Inbox;

/// Whether new orders are halted. Clones share it, and reading it never waits for a disk or a network.
#[derive(Clone, Default)]
pub struct Halt {
    since: watch::Sender<Option<Timestamp>>,
    /// Held over each change, so that every listener hears the changes in order.
    listeners: Arc<Mutex<Vec<Weak<Inbox>>>>,
}

impl Halt {
    /// When the halt in force was ordered, or `None` if orders are allowed.
    pub fn since(&self) -> Option<Timestamp> {
        *self.since.borrow()
    }

    /// Halts orders as of `since`, or with `None` allows them.
    pub fn set(&self, since: Option<Timestamp>) {
        let listeners = self.listeners.lock();
        let before = self.since();
        if before == since {
            return;
        }
        self.since.send_replace(since);
        if before.is_some() != since.is_some() {
            for inbox in listeners.iter().filter_map(Weak::upgrade) {
                inbox.push_one(Event::Halt(since.is_some()));
            }
        }
    }

    /// Tells an inbox of a halt that is in force, and of each change from now on.
    pub(crate) fn add_listener(&self, inbox: &Arc<Inbox>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(inbox));
        if self.since().is_some() {
            inbox.push_one(Event::Halt(true));
        }
    }

    /// Keeps a venue's limiter informed, so that orders which wait for quota are refused while the store is slow.
    pub(crate) async fn keep_limiter_informed(self, ledger: Rc<Ledger>) {
        let mut changes = self.since.subscribe();
        loop {
            ledger.limiter.borrow_mut().handle_halt(self.since().is_some());
            ledger.pump();
            // It cannot fail, since `self` is a sender.
            let _ = changes.changed().await;
        }
    }

    /// Logs each change.
    pub(crate) async fn keep_logging(self) {
        let mut changes = self.since.subscribe();
        let mut was_halted = false;
        loop {
            let since = self.since();
            match since {
                Some(since) if !was_halted => {
                    tracing::warn!(event = "halted", %since, "new orders are halted until `moorline resume`")
                }
                None if was_halted => tracing::info!(event = "resumed", "new orders are allowed again"),
                _ => {}
            }
            was_halted = since.is_some();
            let _ = changes.changed().await;
        }
    }
}
