//! Cuts WebSocket messages out of a read buffer without copying them, and joins fragments.

use super::link::Disconnect;

/// A larger message ends the connection.
pub(super) const LARGEST_MESSAGE: usize = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    /// Text or binary. Decoders check what they read, so text is not validated here.
    Message(&'a [u8]),
    Ping(&'a [u8]),
    Pong,
}

#[derive(Debug, Default)]
pub(super) struct Frames {
    fragments: Option<Vec<u8>>,
}

impl Frames {
    /// Hands on each whole frame at the start of `input`, and returns how many bytes they took.
    #[inline]
    pub fn cut(&mut self, input: &[u8], mut each: impl FnMut(Frame<'_>)) -> Result<usize, Disconnect> {
        let mut rest = input;
        while let Some((first, header, length)) = header(rest)? {
            let Some(payload) = rest.get(header..header + length) else { break };
            rest = &rest[header + length..];
            let last = first & 0x80 != 0;
            match (first & 0x7f, &mut self.fragments) {
                (1 | 2, None) if last => each(Frame::Message(payload)),
                (1 | 2, None) => self.fragments = Some(payload.to_vec()),
                (0, Some(joined)) if joined.len() + length > LARGEST_MESSAGE => {
                    return Err(Disconnect::TooLarge);
                }
                (0, Some(joined)) => {
                    joined.extend_from_slice(payload);
                    if last {
                        each(Frame::Message(joined));
                        self.fragments = None;
                    }
                }
                (8, _) => {
                    let (code, reason) = payload.split_first_chunk().unwrap_or((&[3, 237], &[]));
                    let reason = crate::request::excerpt(&String::from_utf8_lossy(reason));
                    return Err(Disconnect::Closed { code: u16::from_be_bytes(*code), reason });
                }
                (9, _) if last && length <= 125 => each(Frame::Ping(payload)),
                (10, _) => each(Frame::Pong),
                _ => return Err(Disconnect::Malformed),
            }
        }
        Ok(input.len() - rest.len())
    }
}

/// A frame's first byte, the length of its header and the length of its payload.
#[inline]
fn header(input: &[u8]) -> Result<Option<(u8, usize, usize)>, Disconnect> {
    let [first, second, rest @ ..] = input else { return Ok(None) };
    let sizes = match second {
        0..=125 => Some((2, u64::from(*second))),
        126 => rest.first_chunk().map(|length| (4, u16::from_be_bytes(*length).into())),
        127 => rest.first_chunk().map(|length| (10, u64::from_be_bytes(*length))),
        // A server never masks.
        _ => return Err(Disconnect::Malformed),
    };
    match sizes {
        Some((_, length)) if length > LARGEST_MESSAGE as u64 => Err(Disconnect::TooLarge),
        _ => Ok(sizes.map(|(header, length)| (*first, header, length as usize))),
    }
}

#[cfg(test)]
mod tests {
    use actix_http::ws::{OpCode, Parser};
    use bytes::{Buf, BytesMut};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(64))]
        #[test]
        fn messages_come_out_whole_however_they_are_fragmented_and_read(
            sizes in prop::collection::vec(prop_oneof![0..300_usize, 65_000..67_000_usize], 1..6),
            fragment in 100..70_000_usize,
            read in 50..9000_usize,
        ) {
            let messages: Vec<Vec<u8>> = sizes.iter().map(|size| (0..*size).map(|i| (i * 7 + size) as u8).collect()).collect();
            let mut wire = BytesMut::new();
            for message in &messages {
                let parts: Vec<&[u8]> = if message.is_empty() { vec![&[]] } else { message.chunks(fragment).collect() };
                for (index, part) in parts.iter().enumerate() {
                    let code = if index == 0 { OpCode::Binary } else { OpCode::Continue };
                    Parser::write_message(&mut wire, part, code, index + 1 == parts.len(), false);
                    Parser::write_message(&mut wire, b"p", OpCode::Ping, true, false);
                }
            }
            let (mut frames, mut buffer, mut seen) = (Frames::default(), BytesMut::new(), Vec::new());
            for chunk in wire.chunks(read) {
                buffer.extend_from_slice(chunk);
                let used = frames.cut(&buffer, |frame| if let Frame::Message(message) = frame { seen.push(message.to_vec()) });
                buffer.advance(used.unwrap());
            }
            prop_assert_eq!(seen, messages);
        }
    }

    #[test]
    fn a_message_past_the_limit_is_refused_from_its_header_or_its_fragments() {
        let mut huge = vec![0x82, 127];
        huge.extend((LARGEST_MESSAGE as u64 + 1).to_be_bytes());
        assert_eq!(Frames::default().cut(&huge, |_| {}), Err(Disconnect::TooLarge));

        let mut wire = BytesMut::new();
        Parser::write_message(&mut wire, vec![0; LARGEST_MESSAGE], OpCode::Text, false, false);
        Parser::write_message(&mut wire, b"x", OpCode::Continue, true, false);
        assert_eq!(Frames::default().cut(&wire, |_| {}), Err(Disconnect::TooLarge));
    }
}
