//! The receiving end of a client.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use crate::client::Client;
use crate::event::Event;
use crate::inbox::Backlog;

/// A client's events, in order. Dropping it ends the client's subscriptions.
///
/// An order event counts as handled once the next event is asked for. Until then a crash replays it.
#[derive(Debug)]
pub struct Events {
    client: Client,
    pub(crate) backlog: Backlog,
    unacknowledged: Option<Event>,
}

impl Events {
    pub(crate) fn new(client: Client) -> Events {
        Events { client, backlog: Backlog::default(), unacknowledged: None }
    }

    /// Waits for the next event. `None` once the runtime has stopped.
    pub async fn recv(&mut self) -> Option<Event> {
        poll_fn(|cx| self.poll_recv(cx)).await
    }

    /// The next event, if there is one now.
    pub fn try_recv(&mut self) -> Option<Event> {
        match self.poll_recv(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(event) => event,
            Poll::Pending => None,
        }
    }

    fn poll_recv(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        self.unacknowledged.take().into_iter().for_each(|event| self.client.acknowledge(event));
        std::task::ready!(self.client.inbox().poll_take(&mut self.backlog, cx));
        let event = self.backlog.next().cloned();
        self.unacknowledged = event.as_ref().filter(|event| event.desk().is_some()).cloned();
        Poll::Ready(event)
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.client.hang_up();
    }
}
