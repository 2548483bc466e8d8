//! Reading the score.

use std::time::Instant;

use crate::{NeighbourScore, RequestRecord, Score, Sim, SocketInfo, Venue};

impl Sim {
    /// The venue's counts.
    pub fn score(&self, venue: Venue) -> Score {
        let exchange = self.world.lock(venue);
        Score { open_sockets: exchange.hub.open.len(), ..exchange.score }
    }

    /// The latest 100,000 REST requests, in order of arrival.
    pub fn requests(&self, venue: Venue) -> Vec<RequestRecord> {
        self.world.lock(venue).log.iter().cloned().collect()
    }

    /// When the latest 100,000 handshakes arrived.
    pub fn dial_times(&self, venue: Venue) -> Vec<Instant> {
        self.world.lock(venue).dial_times.iter().copied().collect()
    }

    /// The open sockets, oldest first.
    pub fn sockets(&self, venue: Venue) -> Vec<SocketInfo> {
        let exchange = self.world.lock(venue);
        let sockets = exchange.hub.open.iter().map(|(&id, socket)| SocketInfo {
            id,
            private: socket.session.private,
            opened: socket.opened,
            topics: socket.topics.iter().cloned().collect(),
        });
        sockets.collect()
    }

    /// How the [neighbour](Self::set_neighbour) has fared.
    pub fn neighbour(&self, venue: Venue) -> NeighbourScore {
        self.world.lock(venue).gate.neighbour_score.clone()
    }

    /// Zeroes the counts, the neighbour's too, and empties the logs. Spent quota and bans stay.
    pub fn clear_score(&self, venue: Venue) {
        let mut exchange = self.world.lock(venue);
        exchange.score = Score::default();
        exchange.gate.neighbour_score = NeighbourScore::default();
        exchange.log.clear();
        exchange.dial_times.clear();
    }
}
