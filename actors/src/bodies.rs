//! Reads the bodies of replies, and unpacks them, within a bound for each and a bound for all together.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use actix_http::encoding::Decoder;
use awc::error::PayloadError;
use awc::http::header::HeaderMap;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

/// Once unpacked. Binance's list of symbols is about 17 MB.
const LARGEST: usize = 64 << 20;
/// For all that one venue is sending at a time.
const ROOM: usize = 256 << 20;
/// A body up to this size is read whatever others take, so that they cannot shut out an order's reply.
const SMALL: usize = 1 << 20;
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
    #[error("the replies that are arriving are larger than 256 MiB together")]
    NoRoom,
    #[error("the reply broke off: {0}")]
    Broken(#[from] PayloadError),
}

/// How many bytes the bodies that are being read have so far.
#[derive(Default)]
pub(crate) struct Bodies(Cell<usize>);

struct Body<'a> {
    bytes: BytesMut,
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
        let mut body = Body { bytes: BytesMut::new(), all: &self.0 };
        while let Some(piece) = pieces.next().await.transpose()? {
            let (before, after) = (body.bytes.len(), body.bytes.len() + piece.len());
            if after > LARGEST {
                return Err(BadBody::TooLarge);
            }
            if after > SMALL && self.0.get() + piece.len() > ROOM {
                return Err(BadBody::NoRoom);
            }
            self.0.update(|all| all + piece.len());
            body.bytes.extend_from_slice(&piece);
            if before / TURN < after / TURN {
                tokio::task::yield_now().await;
            }
        }
        self.0.update(|all| all - body.bytes.len());
        Ok(std::mem::take(&mut body.bytes).freeze())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_others_have_taken_the_room_a_large_body_fails_and_a_small_one_is_read() {
        let (bodies, headers) = (Bodies(Cell::new(ROOM)), HeaderMap::new());
        let read = |size| {
            let body = stream::iter([Ok(Bytes::from(vec![b' '; size]))]);
            actix::System::new().block_on(bodies.read(&headers, body))
        };
        assert!(matches!(read(SMALL + 1), Err(BadBody::NoRoom)));
        assert_eq!(read(SMALL).unwrap().len(), SMALL);
        assert_eq!(bodies.0.get(), ROOM);
    }
}
