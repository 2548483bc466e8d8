//! One venue's actors, started together on one thread so that a permit never crosses threads.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler, Message, Supervised};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::connection::Dialer;
use crate::credential::{Credential, Ledger};
use crate::error::NotSent;
use crate::feed::{Feed, FeedRules, Interest};
use crate::halt::Halt;
use crate::hub::{KeySetup, Resolver, VenueSetup};
use crate::limit::{Caller, Lane, Limiter};
use crate::orders::{Desk, Desks, Orders};
use crate::pipeline::{Pipeline, Rest};
use crate::reference::{Directory, Reference};
use crate::request::Request;
use crate::store::{Clock, Journal, SharedTotals, Store, StoreError, Worker};
use crate::supervisor::{Supervisor, attach};
use crate::telemetry::{Reporter, keep_sampling};
use crate::transport::Transport;

/// How long a stop waits for orders in flight and for cancels.
const ORDERS_PATIENCE: Duration = Duration::from_secs(15);

/// What every venue of a runtime shares.
#[derive(Clone)]
pub(crate) struct Commons {
    pub store: Worker<dyn Store>,
    pub journal: Worker<dyn Journal>,
    pub totals: Option<Worker<dyn SharedTotals>>,
    pub desks: Desks,
    pub clock: Clock,
    pub resolver: Resolver,
    pub supervisor: Supervisor,
    pub reporter: Reporter,
    pub halt: Halt,
}

/// Work to be done on the venue's thread, with state that cannot leave it.
pub(crate) struct Run<T>(pub Work<T>);
type Work<T> = Box<dyn FnOnce(&Rc<T>) + Send>;

impl<T> Message for Run<T> {
    type Result = ();
}

#[derive(Clone)]
pub(crate) struct FeedHandle {
    pub actor: Addr<Feed>,
    pub rules: Arc<Mutex<FeedRules>>,
}

/// How other threads reach a venue's actors.
#[derive(Clone)]
pub(crate) struct SiteHandle {
    pub setup: Arc<VenueSetup>,
    pub calls: Addr<Calls>,
    pub feed: FeedHandle,
    pub orders: HashMap<&'static str, Addr<Orders>>,
}

pub(crate) struct Site {
    pub pipeline: Rc<Pipeline>,
    pub directory: Rc<Directory>,
    pub dialer: Dialer,
    pub desks: HashMap<&'static str, Rc<Desk>>,
    pub feed: FeedHandle,
    pub halt: Halt,
}

/// Takes calls from other threads into the pipeline.
pub(crate) struct Calls(Rc<Site>);

impl Actor for Calls {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        attach(ctx, keep_sampling(self.0.clone()));
        attach(ctx, self.0.halt.clone().keep_limiter_informed(self.0.pipeline.ledger.clone()));
    }
}

impl Supervised for Calls {}

impl Handler<Run<Site>> for Calls {
    type Result = ();

    fn handle(&mut self, Run(work): Run<Site>, _: &mut Context<Self>) {
        work(&self.0);
    }
}

impl Site {
    pub async fn start(
        setup: Arc<VenueSetup>,
        commons: Commons,
    ) -> Result<(Rc<Site>, SiteHandle), StoreError> {
        let Commons {
            store,
            journal,
            totals,
            desks: every_desk,
            clock,
            resolver,
            supervisor,
            reporter,
            halt,
        } = commons;
        let name = setup.name;
        let transport = Transport::new(setup.profile.timeout, &setup.roots, &setup.proxy, resolver, clock)
            .map_err(|error| StoreError(format!("TLS cannot be set up for {name}: {error}")))?;
        let guests = setup.has_guests.then(|| KeySetup::guest("").scope());
        let accounts: BTreeSet<_> = setup.keys.iter().map(|key| key.scope()).chain(guests).collect();
        let mut limiter = Limiter::new(&setup.profile, &Vec::from_iter(accounts.clone()), clock.now());
        limiter.has_listed_keys = setup.keys.iter().any(|key| key.signer.is_some());
        let ledger =
            Ledger::open(name, &setup.record, limiter, (store.clone(), clock), reporter.clone()).await?;

        let credentials = [None].into_iter().chain(accounts.into_iter().map(Some)).map(|scope| {
            let actor = Credential { ledger: ledger.clone(), keeps_time: scope.is_none() };
            (scope, supervisor.start(format!("{name}/credential/{}", scope.unwrap_or("ip")), actor))
        });
        let (credentials, clock_doubted) = (credentials.collect(), Notify::new());
        let pipeline = Rc::new(Pipeline {
            setup: setup.clone(),
            ledger,
            transport,
            credentials,
            clock_doubted,
            store,
            clock_lead: Default::default(),
            troubled_at: Default::default(),
            tokens: Default::default(),
            trunks: Default::default(),
            proven_keys: Default::default(),
            parties: Default::default(),
            writes: Default::default(),
            reporter: reporter.clone(),
            tally: Default::default(),
        });

        let directory = Rc::new(Directory::new(&Rest::new(
            pipeline.clone(),
            Caller::equal("(reference)"),
            setup.market_key(),
        )));
        supervisor.start(format!("{name}/reference"), Reference(directory.clone()));

        let rest = Rest::new(pipeline.clone(), Caller::equal("(feed)"), setup.market_key());
        let dialer = Dialer { rest, supervisor: supervisor.clone(), reporter };
        let feed = Feed::new(dialer.clone(), directory.clone());
        let feed =
            FeedHandle { rules: feed.rules.clone(), actor: supervisor.start(format!("{name}/feed"), feed) };

        let (mut desks, mut orders) = (HashMap::new(), HashMap::new());
        for key in &setup.keys {
            let desk = Rc::new(Desk::new(
                dialer.clone(),
                key.clone(),
                directory.clone(),
                journal.clone(),
                totals.clone(),
                feed.clone(),
                every_desk.clone(),
            ));
            orders.insert(
                key.name,
                supervisor.start(format!("{name}/orders/{}", key.name), Orders(desk.clone())),
            );
            every_desk.lock().insert((name, key.name), orders[key.name].clone());
            desks.insert(key.name, desk);
        }
        if setup.busy_poll {
            // While a task is ready to run, the runtime looks at the sockets without sleeping.
            actix_rt::spawn(async {
                loop {
                    tokio::task::yield_now().await;
                }
            });
        }
        let site = Rc::new(Site { pipeline, directory, dialer, desks, feed: feed.clone(), halt });
        let calls = supervisor.start(format!("{name}/calls"), Calls(site.clone()));
        Ok((site, SiteHandle { setup, calls, feed, orders }))
    }

    /// Applies the halt and the caps to a raw request that may place an order. Gives it back with what is left
    /// of its deadline, and has `rest` tell the caps how an order or a cancel ends.
    pub async fn admit(&self, rest: &mut Rest, request: Request) -> Result<Request, NotSent> {
        let (price, call) = rest.prepare(&request)?;
        let desk = rest.key.as_deref().and_then(|key: &KeySetup| self.desks.get(key.name));
        if call.lane == Lane::Cancel {
            rest.raw_call = desk.and_then(Desk::watch_raw_cancel);
        }
        let Some(desk) = desk.filter(|_| price.action.may_order()) else { return Ok(request) };
        rest.raw_call = tokio::select! {
            // Boxed, or every read would carry its large state.
            admitted = Box::pin(desk.admit_raw(rest, &request, call.deadline)) => admitted,
            () = self.pipeline.ledger.clock.sleep_until(call.deadline) => Err(NotSent::Deadline { retry_in: Duration::ZERO }),
        }?;
        Ok(request.deadline(call.deadline - rest.now()))
    }

    /// Orders first, since their cancels need the rest; then the sockets; then the ledger.
    pub async fn stop(&self) {
        // Whatever the strategies asked for as they stopped is in a mailbox by now. Let it be read.
        tokio::time::sleep(Duration::from_millis(5)).await;
        let desks = join_all(self.desks.values().map(|desk| desk.close(ORDERS_PATIENCE)));
        let _ = tokio::join!(desks, tokio::time::timeout(ORDERS_PATIENCE, self.pipeline.writes.closed()));
        let _ = self.feed.actor.send(Interest::Close).await;
        self.pipeline.trunks.close().await;
        self.pipeline.ledger.close().await;
        join_all(self.desks.values().map(|desk| desk.finish())).await;
    }
}
