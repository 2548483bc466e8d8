//! Gives up on a call that has no connection by the time at which it must have left.
//!
//! awc connects and writes in one future. In between it asks the body for its size, which the request's head
//! needs, so until that question nothing has been written.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use awc::body::{BodySize, MessageBody};
use awc::{ClientRequest, SendClientRequest};
use bytes::Bytes;
use futures_util::FutureExt;

use crate::time::{Clock, Time};

struct Watched {
    body: Bytes,
    measured: Rc<Cell<bool>>,
}

impl MessageBody for Watched {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        self.measured.set(true);
        self.body.size()
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        Pin::new(&mut self.body).poll_next(cx)
    }
}

/// `None` if not a byte had left by `deadline`, and none will.
pub(crate) async fn send_by(
    request: ClientRequest,
    body: Bytes,
    clock: Clock,
    deadline: Option<Time>,
) -> Option<<SendClientRequest as Future>::Output> {
    let Some(deadline) = deadline else { return Some(request.send_body(body).await) };
    let leaving = Rc::new(Cell::new(false));
    let mut sending = pin!(request.send_body(Watched { body, measured: leaving.clone() }));
    // Building the request measures it once too.
    leaving.set(false);
    let mut alarm = pin!(clock.sleep_until(deadline).fuse());
    poll_fn(|cx| {
        let _ = alarm.as_mut().poll(cx);
        // The clock is read on every turn, since timers stand still while the host sleeps.
        let too_late = !leaving.get() && clock.now() >= deadline;
        if too_late { Poll::Ready(None) } else { sending.as_mut().poll(cx).map(Some) }
    })
    .await
}
