//! Limits, clocks and REST faults.

use std::time::{Duration, Instant};

use crate::core::faults::Script;
use crate::core::gate::{Charge, Counter, Neighbour};
use crate::{BanPolicy, RestFault, RetryAfter, Sim, SimError, ThrottleBody, Venue, WindowModel};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

impl Sim {
    /// Sets a limit, and what the venue advertises for it. An unknown name is an error that lists the names.
    ///
    /// Binance: `weight`, `raw_requests`, `orders`, `orders_day`, `connections`, `messages`.
    /// Upbit: the groups as its documentation names them, and `websocket-message-minute`.
    /// KIS: `rest`, `paper:rest`, `approval`. Kiwoom: each api-id, `paper:` before each, the pools `query` and
    /// `order`, `token` and `REG`. LS: each `tr_cd`, and `other`.
    pub fn set_limit(&self, venue: Venue, name: &str, max: u32, per: Duration) -> Result<(), SimError> {
        if !(Duration::from_millis(1)..=YEAR).contains(&per) {
            return Err(SimError::Invalid(format!("a window is 1 ms to a year long, not {per:?}")));
        }
        let mut exchange = self.world.lock(venue);
        let limit = exchange.gate.limit_mut(name)?;
        (limit.max, limit.per) = (max, per);
        Ok(())
    }

    /// Enforces `max` while headers and listings go on showing the advertised limit. `None` ends that.
    pub fn set_hidden_limit(&self, venue: Venue, name: &str, max: Option<u32>) -> Result<(), SimError> {
        self.world.lock(venue).gate.limit_mut(name)?.hidden = max;
        Ok(())
    }

    /// Sets how the venue draws its windows, and empties them.
    pub fn set_window_model(&self, venue: Venue, model: WindowModel) {
        self.world.lock(venue).gate.set_model(model);
    }

    /// Sets when 429 turns into 418.
    pub fn set_ban_policy(&self, venue: Venue, policy: BanPolicy) {
        self.world.lock(venue).gate.policy = BanPolicy { grace: policy.grace.min(YEAR), ..policy };
    }

    /// Sets `Retry-After` on every 429 and 418. By default Binance sends it except for the order limit, and
    /// Upbit only with a forced 429.
    pub fn set_retry_after(&self, venue: Venue, header: RetryAfter) {
        self.world.lock(venue).faults.retry_after = Some(header);
    }

    /// Chooses the body of Upbit's 429.
    pub fn set_upbit_throttle_body(&self, body: ThrottleBody) {
        self.world.lock(Venue::Upbit).faults.throttle_body = body;
    }

    /// Answers the next REST request with 429 and this wait. A request that is started inside the wait, on
    /// the same counter (Binance's weight, or that Upbit group), is a violation and is banned.
    pub fn force_throttle(&self, venue: Venue, wait: Duration) {
        self.world.lock(venue).gate.forced_wait = Some(wait);
    }

    /// Answers every request and dial with 418 for this long from now. Zero lifts every ban.
    pub fn force_ban(&self, venue: Venue, length: Duration) {
        self.world.lock(venue).gate.ban_everyone(length, Instant::now());
    }

    /// Charges this much more than the listed cost for a path.
    pub fn set_surcharge(&self, venue: Venue, path: &str, extra: u32) {
        self.world.lock(venue).faults.surcharges.insert(path.to_owned(), extra);
    }

    /// Lets a neighbour steadily spend `share` (0 to 1) of a limit: the IP's, or the default account's.
    pub fn set_neighbour(&self, venue: Venue, limit: &str, share: f64) -> Result<(), SimError> {
        if !(0.0..=1.0).contains(&share) {
            return Err(SimError::Invalid(format!("a neighbour's share is 0 to 1, not {share}")));
        }
        let counter = self.counter(venue, limit)?;
        self.world.lock(venue).gate.neighbour =
            Some(Neighbour { counter, share, owed: 0.0, last: Instant::now() });
        Ok(())
    }

    /// Spends part of a limit at once, as another program would: the IP's, or the default account's.
    pub fn spend(&self, venue: Venue, limit: &str, cost: u32) -> Result<(), SimError> {
        let counter = self.counter(venue, limit)?;
        let mut exchange = self.world.lock(venue);
        let now = exchange.now();
        exchange.gate.spend(Charge { counter, cost }, now);
        Ok(())
    }

    /// How much of a limit is spent now: the IP's, or the default account's.
    pub fn used(&self, venue: Venue, limit: &str) -> Result<u32, SimError> {
        let counter = self.counter(venue, limit)?;
        let mut exchange = self.world.lock(venue);
        let now = exchange.now();
        Ok(exchange.gate.used(counter, now))
    }

    fn counter(&self, venue: Venue, limit: &str) -> Result<Counter, SimError> {
        let name = self.world.lock(venue).gate.limit_mut(limit)?.name;
        if Venue::BROKERS.contains(&venue) {
            let account = if name.starts_with("paper:") { crate::PAPER_ACCOUNT } else { crate::ACCOUNT };
            return Ok((name, Some(self.world.lock(venue).desk.accounts.named(account)?)));
        }
        Ok((name, venue.protocol().spec().account_limits.contains(&name).then_some(0)))
    }

    /// Puts the venue's clock this many milliseconds ahead of the host's, or behind if negative; a year at
    /// most. When it steps back on a running simulator, the times of trades stand still until it has caught up.
    pub fn set_clock_offset(&self, venue: Venue, millis: i64) {
        let exchange = &mut *self.world.lock(venue);
        let year = YEAR.as_millis() as i64;
        exchange.clock_offset = millis.clamp(-year, year);
        if self.server.is_none() {
            exchange.market.open(exchange.now().millis, &mut exchange.market_rng);
        }
    }

    /// The venue's clock, in epoch milliseconds.
    pub fn venue_time(&self, venue: Venue) -> i64 {
        self.world.lock(venue).now().millis
    }

    /// Delays requests, replies and socket messages of every venue by a random time in each direction.
    pub fn set_delay(&self, min: Duration, max: Duration) {
        for venue in Venue::EVERY {
            self.world.lock(venue).hub.latency.range = (min.min(YEAR), max.min(YEAR));
        }
    }

    /// Pads Binance's full `exchangeInfo` to about this many bytes with suspended symbols. The real one has 17 MB.
    pub fn pad_exchange_info(&self, bytes: usize) {
        self.world.lock(Venue::Binance).faults.listing_size = bytes;
    }

    /// Applies a fault to the next `times` admitted requests of this method and path. Faults queue up.
    /// A broker's transaction code may stand in place of the path, and `*` for any method or any path.
    pub fn script(&self, venue: Venue, method: &str, path: &str, times: u32, fault: RestFault) {
        let script = Script { method: method.to_uppercase(), path: path.to_owned(), turns: times, fault };
        self.world.lock(venue).faults.scripts.push(script);
    }

    /// Drops what is left of every [`script`](Self::script).
    pub fn clear_scripts(&self, venue: Venue) {
        self.world.lock(venue).faults.scripts.clear();
    }
}
