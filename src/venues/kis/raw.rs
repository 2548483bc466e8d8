//! KIS's channels by their codes.

use super::stream::{BOOK, KisWording, TRADES, text};
use crate::venues::broker::{Codes, Feed, Piece};

/// Whether a channel tells of an account's orders, as `H0STCNI0` and `H0GSCNI9` do.
pub(super) fn is_notice(code: &str) -> bool {
    code.get(4..7) == Some("CNI")
}

/// A data frame: `FLAG|CODE|COUNT|PAYLOAD`.
pub(super) struct Frame<'a> {
    pub flag: &'a str,
    pub code: &'a str,
    count: usize,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn read(message: &'a [u8]) -> Option<Frame<'a>> {
        let mut parts = message.splitn(4, |byte| *byte == b'|');
        let (flag, code, count) =
            (text(parts.next()?), text(parts.next()?), text(parts.next()?).parse().ok()?);
        Some(Frame { flag, code, count, payload: parts.next()? })
    }

    /// The records in `plain`, each as its fields. `None` if their count does not tell their width.
    pub fn records<'b>(&self, plain: &'b [u8]) -> Option<Vec<Vec<&'b [u8]>>> {
        let fields: Vec<_> = plain.split(|byte| *byte == b'^').collect();
        fields
            .len()
            .is_multiple_of(self.count)
            .then(|| fields.chunks(fields.len() / self.count).map(Vec::from).collect())
    }

    /// The same kind of frame with another payload, of `count` records if that is given.
    pub fn with(&self, count: Option<usize>, payload: &[u8]) -> Vec<u8> {
        [format!("{}|{}|{:03}|", self.flag, self.code, count.unwrap_or(self.count)).as_bytes(), payload]
            .concat()
    }
}

impl Codes for KisWording {
    fn feed(&self, code: &str, key: &str) -> Option<Feed> {
        match code {
            TRADES => Some(Feed::Trades),
            BOOK => Some(Feed::Book),
            _ => (code == self.notices.0 && key == self.notices.1).then_some(Feed::Notices),
        }
    }

    /// KIS drops a socket that names a wrong HTS ID.
    fn allows(&self, code: &str, key: &str) -> bool {
        !is_notice(code) || self.notices.1.is_empty() || key == self.notices.1
    }

    /// The cipher changes with each socket, so a piece is in the clear, with the flag that it came with.
    fn cut(&self, message: &[u8], each: Piece<'_>) {
        let Some(frame) = Frame::read(message) else { return };
        let decrypted = (frame.flag == "1").then(|| self.decrypt(frame.code, frame.payload));
        let Some(plain) = decrypted.as_ref().map_or(Some(frame.payload), Option::as_deref) else { return };
        match frame.records(plain).filter(|_| !is_notice(frame.code)) {
            Some(records) => records.chunk_by(|one, next| one[0] == next[0]).for_each(|run| {
                each(
                    frame.code,
                    Some(text(run[0][0])),
                    &frame.with(Some(run.len()), &run.concat().join(&b'^')),
                );
            }),
            None => {
                let key =
                    plain.split(|byte| *byte == b'^').next().map(text).filter(|_| !is_notice(frame.code));
                each(frame.code, key, &frame.with(None, plain));
            }
        }
    }
}
