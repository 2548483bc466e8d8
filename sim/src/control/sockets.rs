//! Socket faults. Those that take [`Sockets`] leave later sockets healthy, and return how many they hit.

use std::time::{Duration, Instant};

use crate::core::exchange::Exchange;
use crate::core::sockets::{Cut, Outbound, Socket, SocketId};
use crate::{Frame, Sim, Sockets, Venue};

impl Sim {
    fn each(&self, venue: Venue, which: Sockets, mut apply: impl FnMut(&mut Exchange, SocketId)) -> usize {
        let mut exchange = self.world.lock(venue);
        let ids = exchange.hub.select(which);
        ids.iter().for_each(|&id| apply(&mut exchange, id));
        ids.len()
    }

    fn alter(&self, venue: Venue, which: Sockets, change: impl Fn(&mut Socket)) -> usize {
        self.each(venue, which, |exchange, id| exchange.hub.open.get_mut(&id).into_iter().for_each(&change))
    }

    /// Ends sockets with a TCP reset, and returns how many.
    pub fn reset_sockets(&self, venue: Venue, which: Sockets) -> usize {
        self.each(venue, which, |exchange, id| exchange.hub.cut(id, Cut::Reset))
    }

    /// Stops reading and writing sockets without closing them, and returns how many.
    pub fn half_open_sockets(&self, venue: Venue, which: Sockets) -> usize {
        self.each(venue, which, |exchange, id| exchange.hub.cut(id, Cut::HalfOpen))
    }

    /// Stops all data on sockets, which go on answering pings and commands. Returns how many.
    pub fn mute_sockets(&self, venue: Venue, which: Sockets) -> usize {
        self.alter(venue, which, |socket| socket.muted = true)
    }

    /// Stops one of [`SocketInfo::topics`](crate::SocketInfo::topics) on the public sockets that are open now,
    /// even if they subscribe again. Returns how many of them had it.
    pub fn mute_topic(&self, venue: Venue, topic: &str) -> usize {
        self.alter(venue, Sockets::Public, |socket| _ = socket.muted_topics.insert(topic.to_owned()));
        self.world.lock(venue).hub.open.values().filter(|socket| socket.topics.contains(topic)).count()
    }

    /// Pads the next `count` data messages of each socket to `bytes`, and sends them in 16 KiB fragments.
    pub fn pad_messages(&self, venue: Venue, which: Sockets, count: u32, bytes: usize) -> usize {
        self.alter(venue, which, |socket| socket.padding = (count, bytes))
    }

    /// Sends a frame as it is, and returns to how many sockets.
    pub fn push_frame(&self, venue: Venue, which: Sockets, frame: Frame) -> usize {
        self.each(venue, which, |exchange, id| {
            exchange.hub.queue(id, Outbound::Whole(frame.clone()), Duration::ZERO)
        })
    }

    /// Sends the venue's shutdown notice, if it has one, and closes the sockets after `delay`.
    pub fn announce_shutdown(&self, venue: Venue, which: Sockets, delay: Duration) -> usize {
        self.each(venue, which, |exchange, id| {
            let now = exchange.now().millis;
            let Some(socket) = exchange.hub.open.get_mut(&id) else { return };
            socket.close_at = Instant::now().checked_add(delay);
            if let Some(notice) = venue.protocol().shutdown_notice(&socket.session, now) {
                exchange.hub.say(id, notice);
            }
        })
    }

    /// Carries out the next `count` subscriptions without a reply. On Upbit, which has no acknowledgement, it
    /// is the replies to `LIST_SUBSCRIPTIONS` that are lost.
    pub fn lose_acks(&self, venue: Venue, count: u32) {
        self.world.lock(venue).faults.lost_acks = count;
    }

    /// Neither carries out nor answers the next `count` commands on public sockets.
    pub fn lose_commands(&self, venue: Venue, count: u32) {
        self.world.lock(venue).faults.lost_commands = count;
    }

    /// Answers Upbit's next `count` `LIST_SUBSCRIPTIONS` with an empty list, whatever is subscribed.
    pub fn empty_upbit_listings(&self, count: u32) {
        self.world.lock(Venue::Upbit).faults.empty_listings = count;
    }

    /// While on, every new socket is accepted and closed at once.
    pub fn accept_then_close(&self, venue: Venue, on: bool) {
        self.world.lock(venue).faults.accept_then_close = on;
    }

    /// While on, every handshake gets 503.
    pub fn refuse_handshakes(&self, venue: Venue, on: bool) {
        self.world.lock(venue).faults.refuse_handshakes = on;
    }

    /// While on, every handshake for a private socket gets 503.
    pub fn refuse_private_handshakes(&self, venue: Venue, on: bool) {
        self.world.lock(venue).faults.refuse_private = on;
    }

    /// Closes each socket at this age. By default Binance does at 24 hours, and Upbit never.
    pub fn set_max_socket_age(&self, venue: Venue, age: Option<Duration>) {
        self.world.lock(venue).hub.max_age = age;
    }

    /// Pings each socket this often, and closes one that does not echo a ping in time. By default Binance
    /// pings every 20 s and waits 60 s, and Upbit and LS do not ping. On KIS (10 s, 100 s) and Kiwoom
    /// (10 s, 30 s) this sets their text heartbeat.
    pub fn set_server_pings(&self, venue: Venue, every: Duration, pong_within: Duration) {
        self.world.lock(venue).hub.pings = Some((every, pong_within));
    }
}
