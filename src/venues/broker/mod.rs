//! What the Korean stock brokers have in common. A [`Dialect`] supplies one broker's words for it.

mod balances;
mod fields;
#[cfg(feature = "gateway")]
pub(super) mod gateway;
#[cfg(feature = "gateway")]
mod guests;
mod lists;
mod market;
mod notices;
mod orders;
mod raw;
mod refusals;
mod rows;
mod seoul;
mod sessions;
mod socket;
mod streamed;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{
    BadKey, Key, KeySettings, Login, Profile, Protocol, Purpose, Reach, Rest, Throttle, Token, Venue,
    Verdict, Wire,
};
use moorline_actors::{Balance, CallError, Interval, NotSent, Refusal, Request, Response};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(super) use self::balances::{cash, holding};
pub(super) use self::fields::{Fields, magnitude};
pub(super) use self::lists::Listing;
use self::market::Tallies;
pub(super) use self::market::{Bar, Day, Ladder, Listed};
pub(super) use self::notices::{Notice, Step};
pub(super) use self::orders::{Ticket, side_from_code};
pub(super) use self::raw::{Codes, Piece, parts};
use self::refusals::NoticeRefusals;
pub(super) use self::rows::Row;
pub(super) use self::seoul::Seoul;
pub(super) use self::sessions::is_after_market;
use self::socket::Socket;
pub(super) use self::socket::{Feed, Heard, Wording};
pub(super) use self::streamed::Print;
use super::json::bad_reply;

/// A list that goes on for longer than this is taken to be going in circles.
const MOST_PAGES: usize = 500;

/// An app key, with the settings that came with it.
pub(super) struct AppKey {
    pub key: SecretString,
    pub secret: SecretString,
    /// The account's number and product code, where calls must name them.
    pub account: Option<(String, String)>,
    pub hts_id: Option<String>,
}

impl AppKey {
    /// A call with this body, from whose errors the key and the secret are kept out.
    pub fn wire(&self, content_type: &str, body: String) -> Wire {
        let secrets = [&self.key, &self.secret].map(|secret| secret.expose_secret().to_owned()).into();
        Wire { headers: vec![("content-type", content_type.into())], body, secrets, ..Wire::default() }
    }
}

/// One broker's calls and replies.
#[async_trait(?Send)]
pub(super) trait Dialect: Send + Sync + Sized + 'static {
    /// The digits that an order's number is padded to.
    const NUMBER_WIDTH: usize;
    /// The settings that a credential may have beside the usual ones.
    const KEY_OPTIONS: &'static [&'static str] = &[];
    /// Whether the broker counts calls by app key, whatever the settings call its account.
    const LIMITS_BY_KEY: bool = false;
    /// What stands before an ETN's code in its symbol.
    const ETN_PREFIX: &'static str = "";
    /// The codes with which the broker refuses to list nothing.
    const EMPTY_LIST: &'static [&'static str] = &[];
    /// Whether the day's list may give a partly filled order the size that has filled.
    const SHRINKS_ROWS: bool = false;

    type Wording: Wording + 'static;

    fn new(paper: bool) -> Self;

    /// The account that `settings` name, if this broker's calls need one.
    fn account(_settings: &KeySettings) -> Result<Option<(String, String)>, BadKey> {
        Ok(None)
    }

    /// What a JSON reply means; `None` if it is not in the broker's format.
    fn classify(status: u16, body: &Value) -> Option<Verdict>;

    fn sign(&self, key: &AppKey, request: &Request) -> Result<Wire, NotSent>;

    fn token_call(key: &AppKey, purpose: Purpose) -> (&'static str, Wire);

    /// The token and its expiry.
    fn read_token(purpose: Purpose, body: &Value, now: Timestamp) -> (&str, Option<Timestamp>);

    /// A read whose reply shows whether the key is one for paper trading, if that must be asked.
    fn paper_check(&self) -> Option<Request> {
        None
    }

    fn is_paper(_body: &Value) -> bool {
        true
    }

    /// The call for the page after this one, if there is one.
    fn next_page(request: &Request, response: &Response, body: &Value) -> Option<Request>;

    fn wording(&self, key: &AppKey, token: &str) -> Self::Wording;

    fn has_notices(_key: &AppKey) -> bool {
        true
    }

    /// The call that lists the symbols, if the broker has one.
    fn symbols_request() -> Option<Request> {
        None
    }

    fn read_symbols(&self, _body: &Value) -> Vec<Listed> {
        Vec::new()
    }

    /// How many symbols one call for the day's figures covers.
    fn days_batch(&self) -> usize;

    fn days_request(&self, symbols: &[&str]) -> Request;

    fn read_days(body: &Value) -> Vec<(&str, Day)>;

    /// A call whose reply says whether the stock is halted.
    fn halt_request(symbol: &str) -> Request;

    fn is_halted(body: &Value) -> bool;

    fn book_request(symbol: &str) -> Request;

    fn read_book(body: &Value) -> Option<Ladder>;

    /// Asks for minutes or days, so that its pages reach back from the one that holds `last`.
    fn chart_request(&self, symbol: &str, interval: Interval, last: Seoul, now: Seoul) -> Option<Request>;

    /// A row that holds no price is `None`.
    fn read_chart(body: &Value, interval: Interval) -> Vec<Option<Bar>>;

    /// An order for the regular session.
    fn order_request(&self, ticket: &Ticket) -> Request;

    /// The same order for the session that is open at the broker's time `now`.
    fn for_session(&self, request: Request, _now: Seoul) -> Request {
        request
    }

    /// Hears of a refused order, which may have named the wrong session.
    fn note_order_refusal(&self, _request: &Request, _refusal: &Refusal, _now: Seoul) {}

    /// What a raw call would order, if it is one plain order.
    fn read_ticket(request: &Request) -> Option<Ticket>;

    /// The number in the reply to an order, and whatever else of it a cancel needs.
    fn read_receipt(body: &Value) -> Row;

    fn cancel_request(&self, row: &Row) -> Request;

    /// Lists orders, newest first.
    fn orders_request(&self, listing: Listing, symbol: Option<&str>, today: Seoul) -> Request;

    /// Leaves out the rows that stand for cancels.
    fn read_orders(body: &Value) -> Vec<Row>;

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError>;
}

/// A broker as a venue.
pub(super) struct Broker<D>(Arc<Shared<D>>);

struct Shared<D> {
    dialect: D,
    subscription_cap: usize,
    tallies: Tallies,
    /// What a cancel must say of the open orders that we have seen, by number.
    open: Mutex<HashMap<u64, Row>>,
    /// Whether a list of open orders has ever had a row that could not be read.
    has_seen_unreadable: AtomicBool,
    /// False if `hours` says that the market never closes, as the simulator's does not.
    has_sessions: bool,
}

impl<D: Dialect> Broker<D> {
    pub fn build(environment: &str, profile: &mut Profile) -> Result<Arc<dyn Venue>, String> {
        Ok(Arc::new(Broker(Arc::new(Shared {
            dialect: D::new(environment == "paper"),
            subscription_cap: profile.stream.subscription_cap,
            tallies: Tallies::default(),
            open: Mutex::default(),
            has_seen_unreadable: AtomicBool::new(false),
            has_sessions: !profile.stream.hours.is_always(),
        }))))
    }
}

impl<D: Dialect> Venue for Broker<D> {
    fn key_options(&self) -> &'static [&'static str] {
        D::KEY_OPTIONS
    }

    fn key(&self, settings: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        let app = AppKey {
            key: settings.key.clone(),
            secret: settings.secret.clone(),
            account: D::account(settings)?,
            hts_id: settings.options.get("hts_id").filter(|id| !id.is_empty()).cloned(),
        };
        // With the secret in it, a file with a wrong secret cannot borrow the token of one with the right one.
        let digest = Sha256::digest(format!("{}\n{}", app.key.expose_secret(), app.secret.expose_secret()));
        let fingerprint = hex::encode(&digest[..12]);
        // It shows in logs and metrics, so it is neither the key nor the account's number.
        let scope = D::LIMITS_BY_KEY
            .then(|| format!("key-{}", hex::encode(&Sha256::digest(app.key.expose_secret())[..4])));
        Ok(Arc::new(BrokerKey { broker: self.0.clone(), app, fingerprint, scope, refusals: Arc::default() }))
    }

    fn classify(&self, response: &Response, _: Timestamp) -> Verdict {
        let (status, body) = (response.status(), response.json::<Value>().ok());
        body.as_ref().and_then(|body| D::classify(status, body)).unwrap_or_else(|| match status {
            // A page from a proxy or a maintenance server is no answer, whatever its status.
            200..300 if body.is_none() => Verdict::Uncertain(Refusal::from_body(response)),
            401 => Verdict::BadToken(Refusal::from_body(response)),
            _ => Verdict::by_status(response),
        })
    }
}

struct BrokerKey<D> {
    broker: Arc<Shared<D>>,
    app: AppKey,
    fingerprint: String,
    /// The name of its limits, where the key decides that.
    scope: Option<String>,
    refusals: Arc<Mutex<NoticeRefusals>>,
}

impl<D: Dialect> Key for BrokerKey<D> {
    fn sign(&self, request: &Request, _: Timestamp) -> Result<Wire, NotSent> {
        self.broker.dialect.sign(&self.app, request)
    }

    fn account(&self) -> Option<&str> {
        self.scope.as_deref()
    }

    fn login(&self) -> Option<&dyn Login> {
        Some(self)
    }
}

impl<D: Dialect> Login for BrokerKey<D> {
    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn secret(&self) -> &SecretString {
        &self.app.secret
    }

    fn token_call(&self, purpose: Purpose) -> (&'static str, Wire) {
        D::token_call(&self.app, purpose)
    }

    fn read_token(&self, purpose: Purpose, response: &Response, now: Timestamp) -> Result<Token, CallError> {
        match D::read_token(purpose, &response.json()?, now) {
            (text, Some(expires)) if !text.is_empty() => Ok(Token { text: text.into(), expires }),
            _ => Err(bad_reply("it holds no token, or no expiry")),
        }
    }

    fn stream(&self, token: &str) -> Box<dyn Protocol> {
        let (broker, refusals) = (&self.broker, self.refusals.clone());
        let wording = broker.dialect.wording(&self.app, token);
        Box::new(Socket::new(
            wording,
            broker.subscription_cap,
            self.streams_orders(),
            broker.tallies.clone(),
            refusals,
        ))
    }

    fn streams_orders(&self) -> bool {
        D::has_notices(&self.app)
    }

    fn vetting_request(&self) -> Option<Request> {
        self.broker.dialect.paper_check()
    }

    fn vet(&self, response: &Response) -> Result<(), String> {
        let problem = "`environment` is \"paper\", but the broker answers this key as a live account's; use the \
                       key that was issued for paper trading";
        if response.json().is_ok_and(|body| D::is_paper(&body)) { Ok(()) } else { Err(problem.into()) }
    }
}

/// Reads page after page, until `each` says that it has enough or there are no more.
pub(super) async fn pages<D: Dialect>(
    rest: &Rest,
    mut request: Request,
    mut each: impl FnMut(&Value) -> Option<Enough>,
) -> Result<(), CallError> {
    for _ in 0..MOST_PAGES {
        let response = match rest.send(request.clone()).await {
            Err(CallError::Rejected(refusal)) if D::EMPTY_LIST.contains(&refusal.code.as_str()) => {
                return Ok(());
            }
            reply => reply?,
        };
        let body: Value = response.json()?;
        // An empty list is left out, so only the result code tells one from another server's JSON.
        D::classify(response.status(), &body).ok_or_else(|| bad_reply("it holds no result code"))?;
        let Enough(enough) = each(&body).ok_or_else(|| bad_reply("none of its rows can be read"))?;
        match D::next_page(&request, &response, &body).filter(|_| !enough) {
            Some(next) if next == request => break,
            Some(next) => request = next,
            None => return Ok(()),
        }
    }
    Err(bad_reply("its pages do not end"))
}

pub(super) struct Enough(pub bool);

pub(super) fn refusal(status: u16, code: &str, message: &str) -> Refusal {
    Refusal { status, code: code.into(), message: message.into() }
}

/// A throttle that names no wait and is about the limits of its own call.
pub(super) const THROTTLED: Verdict =
    Verdict::Throttled(Throttle { reach: Reach::Group, wait: None, ban: false });

/// `row` says as much as is known of which row it is.
fn warn_unreadable(venue: &str, list: &str, row: &str) {
    tracing::warn!(
        event = "row_unreadable",
        venue,
        list,
        row,
        "a row cannot be read in full; the other rows are used"
    );
}

/// The request's own body, or else its parameters as an object of strings.
pub(super) fn flat_body(request: &Request) -> String {
    let members = || request.params().iter().map(|(name, value)| (name.clone(), Value::from(value.as_str())));
    request.body_text().map_or_else(|| Value::Object(members().collect()).to_string(), str::to_owned)
}

/// A symbol without the letter that accounts put before a stock's code.
pub(super) fn plain(symbol: &str) -> &str {
    symbol.strip_prefix('A').filter(|code| code.len() == 6).unwrap_or(symbol)
}

/// A code alone, at brokers whose accounts mark stocks, ELWs and ETNs, and may add the exchange as in `_NX`.
pub(super) fn bare(symbol: &str) -> &str {
    let symbol = symbol.split_once('_').map_or(symbol, |(code, _)| code);
    symbol.strip_prefix(['A', 'J', 'Q']).filter(|code| code.len() == 6).unwrap_or(symbol)
}
