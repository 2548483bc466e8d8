//! Orders that are sent once and always accounted for. One actor serves each credential.
//!
//! [`tracker`] holds the rules, and the [`Desk`] carries them out. The desk outlives the actor's restarts.

mod cancelling;
pub(crate) mod caps;
mod desk;
mod ended;
mod fills;
mod instrument;
pub(crate) mod journal;
mod market;
mod matching;
mod observing;
mod ownership;
mod paper;
mod requests;
mod saved;
mod sessions;
#[cfg(test)]
mod tests;
mod totals;
mod tracked;
mod tracker;
mod twins;
mod types;
mod unreadable;

use std::rc::Rc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, MessageResult, Supervised};

pub use self::caps::Caps;
pub(crate) use self::desk::{Desk, EVERY_SYMBOL, Party};
pub use self::instrument::{Instrument, Ticks};
pub(crate) use self::ownership::Desks;
pub(crate) use self::requests::Placement;
pub use self::types::*;
pub use self::unreadable::UnreadableOrder;
use crate::connection::News;
use crate::site::Run;
use crate::supervisor::attach;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Orders(pub Rc<Desk>);

impl Actor for Orders {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.0.address.get_or_init(|| ctx.address());
        ctx.run_interval(TICK, |orders, _| orders.0.act());
        attach(ctx, self.0.clone().match_on_paper());
        attach(ctx, self.0.clone().keep_reading_totals());
    }
}

impl Supervised for Orders {}

impl Handler<Run<Desk>> for Orders {
    type Result = ();

    fn handle(&mut self, Run(work): Run<Desk>, _: &mut Context<Self>) {
        work(&self.0);
        self.0.act();
    }
}

impl Handler<News> for Orders {
    type Result = MessageResult<News>;

    fn handle(&mut self, news: News, _: &mut Context<Self>) -> MessageResult<News> {
        self.0.hear(news.what);
        self.0.act();
        MessageResult(Vec::new())
    }
}
