//! Whose a journal entry is, and which keys may ask for its order.
//!
//! Keys count as one account unless the settings say otherwise, and they may be wrong. So an entry names the key
//! that placed it, and goes back to that key. Where that cannot be done the entry is *unproven*: "no such order"
//! proves nothing of it until every key that may have placed it has said so.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::desk::{Desk, Party};
use super::journal::{Entry, Owner};
use super::saved::Saved;
use super::tracker::Finding;
use super::{OrderId, Orders, Report};
use crate::error::{CallError, NotSent};
use crate::pipeline::Rest;
use crate::setup::KeyName;
use crate::site::Run;
use crate::store::StoreError;
use crate::venue::Search;

/// How long a desk that is handed an order may take to ask for it, before the owner starts without waiting.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(1);

/// Every desk of a runtime, by venue and credential.
pub(crate) type Desks = Arc<Mutex<HashMap<(&'static str, &'static str), Addr<Orders>>>>;

/// The key that placed an order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Origin {
    /// The venue's name in the settings.
    venue: String,
    fingerprint: String,
}

impl Origin {
    pub fn of(key: &KeyName) -> Origin {
        Origin { venue: key.venue.to_owned(), fingerprint: key.fingerprint.clone() }
    }
}

/// An entry that a key has taken over without knowing that it is its account's.
#[derive(Debug, Clone)]
pub(super) struct Unproven {
    pub holder: KeyName,
    /// The other keys that may be its account's.
    pub others: Vec<KeyName>,
    /// Whether its key has left the settings, so that it may be none of theirs.
    pub is_key_gone: bool,
}

pub(super) enum Claim {
    Ours,
    Unproven(Unproven),
    /// Another key in the settings takes it.
    Theirs,
    /// No key in the settings has any claim to it.
    Nobodys,
}

/// What `own` may do with an entry. `keys` are all that may trade on the entry's account, `own` among them.
/// `has_file` is false for settings from text, where only the key tells one program from another.
pub(super) fn claim(saved: &Saved, own: &KeyName, keys: &[KeyName], has_file: bool) -> Claim {
    let has_name = |key: &KeyName| key.credential == saved.credential;
    let mut heirs: Vec<_> = keys.iter().collect();
    if let Some(Origin { venue, fingerprint }) = &saved.key {
        let same_keys = keys.iter().filter(|key| key.fingerprint == *fingerprint);
        if let Some(placer) = same_keys.max_by_key(|key| (key.venue == venue, has_name(key))) {
            return if placer == own { Claim::Ours } else { Claim::Theirs };
        }
        heirs.retain(|key| key.venue == venue && has_file);
    }
    if heirs.iter().any(|key| has_name(key)) {
        heirs.retain(|key| has_name(key));
    }
    if !heirs.contains(&own) {
        return if heirs.is_empty() { Claim::Nobodys } else { Claim::Theirs };
    }
    let others: Vec<_> =
        heirs.into_iter().filter(|key| key.fingerprint != own.fingerprint).cloned().collect();
    if saved.key.is_none() && others.is_empty() {
        return Claim::Ours;
    }
    Claim::Unproven(Unproven { holder: own.clone(), others, is_key_gone: saved.key.is_some() })
}

impl Saved {
    pub(super) fn belong_to(&mut self, key: &KeyName) {
        self.credential = key.credential.to_owned();
        self.key = Some(Origin::of(key));
        self.unproven = None;
    }

    /// Whether a report that the order's number has led to can be about it. Accounts may have the same numbers.
    pub(super) fn may_match(&self, report: &Report) -> bool {
        self.unproven.is_none() || report.client_id.is_some() || report.fits(&self.order)
    }
}

impl Desk {
    pub(super) fn key_name(&self) -> KeyName {
        KeyName::new(&self.pipeline().setup, &self.key)
    }

    /// Takes over the orders that a dead process left for this owner.
    pub(super) async fn adopt(&self, owner: Owner) -> Result<Vec<(OrderId, Saved)>, StoreError> {
        let setup = &self.pipeline().setup;
        let own = self.key_name();
        let keys: Vec<_> =
            setup.keys_at_address.iter().filter(|key| key.account == own.account).cloned().collect();
        let file = setup.settings_file_id.clone();
        let strategy = owner.strategy.clone();
        let adoption = self.scribe.journal.run(move |journal| {
            let mut adopted = Vec::new();
            let mut unclaimed = Vec::new();
            journal.adopt(&owner, &mut |entry: &Entry, path: &str| {
                let mut saved = Saved::read(&entry.body, entry.open).map_err(|error| {
                    let id = &entry.id;
                    StoreError(format!("the journal's entry for order {id} is damaged: {error}; `moorline order forget {id}` drops it"))
                })?;
                let is_same_file = path == owner.file || (file.is_some() && saved.file == file);
                match claim(&saved, &own, &keys, file.is_some()) {
                    Claim::Ours if is_same_file => saved.belong_to(&own),
                    Claim::Unproven(unproven) if is_same_file => saved.unproven = Some(unproven.into()),
                    Claim::Theirs => return Ok(false),
                    _ => {
                        unclaimed.push(format!("{} of {path}", entry.id));
                        return Ok(false);
                    }
                }
                saved.file.clone_from(&file);
                adopted.push((OrderId(entry.id.as_str().into()), saved));
                Ok(true)
            })?;
            Ok((adopted, unclaimed))
        });
        let (adopted, unclaimed) = adoption.await?;
        if !unclaimed.is_empty() {
            tracing::warn!(
                event = "orders_unclaimed",
                venue = self.rest.venue(),
                strategy,
                orders = unclaimed.join(", "),
                "a strategy of this name left these under a file or a key that cannot be found. They wait for it; \
                 if it is gone, cancel them and run `moorline order forget`"
            );
        }
        Ok(adopted)
    }

    /// Finds an order. One that is unproven and not found here is asked for with the other keys, and goes to the
    /// desk of the key that has it.
    pub(super) async fn find_with_any_key(
        &self,
        id: &OrderId,
        search: &Search,
    ) -> Result<Finding, CallError> {
        let unproven = || self.tracker.borrow().orders.get(id).and_then(|own| own.saved.unproven.clone());
        let is_unwanted = self.tracker.borrow().orders.get(id).is_some_and(|own| own.unwanted);
        let finding = match search.id.is_some() && unproven().is_some() {
            true => self.look_up_unproven(search, is_unwanted).await.map(Finding::from),
            false => self.find(id, search).await,
        };
        let Some(unproven) = unproven() else { return finding };
        let mut answer = match finding {
            Ok(Finding::Absent) => Ok(()),
            Ok(finding) => return Ok(finding),
            Err(error) => Err(error),
        };
        for other in &unproven.others {
            let search = search.clone();
            match self.ask(other, async move |desk| desk.has_order(&search, is_unwanted).await).await {
                Ok(true) => return self.hand_over(other, id).await.map(|()| Finding::Absent),
                Ok(false) => {}
                Err(error) => answer = Err(error),
            }
        }
        answer.map(|()| if unproven.is_key_gone { Finding::NotThisKeys } else { Finding::Absent })
    }

    /// Runs `work` at another key's desk, on that venue's thread.
    async fn ask<T: Send + 'static>(
        &self,
        key: &KeyName,
        work: impl AsyncFnOnce(&Rc<Desk>) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        let (reply, answer) = oneshot::channel();
        // A command starts only the venue that it is given.
        let desk = self.desks.lock().get(&(key.venue, key.credential)).cloned().ok_or(NotSent::Stopped)?;
        desk.do_send(Run(Box::new(move |desk: &Rc<Desk>| {
            desk.spawn(async move |desk| drop(reply.send(work(desk).await)));
        })));
        answer.await.unwrap_or(Err(NotSent::Stopped.into()))
    }

    /// A cancel waits for the proof of whose its order is, so the reads for that go in the cancels' lane.
    fn rest_for_proof(&self, is_unwanted: bool) -> Rest {
        if is_unwanted { self.rest_for_cancels() } else { self.rest.clone() }
    }

    /// Looks up an order whose id may be another order's in this key's account.
    async fn look_up_unproven(
        &self,
        search: &Search,
        is_unwanted: bool,
    ) -> Result<Option<Report>, CallError> {
        let Some((order, placed)) = &search.intent else { return Ok(None) };
        let rest = self.rest_for_proof(is_unwanted);
        // A broker's look-up reports the terms that we sent, so only a search by terms can tell.
        if self.matches_orders() {
            let alike = self.market.orders_of_day(&rest, order, *placed).await?;
            if alike.iter().all(|(_, report)| Some(&report.id) != search.id.as_ref()) {
                return Ok(None);
            }
        }
        let found = self.market.look_up(&rest, search).await?;
        Ok(found.filter(|report| report.client_id.is_some() || report.fits(order)))
    }

    /// Whether this key's account has the order or, without any id to go by, one just like it.
    async fn has_order(&self, search: &Search, is_unwanted: bool) -> Result<bool, CallError> {
        match &search.intent {
            Some((order, placed)) if search.id.is_none() && self.matches_orders() => {
                let alike =
                    self.market.orders_of_day(&self.rest_for_proof(is_unwanted), order, *placed).await?;
                Ok(search.conclusive && !alike.is_empty())
            }
            _ => Ok(self.look_up_unproven(search, is_unwanted).await?.is_some()),
        }
    }

    async fn hand_over(&self, key: &KeyName, id: &OrderId) -> Result<(), CallError> {
        let Some((owner, saved, is_unwanted)) =
            self.tracker.borrow().orders.get(id).map(|own| (own.owner, own.saved.clone(), own.unwanted))
        else {
            return Ok(());
        };
        let party = self.holders.borrow()[owner].party.clone();
        let order = id.clone();
        self.ask(key, async move |desk| {
            desk.take_over(party, order, saved, is_unwanted).await;
            Ok(())
        })
        .await?;
        self.tracker.borrow_mut().handle_handed_over(id);
        Ok(())
    }

    async fn take_over(self: &Rc<Self>, party: Party, id: OrderId, mut saved: Saved, is_unwanted: bool) {
        let owner = self.find_holder(&party.inbox).unwrap_or_else(|| self.begin_recovery(party));
        saved.belong_to(&self.key_name());
        self.tracker.borrow_mut().handle_adopted(owner, id.clone(), saved, self.rest.now());
        if is_unwanted {
            self.cancel(&id);
        }
        self.act();
        let is_known = || self.tracker.borrow().orders.get(&id).is_none_or(|own| own.confirmed);
        let _ = tokio::time::timeout(HANDOVER_PATIENCE, self.until(is_known)).await;
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use rust_decimal::Decimal;

    use super::*;
    use crate::event::Side;
    use crate::orders::NewOrder;
    use crate::time::Time;

    #[test]
    fn an_entry_goes_to_its_own_key_or_else_to_those_in_its_place() {
        let key = |venue, credential, fingerprint: &str| KeyName {
            venue,
            credential,
            account: String::new(),
            fingerprint: fingerprint.into(),
        };
        let keys =
            [key("a", "main", "1"), key("a", "spare", "2"), key("b", "main", "3"), key("c", "main", "1")];
        for (credential, origin, has_file, claims) in [
            ("main", Some(("a", "1")), true, "o---"),
            ("main", Some(("c", "1")), true, "---o"),
            ("renamed", Some(("renamed", "3")), true, "--o-"),
            ("main", Some(("a", "replaced")), true, "?---"),
            ("renamed", Some(("a", "replaced")), true, "??--"),
            ("main", Some(("a", "replaced")), false, "!!!!"),
            ("main", Some(("removed", "removed")), true, "!!!!"),
            ("main", None, true, "?-??"),
            ("spare", None, true, "-o--"),
        ] {
            let order = NewOrder::market(Side::Buy, "X", Decimal::ONE);
            let mut saved = Saved::new(order, credential, Timestamp::UNIX_EPOCH, Time(0));
            saved.key = origin.map(|(venue, fingerprint)| Origin::of(&key(venue, credential, fingerprint)));
            let found = keys.iter().map(|own| match claim(&saved, own, &keys, has_file) {
                Claim::Ours => 'o',
                Claim::Unproven(_) => '?',
                Claim::Theirs => '-',
                Claim::Nobodys => '!',
            });
            assert_eq!(String::from_iter(found), claims, "{credential} {origin:?}");
        }
    }
}
