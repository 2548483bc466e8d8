//! Moorline by messages, for a plain actix actor in the user's own system.
//!
//! Start a [`Port`] with your actor as the recipient of [`Event`]s, and send it the messages below.

use std::time::Duration;

use actix::fut::wrap_future;
use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, MessageResult,
    Recipient, ResponseFuture,
};

use crate::{
    Balance, CallError, Channel, Client, Event, Events, Latest, NewOrder, OrderId, Permit, Request, Response,
};

/// How often a port without events looks whether its recipient is still there.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Passes messages on to the runtime, and events back one at a time, so that a slow actor's backlog stays bounded.
///
/// It stops when the recipient or the runtime does. Open another under its name only once it has, as
/// [`Addr::connected`] shows, so that the new one takes over its orders.
#[derive(Debug)]
pub struct Port {
    client: Client,
}

impl Port {
    /// Starts a port in the calling thread's actix system.
    pub fn open(client: (Client, Events), recipient: Recipient<Event>) -> Addr<Port> {
        Port::open_if(std::future::ready(true), client, recipient)
    }

    /// Starts a port that takes no message until `may_start` has answered, and that stops if the answer is no.
    #[doc(hidden)]
    pub fn open_if(
        may_start: impl Future<Output = bool> + 'static,
        (client, events): (Client, Events),
        recipient: Recipient<Event>,
    ) -> Addr<Port> {
        Port::create(|ctx| {
            ctx.wait(wrap_future(may_start).map(|may_start, port: &mut Port, ctx| match may_start {
                true => port.begin(events, recipient, ctx),
                false => ctx.stop(),
            }));
            Port { client }
        })
    }

    fn begin(&self, mut events: Events, recipient: Recipient<Event>, ctx: &mut Context<Port>) {
        let recovery = self.client.recover();
        let watched = recipient.clone();
        ctx.run_interval(LOOK_EVERY, move |_, ctx| {
            if !watched.connected() {
                ctx.stop();
            }
        });
        let pass_on = async move {
            recovery.await;
            while let Some(event) = events.recv().await {
                // A supervised actor that panicked on an order event must get it again.
                while recipient.send(event.clone()).await.is_err() {
                    if !recipient.connected() {
                        return;
                    }
                    if event.desk().is_none() {
                        break;
                    }
                }
            }
        };
        ctx.spawn(wrap_future(pass_on).map(|(), _, ctx: &mut Context<Port>| ctx.stop()));
    }
}

impl Actor for Port {
    type Context = Context<Self>;
}

/// See [`Client::subscribe`].
#[derive(Debug, Clone)]
pub struct Subscribe {
    /// The venue's name in the settings.
    pub venue: String,
    /// The channel.
    pub channel: Channel,
    /// The symbols.
    pub symbols: Vec<String>,
    /// For candles, how many closed ones to begin with.
    pub warm_up: usize,
}

impl Subscribe {
    /// A subscription without a warm-up.
    pub fn new(venue: &str, channel: Channel, symbols: &[&str]) -> Subscribe {
        Subscribe {
            venue: venue.into(),
            channel,
            symbols: symbols.iter().map(|&symbol| symbol.into()).collect(),
            warm_up: 0,
        }
    }
}

/// Ends what the same [`Subscribe`] began.
#[derive(Debug, Clone)]
pub struct Unsubscribe(pub Subscribe);

/// A venue's name, a channel and a symbol. See [`Client::latest`].
#[derive(Debug, Clone)]
pub struct GetLatest(pub String, pub Channel, pub String);

/// A venue's name and a call. See [`Client::request`].
#[derive(Debug, Clone)]
pub struct Call(pub String, pub Request);

/// A venue's name and a call. See [`Client::permit`].
#[derive(Debug, Clone)]
pub struct AskPermit(pub String, pub Request);

/// A venue's name and an order. See [`Client::place`].
#[derive(Debug, Clone)]
pub struct Place(pub String, pub NewOrder);

/// See [`Client::cancel`].
#[derive(Debug, Clone)]
pub struct Cancel(pub OrderId);

/// A venue's name. See [`Client::balances`].
#[derive(Debug, Clone)]
pub struct GetBalances(pub String);

/// Asks for the port's [`Client`], which can do everything else.
#[derive(Debug, Clone)]
pub struct GetClient;

macro_rules! handle {
    ($message:ty => $result:ty, $handled:ty, |$client:ident, $pattern:pat_param| $body:expr) => {
        impl Message for $message {
            type Result = $result;
        }
        impl Handler<$message> for Port {
            type Result = $handled;
            fn handle(&mut self, $pattern: $message, _: &mut Context<Self>) -> $handled {
                let $client = &self.client;
                $body
            }
        }
    };
    ($message:ty => now $result:ty, |$client:ident, $pattern:pat_param| $body:expr) => {
        handle!($message => $result, MessageResult<$message>, |$client, $pattern| MessageResult($body));
    };
    ($message:ty => later $result:ty, |$client:ident, $pattern:pat_param| $body:expr) => {
        handle!($message => Result<$result, CallError>, ResponseFuture<Result<$result, CallError>>, |$client, $pattern| Box::pin($body));
    };
}

handle!(Subscribe => (), (), |client, Subscribe { venue, channel, symbols, warm_up }| match channel {
    Channel::Candles(interval) => client.subscribe_candles(&venue, interval, symbols, warm_up),
    _ => client.subscribe(&venue, channel, symbols),
});
handle!(Unsubscribe => (), (), |client, Unsubscribe(from)| client.unsubscribe(&from.venue, from.channel, from.symbols));
handle!(Cancel => (), (), |client, Cancel(id)| client.cancel(&id));
handle!(GetLatest => now Option<Latest>, |client, GetLatest(venue, channel, symbol)| client.latest(&venue, channel, &symbol));
handle!(Place => now OrderId, |client, Place(venue, order)| client.place(&venue, order));
handle!(GetClient => now Client, |client, GetClient| client.clone());
handle!(Call => later Response, |client, Call(venue, request)| client.request(&venue, request));
handle!(AskPermit => later Permit, |client, AskPermit(venue, request)| client.permit(&venue, request));
handle!(GetBalances => later Vec<Balance>, |client, GetBalances(venue)| client.balances(&venue));
