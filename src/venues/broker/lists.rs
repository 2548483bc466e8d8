//! Reading a broker's lists of orders, in which one odd row must neither hide an order nor spoil the rest.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use moorline_actors::venue::{Report, Rest};
use moorline_actors::{CallError, NewOrder};
use rust_decimal::Decimal;
use serde_json::Value;

use super::{Broker, Dialect, Enough, Row, Seoul, bare, pages, sessions, warn_unreadable};
use crate::venues::json::bad_reply;

/// Past this many, what we know of open orders is dropped, and read again when a cancel needs it.
const OPEN_KEPT: usize = 10_000;

/// Which orders to list.
#[derive(Debug, Clone, Copy)]
pub(in crate::venues) enum Listing {
    Open,
    Day(Seoul),
}

#[derive(Clone, Copy)]
enum Wanted<'a> {
    Open,
    /// This order, and the rows that have no number.
    Number(u64),
    /// New orders that may have these terms.
    Like(&'a NewOrder),
}

fn may_be_hidden() -> CallError {
    bad_reply("a row that cannot be read may be this order")
}

impl<D: Dialect> Broker<D> {
    /// Lists the orders that are `wanted`. A day can have thousands of others, so each page is sifted as it comes.
    async fn list(
        &self,
        rest: &Rest,
        listing: Listing,
        symbol: Option<&str>,
        wanted: Wanted<'_>,
    ) -> Result<Vec<Row>, CallError> {
        let today = Seoul(rest.venue_time());
        let request = self.0.dialect.orders_request(listing, symbol, today);
        let is_earlier_day = matches!(listing, Listing::Day(day) if day.day() < today.day());
        let mut rows = Vec::new();
        let page = |body: &Value| {
            let now = Seoul(rest.time_by_replies());
            for mut row in D::read_orders(body).into_iter().filter(|row| !row.is_padding()) {
                match symbol {
                    Some(symbol) if row.symbol.is_empty() || bare(&row.symbol) == bare(symbol) => {
                        row.symbol = symbol.into();
                    }
                    Some(_) => continue,
                    None => {}
                }
                row.lapsed = is_earlier_day || (self.0.has_sessions && sessions::has_lapsed(&row, now));
                if !is_earlier_day {
                    self.remember(&row);
                }
                let is_wanted = match wanted {
                    Wanted::Open => row.may_be_open(),
                    Wanted::Number(number) => [number, 0].contains(&row.number),
                    Wanted::Like(order) => row.resembles(order),
                };
                rows.extend(is_wanted.then_some(row));
            }
            Some(Enough(matches!(wanted, Wanted::Number(_)) && rows.iter().any(|row| row.number > 0)))
        };
        pages::<D>(rest, request, page).await?;
        Ok(rows)
    }

    pub(super) fn remember(&self, row: &Row) {
        let mut open = self.0.open.lock();
        if open.len() >= OPEN_KEPT {
            open.clear();
        }
        if row.may_be_open() && row.number > 0 {
            // Another account, or another day, may have the same number, so its fills must not be told from here.
            let unfilled = Row { open: Some(row.remainder()), filled: None, value: None, ..row.clone() };
            open.insert(row.number, unfilled);
        } else {
            open.remove(&row.number);
        }
    }

    /// `None` only if the list proves that it has no such order.
    async fn row(
        &self,
        rest: &Rest,
        listing: Listing,
        symbol: &str,
        number: u64,
    ) -> Result<Option<Row>, CallError> {
        let rows = self.list(rest, listing, Some(symbol), Wanted::Number(number)).await?;
        let is_in_doubt = rows.iter().any(|row| row.number == 0 && !row.lapsed);
        match rows.into_iter().filter(|row| row.number > 0).max_by_key(|row| row.filled) {
            None if is_in_doubt => Err(may_be_hidden()),
            found => Ok(found),
        }
    }

    pub(super) async fn open_row(
        &self,
        rest: &Rest,
        symbol: &str,
        number: u64,
    ) -> Result<Option<Row>, CallError> {
        Ok(self.row(rest, Listing::Open, symbol, number).await?.filter(Row::may_be_open))
    }

    /// The open orders, and apart from them the rows that cannot be made into one.
    pub(super) async fn open_rows(
        &self,
        rest: &Rest,
        symbol: Option<&str>,
    ) -> Result<(Vec<Report>, Vec<Row>), CallError> {
        let mut reports = Vec::new();
        let mut unreadable = Vec::new();
        for row in self.list(rest, Listing::Open, symbol, Wanted::Open).await? {
            // Without its price, a limit order would pass for a market order.
            match row.report(D::NUMBER_WIDTH).filter(|_| row.price.is_some()) {
                Some(report) => reports.push(report),
                None => {
                    warn_unreadable(rest.venue(), "open orders", &format!("{} {}", row.symbol, row.number));
                    self.0.has_seen_unreadable.store(true, Relaxed);
                    unreadable.push(row);
                }
            }
        }
        Ok((reports, unreadable))
    }

    /// An order of `day` by its number. `sent` is what we asked for, if it is ours.
    pub(super) async fn find(
        &self,
        rest: &Rest,
        symbol: &str,
        number: u64,
        day: Seoul,
        sent: Option<&NewOrder>,
    ) -> Result<Option<Report>, CallError> {
        let listing = Listing::Day(day);
        let Some(mut row) = self.row(rest, listing, symbol, number).await? else { return Ok(None) };
        if row.needs_second_source(sent, D::SHRINKS_ROWS) {
            row = match self.open_row(rest, symbol, number).await? {
                Some(open) => row.still_open(&open),
                // It has ended, but may have traded more since the first look.
                None => {
                    let last = self.row(rest, listing, symbol, number).await?.unwrap_or(row);
                    Row { open: Some(Decimal::ZERO), ..last }
                }
            };
        }
        if let Some(order) = sent {
            row = row.with_terms_of(order);
        }
        match row.report(D::NUMBER_WIDTH) {
            None if !row.lapsed => Err(may_be_hidden()),
            report => Ok(report),
        }
    }

    /// The new orders of `time`'s day that may be `like`, each with when it was placed on this host's clock.
    pub(super) async fn find_by_terms(
        &self,
        rest: &Rest,
        like: &NewOrder,
        time: Timestamp,
    ) -> Result<Vec<(Timestamp, Report)>, CallError> {
        let symbol = Some(like.symbol.as_str());
        let rows = self.list(rest, Listing::Day(Seoul(time)), symbol, Wanted::Like(like)).await?;
        let may_be_shrunken = |row: &Row| D::SHRINKS_ROWS && row.looks_filled() && row.size < like.size();
        let mut open = Vec::new();
        if rows.iter().any(|row| may_be_shrunken(row) && !row.lapsed) {
            open = self.list(rest, Listing::Open, symbol, Wanted::Open).await?;
        }
        // The rows' times are on the broker's clock, which the reply has just shown.
        let lead = rest.clock_lead();
        let placed = |row: &Row| Seoul(time.checked_add(lead).ok()?).at(&row.clock)?.0.checked_sub(lead).ok();
        let mut found = Vec::new();
        for mut row in rows {
            if let Some(open) = open.iter().find(|open| open.number == row.number && may_be_shrunken(&row)) {
                row = row.still_open(open);
            }
            if row.may_have_size_of(like) {
                let row = row.with_terms_of(like);
                match row.report(D::NUMBER_WIDTH) {
                    Some(report) => found.push((placed(&row).unwrap_or(time), report)),
                    None if row.lapsed && row.filled == Some(Decimal::ZERO) => {}
                    None => return Err(may_be_hidden()),
                }
            }
        }
        Ok(found)
    }
}
