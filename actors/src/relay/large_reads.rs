//! Fetches a large public reply for one batch of bots at a time.
//!
//! Bots that ask while a fetch is under way form the next batch. They share one copy of its reply, and none
//! gets an answer that is older than its question.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::{Mutex, OnceCell};

use crate::bodies::SMALL;
use crate::limit::Call;
use crate::pipeline::{Rest, Setback};
use crate::request::{Request, Response};

/// After a large reply, the next batch gathers for this long.
const GATHER: Duration = Duration::from_millis(250);
/// A batch may wait this long for quota even if the batch before it has used up its deadline.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

type Batch = OnceCell<Result<Response, Setback>>;

#[derive(Default)]
struct Batches {
    /// The batch that is being fetched holds it.
    turn: Arc<Mutex<()>>,
    next: RefCell<Weak<Batch>>,
}

#[derive(Default)]
pub(super) struct LargeReads(RefCell<HashMap<Request, Weak<Batches>>>);

/// What `slot` points to, which is made afresh if nobody holds it any more.
fn shared<T: Default>(slot: &mut Weak<T>) -> Rc<T> {
    let value = slot.upgrade().unwrap_or_default();
    *slot = Rc::downgrade(&value);
    value
}

impl LargeReads {
    pub async fn read(&self, rest: &Rest, request: &Request, mut call: Call) -> Result<Response, Setback> {
        let key = Request { deadline: None, ..request.clone() };
        self.0.borrow_mut().retain(|_, batches| batches.strong_count() > 0);
        let batches = shared(self.0.borrow_mut().entry(key).or_default());
        let batch = shared(&mut batches.next.borrow_mut());
        // If the bot that fetches hangs up, another of its batch takes over.
        let fetch = async || {
            let turn = match batches.turn.clone().try_lock_owned() {
                Ok(turn) => turn,
                Err(_) => {
                    let turn = batches.turn.clone().lock_owned().await;
                    call.deadline = call.deadline.max(rest.now() + SHORTEST_WAIT);
                    turn
                }
            };
            batches.next.take();
            let result = rest.read(request, false, &call).await;
            if result.as_ref().is_ok_and(|response| response.body().len() > SMALL) {
                let held = (turn, batches.clone());
                actix_rt::spawn(async move {
                    tokio::time::sleep(GATHER).await;
                    drop(held);
                });
            }
            result
        };
        batch.get_or_init(fetch).await.clone()
    }
}
