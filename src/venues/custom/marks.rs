//! Finds whose a message is, at a cost that does not grow with the count of subscriptions.

use patricia_tree::PatriciaMap;

/// The texts that show a message to be about a symbol.
pub(super) struct Marks {
    symbols: PatriciaMap<&'static str>,
    /// Whether any mark has begun with this byte. That rules out most places in a message.
    first_bytes: [bool; 256],
}

impl Marks {
    pub fn new() -> Marks {
        Marks { symbols: PatriciaMap::new(), first_bytes: [false; 256] }
    }

    pub fn insert(&mut self, symbol: &'static str, mark: &str) {
        match mark.bytes().next() {
            Some(byte) => self.first_bytes[usize::from(byte)] = true,
            None => self.first_bytes.fill(true),
        }
        self.symbols.insert(mark, symbol);
    }

    /// Leaves a mark that a later symbol has taken over.
    pub fn remove(&mut self, symbol: &str, mark: &str) {
        if self.symbols.get(mark) == Some(&symbol) {
            self.symbols.remove(mark);
        }
    }

    /// The symbol with the longest mark in `message`; of several, the one that comes first there.
    pub fn find(&self, message: &[u8]) -> Option<&'static str> {
        let starts = (0..message.len()).rev().filter(|start| self.first_bytes[usize::from(message[*start])]);
        let found = starts.filter_map(|start| self.symbols.get_longest_common_prefix(&message[start..]));
        found.max_by_key(|(mark, _)| mark.len()).map(|(_, symbol)| *symbol)
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::BTreeSet;

    use moorline_actors::venue::intern;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_search_for_each_mark() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut text = |lengths: std::ops::Range<usize>| -> String {
            (0..rng.random_range(lengths)).map(|_| ['a', 'b', '원', '워'][rng.random_range(0..4)]).collect()
        };
        let (mut marks, mut held) = (Marks::new(), BTreeSet::new());
        for _ in 0..2000 {
            let symbol = intern(&text(if held.len() < 100 { 1..5 } else { 0..5 }));
            if held.insert(symbol) {
                marks.insert(symbol, symbol);
            } else {
                held.remove(symbol);
                marks.remove(symbol, symbol);
            }
            let message = text(1..9);
            let places =
                held.iter().filter_map(|mark| Some((Reverse(mark.len()), message.find(mark)?, *mark)));
            assert_eq!(marks.find(message.as_bytes()), places.min().map(|(.., mark)| mark), "{message}");
        }
    }
}
