//! The seam behind which orders outlive a crash, and the batching of writes to it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rust_decimal::Decimal;
use tokio::sync::oneshot;

use super::caps::{Allowance, Denial, KnownOrder, Usage, VenueOrderId};
use crate::error::NotSent;
use crate::store::{StoreError, Worker};
use crate::task;

/// Whose an entry is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner {
    /// The venue's kind and address, and the account. A dry run has one of its own.
    pub account: String,
    /// The settings file's path.
    pub file: String,
    /// The strategy's name.
    pub strategy: String,
}

/// One order in the journal.
#[derive(Debug, Clone)]
pub struct Entry {
    /// The order's id.
    pub id: String,
    /// What the owner needs to carry on with it.
    pub body: String,
    /// Whether it may be open at the venue.
    pub open: bool,
    /// The venue's id, once known.
    pub venue_id: Option<VenueOrderId>,
    /// Once it has ended, the value that has traded, if that is certain. The rest of its charge is given back.
    pub traded: Option<Decimal>,
}

/// A change to the journal.
#[derive(Debug, Clone)]
pub enum JournalWrite {
    /// Admits a new order, unless orders are halted or a cap forbids it. A raw request has no entry.
    Admit(Owner, Option<Entry>, Box<Allowance>),
    /// Replaces an entry.
    Update(Owner, Entry),
    /// Removes the entry with this id. What is still charged for it stays charged.
    Remove(Owner, String),
    /// Ends the charge for a raw order.
    EndCharge {
        /// As in [`Owner`].
        account: String,
        /// As in its [`Allowance`].
        id: String,
        /// As in [`Entry`].
        traded: Option<Decimal>,
    },
    /// Has this process's charges on an account, as in [`Owner`], count for a period from now, should it end.
    RenewCharges(String),
    /// Records how an order without an entry stands, for the cap on open orders.
    Note {
        /// As in [`Owner`].
        account: String,
        /// The order.
        order: KnownOrder,
    },
}

/// The answer to a write. For an order that is charged, it holds the host's total before the order.
pub type Written = Result<Decimal, Denial>;

/// Says whether to take over an entry, given the path of its settings file.
pub type Wanted<'a> = &'a mut dyn FnMut(&Entry, &str) -> Result<bool, StoreError>;

/// Keeps orders on disk.
pub trait Journal: Send {
    /// Takes over the owner's entries from processes that have ended, as far as they are `wanted`. That is given
    /// each with the path of its settings file, which is the owner's or one where there is no file now.
    /// If it fails for one, none is taken.
    fn adopt(&mut self, owner: &Owner, wanted: Wanted<'_>) -> Result<(), StoreError>;

    /// What counts against an account's caps. It takes no lock.
    fn usage(&mut self, account: &str) -> Result<Usage, StoreError>;

    /// Applies all of these with one sync, and answers each in turn.
    fn write(&mut self, writes: &[JournalWrite]) -> Result<Vec<Written>, StoreError>;

    /// Makes a write that changes nothing, to learn whether a journal that has failed works again.
    fn try_writing(&mut self) -> Result<(), StoreError> {
        self.write(&[]).map(drop)
    }
}

/// This many changes to entries are kept while the journal fails. Any beyond them are told again after a restart.
const MOST_OWED: usize = 10_000;
/// They are tried again this often, if no new write takes them along.
const RETRY_EVERY: Duration = Duration::from_secs(2);

type Receipt = oneshot::Sender<Written>;

/// Gathers the writes that come while one sync is under way into the next.
pub(super) struct Scribe {
    pub journal: Worker<dyn Journal>,
    waiting: RefCell<Vec<(JournalWrite, Receipt)>>,
    /// Changes that could not be written, which go first in the next batch.
    owed: RefCell<Vec<JournalWrite>>,
    busy: Cell<bool>,
    failed: Cell<Option<Instant>>,
    complained: Cell<Option<Instant>>,
}

impl Scribe {
    pub fn new(journal: Worker<dyn Journal>) -> Rc<Scribe> {
        Rc::new(Scribe {
            journal,
            waiting: RefCell::default(),
            owed: RefCell::default(),
            busy: Cell::new(false),
            failed: Cell::new(None),
            complained: Cell::new(None),
        })
    }

    pub fn is_busy(&self) -> bool {
        self.busy.get()
    }

    /// The write is queued at once, whether or not the future is awaited.
    pub fn write(self: &Rc<Self>, write: JournalWrite) -> impl Future<Output = Written> + use<> {
        let (receipt, answer) = oneshot::channel();
        self.waiting.borrow_mut().push((write, receipt));
        self.flush();
        async { answer.await.unwrap_or(Err(Denial::Other(NotSent::Stopped))) }
    }

    /// Leaves a write for the next batch. It starts no task, so it may be called while the thread stops.
    pub fn queue(&self, write: JournalWrite) {
        self.waiting.borrow_mut().push((write, oneshot::channel().0));
    }

    fn has_work(&self) -> bool {
        let may_retry = || self.failed.get().is_none_or(|last| last.elapsed() >= RETRY_EVERY);
        !self.waiting.borrow().is_empty() || (!self.owed.borrow().is_empty() && may_retry())
    }

    /// Begins a batch, if any write waits or is owed.
    pub fn flush(self: &Rc<Self>) {
        if self.has_work() && !self.busy.replace(true) {
            task::spawn("the journal", self.clone().drain());
        }
    }

    async fn drain(self: Rc<Self>) {
        while self.has_work() {
            let (writes, receipts): (Vec<_>, Vec<_>) = self.waiting.take().into_iter().unzip();
            let mut batch = self.owed.take();
            let owed = batch.len();
            batch.extend(writes);
            let batch = Arc::new(batch);
            let writes = batch.clone();
            let written = self.journal.run(move |journal| Ok(journal.write(&writes)?.split_off(owed)));
            let answers = written.await.unwrap_or_else(|error| {
                self.failed.set(Some(Instant::now()));
                let changes = batch.iter().filter(|write| !matches!(write, JournalWrite::Admit(..)));
                self.owed.replace(changes.take(MOST_OWED).cloned().collect());
                if self.complained.get().is_none_or(|last| last.elapsed() > Duration::from_secs(60)) {
                    self.complained.set(Some(Instant::now()));
                    tracing::error!(event = "journal_failed", %error, "no new order is sent until the journal can be written");
                }
                vec![Err(Denial::Other(NotSent::Journal(error.0))); receipts.len()]
            });
            receipts.into_iter().zip(answers).for_each(|(receipt, answer)| _ = receipt.send(answer));
        }
        self.busy.set(false);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::future::join_all;

    use super::*;

    /// Tells the size of each batch.
    struct Syncs(mpsc::Sender<usize>);

    impl Journal for Syncs {
        fn adopt(&mut self, _: &Owner, _: Wanted<'_>) -> Result<(), StoreError> {
            Ok(())
        }

        fn usage(&mut self, _: &str) -> Result<Usage, StoreError> {
            Ok(Usage::default())
        }

        fn write(&mut self, writes: &[JournalWrite]) -> Result<Vec<Written>, StoreError> {
            self.0.send(writes.len()).unwrap();
            Ok(vec![Ok(Decimal::ZERO); writes.len()])
        }
    }

    #[test]
    fn a_burst_of_orders_shares_one_sync() {
        let (sender, syncs) = mpsc::channel();
        let (journal, finish) = Worker::<dyn Journal>::start("journal", Box::new(Syncs(sender))).unwrap();
        let (scribe, owner) =
            (Scribe::new(journal), Owner { account: "a".into(), file: "f".into(), strategy: "s".into() });
        let admit = |_| scribe.write(JournalWrite::Admit(owner.clone(), None, Box::default()));
        let answers = actix::System::new().block_on(async { join_all((0..100).map(admit)).await });
        assert!(answers.iter().all(Result::is_ok));
        assert_eq!(syncs.try_iter().collect::<Vec<_>>(), [100]);
        drop(scribe);
        finish();
    }
}
