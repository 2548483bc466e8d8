//! Counts a reply while it waits for its bot, and returns memory to the system after a burst.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_http::body::{BodySize, MessageBody};
use actix_web::web::Bytes;
use moorline_actors::relay::backlog::{self, DropSignal, Reader};

/// The server copies a piece this small. It would keep a larger one, and with it the whole reply, uncounted.
const PIECE: usize = 16 << 10;
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// A backlog that has shrunk by this much was a burst.
const BURST: usize = 4 << 20;

/// A reply's body, given to the server only as fast as the bot reads it.
pub(super) struct ReplyBody {
    unread: Bytes,
    /// `None` for a body of one piece, such as an order's. That is never dropped.
    reader: Option<Reader>,
}

impl ReplyBody {
    pub fn new(body: Bytes, signal: impl FnOnce() -> DropSignal) -> ReplyBody {
        ReplyBody { reader: (body.len() > PIECE).then(|| Reader::of_reply(&body, signal())), unread: body }
    }
}

impl MessageBody for ReplyBody {
    type Error = Infallible;

    fn size(&self) -> BodySize {
        BodySize::Sized(self.unread.len() as u64)
    }

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Bytes, Infallible>>> {
        let length = self.unread.len().min(PIECE);
        if let Some(reader) = &self.reader {
            reader.read(length);
        }
        Poll::Ready((length > 0).then(|| Ok(self.unread.split_to(length))))
    }
}

/// Waits until a reader is dropped, and says why it was.
pub(super) async fn dropped(signal: &DropSignal) -> &'static str {
    signal.subscribe().wait_for(Option::is_some).await.ok().and_then(|why| *why).unwrap_or_default()
}

/// Drops stalled readers, and returns memory after each burst.
pub(super) async fn keep_sweeping() -> Infallible {
    let mut was_burst = false;
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let is_burst = backlog::sweep() >= BURST;
        // A dropped reader's memory is freed a moment after it leaves the count, so the next round trims too.
        if std::mem::replace(&mut was_burst, is_burst) || is_burst {
            trim_heap();
        }
    }
}

/// glibc keeps freed memory for later use, however much it is. Other allocators return it by themselves.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "std has no way to ask this of the allocator")]
fn trim_heap() {
    // SAFETY: it has no preconditions, and takes the allocator's own locks.
    unsafe { libc::malloc_trim(0) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim_heap() {}
