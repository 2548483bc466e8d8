//! Accounts, orders and their faults.

use std::time::Duration;

use rust_decimal::Decimal;

use crate::core::accounts::Secret;
use crate::core::exchange::Exchange;
use crate::core::sockets::Cut;
use crate::{Balance, OrderFault, OrderState, Side, Sim, SimError, Sockets, Venue};

/// An order as the venue holds it, however far queries trail.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Order {
    /// The venue's id. Binance's is unique only within the symbol.
    pub id: String,
    /// The client's id.
    pub client_id: Option<String>,
    /// The account's name.
    pub account: String,
    /// The symbol.
    pub symbol: String,
    /// The side.
    pub side: Side,
    /// The limit price.
    pub price: Option<Decimal>,
    /// The size, unless it was given as money.
    pub size: Option<Decimal>,
    /// The money to trade, if it was given so.
    pub funds: Option<Decimal>,
    /// Where it stands.
    pub state: OrderState,
    /// The sum of its fills' sizes.
    pub filled: Decimal,
    /// Its fills, oldest first.
    pub fills: Vec<Fill>,
}

/// One fill of an [`Order`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fill {
    /// Binance's trade id, unique only within the symbol, or Upbit's trade UUID.
    pub id: String,
    /// The price.
    pub price: Decimal,
    /// The size.
    pub size: Decimal,
    /// On Binance in the asset received, and on Upbit in the quote currency.
    pub fee: Decimal,
    /// Whether the order was resting.
    pub maker: bool,
}

impl Sim {
    /// Adds a key with a shared secret. A new account name opens an account with ample funds.
    pub fn add_key(&self, venue: Venue, account: &str, key: &str, secret: &str) {
        let exchange = &mut *self.world.lock(venue);
        exchange.desk.accounts.add_key(account, key, Secret::Shared(secret.to_owned()), &exchange.market);
    }

    /// Adds a Binance key that signs with Ed25519 or RSA, given its `BEGIN PUBLIC KEY` PEM text.
    pub fn add_public_key(&self, account: &str, key: &str, pem: &str) -> Result<(), SimError> {
        let exchange = &mut *self.world.lock(Venue::Binance);
        exchange.desk.accounts.add_key(account, key, Secret::from_public_pem(pem)?, &exchange.market);
        Ok(())
    }

    /// Refuses a key from now on, and resets the private sockets of its account.
    pub fn revoke_key(&self, venue: Venue, key: &str) -> Result<(), SimError> {
        let Exchange { desk, hub, .. } = &mut *self.world.lock(venue);
        let revoked = desk.accounts.keys.remove(key);
        let account =
            revoked.ok_or_else(|| SimError::unknown("key", key, "`Sim::add_key` adds one"))?.account;
        for id in hub.select(Sockets::Private) {
            if hub.open[&id].session.accounts.iter().any(|subscription| subscription.1 == account) {
                hub.cut(id, Cut::Reset);
            }
        }
        Ok(())
    }

    /// Sets how much of an asset an account can spend.
    pub fn set_balance(
        &self,
        venue: Venue,
        account: &str,
        asset: &str,
        free: Decimal,
    ) -> Result<(), SimError> {
        if free.is_sign_negative() || free > Decimal::from(i64::MAX) {
            return Err(SimError::Invalid(format!("a balance is 0 to 9 x 10^18, not {free}")));
        }
        let accounts = &mut self.world.lock(venue).desk.accounts;
        accounts.balance(accounts.named(account)?, asset).free = free;
        Ok(())
    }

    /// An account's holding of an asset.
    pub fn balance(&self, venue: Venue, account: &str, asset: &str) -> Result<Balance, SimError> {
        let accounts = &self.world.lock(venue).desk.accounts;
        Ok(accounts.all[accounts.named(account)?].balances.get(asset).copied().unwrap_or_default())
    }

    /// Every order with its fills, oldest first. Beyond 200,000, the oldest closed ones are forgotten.
    pub fn orders(&self, venue: Venue) -> Vec<Order> {
        let (exchange, protocol) = (self.world.lock(venue), venue.protocol());
        let orders = exchange.desk.orders.values().map(|order| Order {
            id: protocol.order_id(order),
            client_id: order.terms.client_id.clone(),
            account: exchange.desk.accounts.all[order.terms.account].name.clone(),
            symbol: exchange.market.symbols[order.terms.symbol].name.clone(),
            side: order.terms.side,
            price: order.terms.price,
            size: order.terms.size,
            funds: order.terms.funds,
            state: order.now.state,
            filled: order.now.filled,
            fills: (order.fills.iter())
                .map(|fill| Fill {
                    id: protocol.fill_id(order, fill),
                    price: fill.price,
                    size: fill.size,
                    fee: fill.fee,
                    maker: fill.maker,
                })
                .collect(),
        });
        orders.collect()
    }

    /// Fills an open order at its price: by `size`, or all that is left. `id` is the venue's or the client's.
    pub fn fill_order(
        &self,
        venue: Venue,
        symbol: &str,
        id: &str,
        size: Option<Decimal>,
    ) -> Result<(), SimError> {
        if size.is_some_and(|size| size <= Decimal::ZERO) {
            return Err(SimError::Invalid("a fill's size must be above 0".into()));
        }
        let exchange = &mut *self.world.lock(venue);
        let (index, now) = (exchange.market.named(symbol)?, exchange.now());
        let desk = &exchange.desk;
        let serial = (0..desk.accounts.all.len())
            .flat_map(|account| desk.listed(account).rev())
            .filter(|order| order.terms.symbol == index && order.now.state == OrderState::Open)
            .find(|order| {
                order.terms.client_id.as_deref() == Some(id)
                    || venue.protocol().order_id(order).trim_start_matches('0') == id.trim_start_matches('0')
            })
            .ok_or_else(|| SimError::unknown("open order", id, "`Sim::orders` lists them"))?
            .serial;
        exchange.desk.fill(serial, size, &exchange.market.symbols[index], now);
        exchange.publish_order_events(Duration::ZERO);
        Ok(())
    }

    /// Applies a fault to the next order. Faults queue up.
    pub fn fault_next_order(&self, venue: Venue, fault: OrderFault) {
        self.world.lock(venue).faults.orders.next.push_back(fault);
    }

    /// Applies a fault to the next cancel or cancel-all. Faults queue up.
    pub fn fault_next_cancel(&self, venue: Venue, fault: OrderFault) {
        self.world.lock(venue).faults.cancels.next.push_back(fault);
    }

    /// Gives each order at most one of these faults, each with its probability. An empty list ends that.
    pub fn set_order_faults(&self, venue: Venue, probabilities: &[(OrderFault, f64)]) {
        self.world.lock(venue).faults.orders.rates = probabilities.to_vec();
    }

    /// The same as [`set_order_faults`](Self::set_order_faults), for cancels.
    pub fn set_cancel_faults(&self, venue: Venue, probabilities: &[(OrderFault, f64)]) {
        self.world.lock(venue).faults.cancels.rates = probabilities.to_vec();
    }

    /// Makes queries show each later change of an order, its creation included, only after `lag`.
    pub fn set_query_lag(&self, venue: Venue, lag: Duration) {
        self.world.lock(venue).desk.query_lag = lag.min(Duration::from_secs(86_400));
    }
}
