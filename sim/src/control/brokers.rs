//! The brokers' accounts, tokens and rules, and the clock that their hours follow.

use std::time::Instant;

use crate::core::window::Now;
use crate::{
    ACCOUNT, ACCOUNT_NUMBER, BrokerRules, Environment, HTS_ID, LONG_KEY, LONG_SECRET, MarketHours,
    PAPER_ACCOUNT, PAPER_KEY, PAPER_SECRET, Sim, SimError, Venue,
};

impl Sim {
    pub(crate) fn open_broker_accounts(&self) -> Result<(), SimError> {
        self.add_key(Venue::Kis, ACCOUNT, LONG_KEY, LONG_SECRET);
        Venue::BROKERS.into_iter().try_for_each(|venue| {
            self.add_key(venue, PAPER_ACCOUNT, PAPER_KEY, PAPER_SECRET);
            self.set_account(venue, PAPER_ACCOUNT, Environment::Paper, ACCOUNT_NUMBER, HTS_ID)
        })
    }

    /// Describes a broker's account that [`add_key`](Self::add_key) has opened.
    pub fn set_account(
        &self,
        venue: Venue,
        account: &str,
        environment: Environment,
        number: &str,
        hts_id: &str,
    ) -> Result<(), SimError> {
        let digits = number.replace('-', "");
        if digits.len() != 10 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(SimError::Invalid(format!(
                "write an account number like {ACCOUNT_NUMBER}, not {number:?}"
            )));
        }
        let accounts = &mut self.world.lock(venue).desk.accounts;
        let index = accounts.named(account)?;
        let account = &mut accounts.all[index];
        (account.environment, account.number, account.hts_id) = (environment, digits, hts_id.to_owned());
        Ok(())
    }

    /// Changes a broker's rules: `sim.set_rules(Venue::Kis, |rules| rules.records_per_frame = 4)`.
    pub fn set_rules(&self, venue: Venue, change: impl FnOnce(&mut BrokerRules)) {
        let mut rules = self.world.lock(venue).rules.clone();
        change(&mut rules);
        rules.extra_fields = rules.extra_fields.min(1_000);
        let mut exchange = self.world.lock(venue);
        exchange.gate.charges_refusals = rules.refusals_count;
        exchange.hub.pings_only_when_idle = rules.heartbeats_only_when_idle;
        exchange.rules = rules;
    }

    /// Makes every access token invalid now.
    pub fn kill_tokens(&self, venue: Venue) {
        self.world.lock(venue).tokens.kill(|_| true);
    }

    /// Makes every access token expire now, ahead of its stated time.
    pub fn expire_tokens(&self, venue: Venue) {
        self.world.lock(venue).tokens.expire_all();
    }

    /// Voids KIS's approval keys, as another program's request for one would. Open sockets stay.
    pub fn void_approval_keys(&self) {
        self.world.lock(Venue::Kis).tokens.void_approvals();
    }

    /// Opens or closes the market. [`emit_trades`](Self::emit_trades) works at any hour.
    pub fn set_market_hours(&self, venue: Venue, hours: MarketHours) {
        self.world.lock(venue).hours = hours;
    }

    /// Sets the venue's clock to `start`, such as `2027-01-08T15:29:00+09:00`, and runs it at `speed` times the
    /// host's; 0 stops it. Hours, tokens, candles and aligned windows follow it. Other windows, heartbeats and
    /// trade rates stay in real time. A step back begins the market's history afresh.
    pub fn set_clock(&self, venue: Venue, start: &str, speed: f64) -> Result<(), SimError> {
        const YEAR_2200: i64 = 7_258_118_400_000;
        let millis = start.parse().map(jiff::Timestamp::as_millisecond).ok();
        let millis = millis.filter(|millis| (0..YEAR_2200).contains(millis)).ok_or_else(|| {
            SimError::Invalid(format!(
                "write a time from 1970 to 2199 like 2027-01-08T15:29:00+09:00, not {start:?}"
            ))
        })?;
        if !(0.0..=1e6).contains(&speed) {
            return Err(SimError::Invalid(format!("a clock's speed is 0 to 1,000,000, not {speed}")));
        }
        let exchange = &mut *self.world.lock(venue);
        exchange.clock_offset = 0;
        exchange.clock = Some((Now { at: Instant::now(), millis }, speed));
        if self.server.is_none() || millis < exchange.market.time {
            exchange.market.open(millis, &mut exchange.market_rng);
        }
        Ok(())
    }
}
