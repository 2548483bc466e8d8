//! Makes one sequence of a topic's messages, without hole or repeat, while its socket is being replaced.

use std::collections::VecDeque;

use super::Raw;

/// How far a new socket may lag behind the old one, in messages, and still repeat nothing.
const REMEMBERED: usize = 512;
/// How many messages of a new socket are kept while the old one is still followed. The oldest give way.
const HELD: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Splice {
    followed: Option<u64>,
    /// Whether the followed socket has yet to bring something new.
    catching_up: bool,
    /// The last socket that has brought a message of the sequence. What it brings next follows without a hole.
    joined: Option<u64>,
    doubt: bool,
    passed: VecDeque<u64>,
    held: VecDeque<(u64, Raw)>,
}

impl Splice {
    /// Returns the message if it is to be passed on now.
    pub fn handle_message(&mut self, connection: u64, raw: Raw) -> Option<Raw> {
        if *self.followed.get_or_insert(connection) != connection {
            if self.held.len() == HELD {
                self.held.pop_front();
            }
            self.held.push_back((connection, raw));
            return None;
        }
        // Otherwise two equal messages in a row are two events.
        if (self.catching_up || raw.snapshot) && self.passed.contains(&raw.fingerprint) {
            self.joined = Some(connection);
            return None;
        }
        self.doubt |= self.joined.replace(connection).is_some_and(|joined| joined != connection);
        self.catching_up &= raw.snapshot;
        if self.passed.len() == REMEMBERED {
            self.passed.pop_front();
        }
        self.passed.push_back(raw.fingerprint);
        Some(raw)
    }

    /// Whether a hole may lie before what has just been returned, as its socket shares no message with the last.
    pub fn take_doubt(&mut self) -> bool {
        std::mem::take(&mut self.doubt)
    }

    /// A socket has ended. Returns what its successor has brought beyond it.
    pub fn handle_gone(&mut self, connection: u64) -> Vec<Raw> {
        if self.followed != Some(connection) {
            self.held.retain(|(from, _)| *from != connection);
            return Vec::new();
        }
        (self.followed, self.catching_up) = (None, true);
        let held = std::mem::take(&mut self.held);
        let seam = held.iter().rposition(|(_, raw)| Some(&raw.fingerprint) == self.passed.back());
        if let Some((successor, _)) = seam.map(|seam| &held[seam]) {
            self.followed = Some(*successor);
            self.joined = Some(*successor);
        }
        let beyond = held.into_iter().skip(seam.map_or(0, |seam| seam + 1));
        beyond.filter_map(|(from, raw)| self.handle_message(from, raw)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_quiet_handover_does_not_vouch_for_the_next() {
        let snapshot = |number: u8| Raw { snapshot: true, ..Raw::news("topic", &[number]) };
        let mut splice = Splice::default();
        splice.handle_message(1, snapshot(1));
        splice.handle_message(2, snapshot(1));
        assert!(splice.handle_gone(1).is_empty() && !splice.take_doubt());
        splice.handle_message(3, snapshot(5));
        assert!(splice.handle_gone(2) == [snapshot(5)] && splice.take_doubt());
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_handover_loses_and_repeats_nothing_whichever_socket_is_ahead(
            new_begins in 1..60_u64,
            overlap in 0..60_u64,
            turns in prop::collection::vec(any::<bool>(), 0..300),
        ) {
            let raw = |number: u64| Raw::news("topic", &number.to_be_bytes());
            let (mut old, mut new) = (1..new_begins + overlap, new_begins..200);
            let mut splice = Splice::default();
            let mut passed = Vec::from_iter(splice.handle_message(1, raw(0)));
            for olds_turn in turns {
                let (connection, next) = if olds_turn { (1, old.next()) } else { (2, new.next()) };
                passed.extend(next.and_then(|number| splice.handle_message(connection, raw(number))));
            }
            passed.extend(old.filter_map(|number| splice.handle_message(1, raw(number))));
            passed.extend(splice.handle_gone(1));
            passed.extend(new.filter_map(|number| splice.handle_message(2, raw(number))));
            prop_assert_eq!(splice.take_doubt(), overlap == 0);
            prop_assert_eq!(passed, (0..200).map(raw).collect::<Vec<_>>());
        }
    }
}
