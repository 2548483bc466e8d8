//! Reads the bodies of replies, and unpacks them, within a bound for each and a bound for all together.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use actix_http::encoding::Decoder;
use awc::error::PayloadError;
use awc::http::header::HeaderMap;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

/// Once unpacked. Binance's list of symbols is about 17 MB.
const LARGEST: usize = 64 << 20;
/// For all that one venue is sending at a time. Beyond it, large bodies are read one after another.
const ROOM: usize = 32 << 20;
/// A body up to this size is read whatever others take, so that they cannot shut out an order's reply.
pub(crate) const SMALL: usize = 1 << 20;
/// The decoder unpacks all that it is given at once, to a thousand times its size. Given more than this, it
/// also starts a thread to do so.
const PACKED_STEP: usize = 2048;
/// After this much, the venue's sockets get a turn.
const TURN: usize = 256 << 10;
const GLANCE: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadBody {
    #[error("the reply is larger than 64 MiB")]
    TooLarge,
    #[error("the reply broke off: {0}")]
    Broken(#[from] PayloadError),
}

/// The bodies that are being read.
#[derive(Default)]
pub(crate) struct Bodies {
    /// How many bytes they have so far.
    bytes: Cell<usize>,
    /// The one large body that may go on when there is no room holds it. The others stay with the sender meanwhile.
    turn: Mutex<()>,
}

struct Body<'a> {
    bytes: Vec<u8>,
    all: &'a Cell<usize>,
}

impl Drop for Body<'_> {
    fn drop(&mut self) {
        self.all.update(|all| all - self.bytes.len());
    }
}

fn in_steps(mut chunk: Bytes) -> impl Stream<Item = Result<Bytes, PayloadError>> {
    let step = move || (!chunk.is_empty()).then(|| Ok(chunk.split_to(chunk.len().min(PACKED_STEP))));
    stream::iter(std::iter::from_fn(step))
}

impl Bodies {
    /// For a reply whose status stands without its body. It is empty unless it comes whole and at once.
    pub async fn glance(
        &self,
        headers: &HeaderMap,
        packed: impl Stream<Item = Result<Bytes, PayloadError>>,
    ) -> Bytes {
        let body = tokio::time::timeout(GLANCE, self.read(headers, packed)).await;
        body.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub async fn read(
        &self,
        headers: &HeaderMap,
        packed: impl Stream<Item = Result<Bytes, PayloadError>>,
    ) -> Result<Bytes, BadBody> {
        let stated = headers.get("content-length").and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        if stated.is_some_and(|length| length > LARGEST as u64) {
            return Err(BadBody::TooLarge);
        }
        let mut pieces = pin!(Decoder::from_headers(packed.map_ok(in_steps).try_flatten(), headers));
        let mut body = Body { bytes: Vec::new(), all: &self.bytes };
        let mut turn = None;
        while let Some(piece) = pieces.next().await.transpose()? {
            let (before, after) = (body.bytes.len(), body.bytes.len() + piece.len());
            if after > LARGEST {
                return Err(BadBody::TooLarge);
            }
            if after > SMALL && turn.is_none() && self.bytes.get() + piece.len() > ROOM {
                turn = Some(self.turn.lock().await);
            }
            self.bytes.update(|all| all + piece.len());
            body.bytes.extend_from_slice(&piece);
            if before / TURN < after / TURN {
                tokio::task::yield_now().await;
            }
        }
        self.bytes.update(|all| all - body.bytes.len());
        if body.bytes.len() > SMALL {
            // It may wait long for a bot, and is counted by its length meanwhile.
            body.bytes.shrink_to_fit();
        }
        Ok(std::mem::take(&mut body.bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_others_have_taken_the_room_a_large_body_waits_its_turn_and_a_small_one_is_read() {
        actix::System::new().block_on(async {
            let bodies = Bodies { bytes: Cell::new(ROOM), turn: Mutex::default() };
            let headers = HeaderMap::new();
            let read = |size| bodies.read(&headers, stream::iter([Ok(Bytes::from(vec![b' '; size]))]));
            let anothers_turn = bodies.turn.lock().await;
            let mut large = pin!(read(SMALL + 1));
            assert!(tokio::time::timeout(GLANCE / 5, &mut large).await.is_err());
            assert_eq!(read(SMALL).await.unwrap().len(), SMALL);
            drop(anothers_turn);
            assert_eq!(large.await.unwrap().len(), SMALL + 1);
            assert_eq!(bodies.bytes.get(), ROOM);
        });
    }
}
