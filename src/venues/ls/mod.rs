//! LS Securities: domestic stocks on KRX.

#[cfg(feature = "gateway")]
mod gateway;
mod raw;
mod rows;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Purpose, Rest, Verdict, Wire, escape, intern};
use moorline_actors::{Balance, CallError, Interval, NotSent, Request, Response, Side};
use parking_lot::RwLock;
use secrecy::ExposeSecret;
use serde_json::{Map, Value, json};

use self::stream::LsWording;
use super::broker::{
    AppKey, Bar, Day, Dialect, Enough, Fields, Ladder, Listed, Listing, Row, Seoul, THROTTLED, Ticket, bare,
    cash, holding, pages, refusal, side_from_code,
};

/// The fields that must be JSON numbers. A raw call with others brings its own body.
const NUMBERS: [&str; 7] = ["OrdQty", "OrdPrc", "OrgOrdNo", "SrtOrdNo2", "nrec", "ncnt", "qrycnt"];
/// Codes of a query that was done, or that found nothing, and of an order or a cancel that was taken.
const SUCCESSES: [&str; 11] =
    ["00000", "00133", "00136", "00200", "00707", "02679", "00039", "00040", "00156", "00462", "00463"];

/// The types with a price: limit, conditional limit, and the after-hours auction's.
const PRICED_KINDS: [&str; 3] = ["00", "05", "82"];
/// A chart's last date, when that is today.
const TODAY: &str = "99999999";

/// What LS's list says of a symbol.
#[derive(Clone, Copy)]
pub(in crate::venues) struct Security {
    /// KOSDAQ has feeds of its own.
    on_kosdaq: bool,
    is_etn: bool,
}

type Markets = Arc<RwLock<HashMap<&'static str, Security>>>;

pub(super) struct Ls {
    paper: bool,
    markets: Markets,
}

impl Ls {
    /// An order's name for a symbol. An ETN always needs its letter, and anything else only on paper.
    fn issue(&self, symbol: &str) -> String {
        let listed = self.markets.read().get(symbol).map(|listed| listed.is_etn);
        // A cancel does not wait for the list of symbols. ETNs' codes usually begin with these digits.
        let is_etn = listed.unwrap_or_else(|| symbol.starts_with(['5', '6', '7']));
        match (is_etn, self.paper) {
            (true, _) => format!("Q{symbol}"),
            (false, true) => format!("A{symbol}"),
            (false, false) => symbol.into(),
        }
    }
}

fn call(family: &str, code: &str) -> Request {
    Request::post(&format!("/stock/{family}")).header("tr_cd", code)
}

fn cash_request() -> Request {
    call("accno", "CSPAQ12200").param("BalCreTp", 0)
}

fn holdings_request() -> Request {
    call("accno", "t0424").params_from([
        ("prcgb", "1"),
        ("chegb", "2"),
        ("dangb", "0"),
        ("charge", "1"),
        ("cts_expcode", ""),
    ])
}

/// An earlier day's orders, newest first.
fn history_request(day: Seoul) -> Request {
    call("accno", "CSPAQ13700")
        .params_from([("OrdMktCode", "00"), ("BnsTpCode", "0"), ("IsuNo", ""), ("ExecYn", "0")])
        .params_from([("SrtOrdNo2", "999999999"), ("BkseqTpCode", "0"), ("OrdPtnCode", "00")])
        .param("OrdDt", day.date())
}

/// The request's own body, or else its parameters in the block that its code names.
fn body(request: &Request) -> String {
    let code = request.header_value("tr_cd").unwrap_or_default();
    let member = |(name, value): &(String, String)| {
        let number = value.parse::<u64>().ok().filter(|_| NUMBERS.contains(&name.as_str()));
        (name.clone(), number.map_or_else(|| Value::from(value.as_str()), Value::from))
    };
    let block = format!("{code}InBlock{}", if code.starts_with('t') { "" } else { "1" });
    let built = || json!({ block: request.params().iter().map(member).collect::<Map<_, _>>() }).to_string();
    request.body_text().map_or_else(built, str::to_owned)
}

/// A book, over REST or on the socket.
fn ladder(block: &Value, time: Option<Timestamp>) -> Option<Ladder> {
    let level = |side, depth| {
        let side = if side == Side::Buy { "bid" } else { "offer" };
        ["ho", "rem"].map(|what| block.figure(&format!("{side}{what}{depth}")))
    };
    Ladder::new(level, time)
}

fn day(block: &Value) -> Option<Day> {
    Day::read(block, ["price", "open", "high", "low", "volume"])
}

fn is_bad_token(code: &str, message: &str) -> bool {
    matches!(code, "IGW00121" | "IGW00122" | "IGW00123") || message.contains("기간이 만료된 token")
}

#[async_trait(?Send)]
impl Dialect for Ls {
    const NUMBER_WIDTH: usize = 1;

    type Wording = LsWording;

    fn new(paper: bool) -> Ls {
        Ls { paper, markets: Markets::default() }
    }

    fn classify(status: u16, body: &Value) -> Option<Verdict> {
        let (code, message) = match (body.text("error_code"), body.text("rsp_cd")) {
            ("", "") => return None,
            ("", code) => (code, body.text("rsp_msg")),
            (code, _) => (code, body.text("error_description")),
        };
        // Not every code of success is known, and a number shows that an order was taken.
        let mut blocks = body.as_object()?.iter().filter(|(name, _)| name.ends_with("OutBlock2"));
        let numbered = blocks.any(|(_, block)| block.whole("OrdNo").is_some_and(|number| number > 0));
        let refusal = refusal(status, code, message);
        Some(match code {
            "IGW00201" => THROTTLED,
            _ if is_bad_token(code, message) => Verdict::BadToken(refusal),
            "IGW40011" | "IGW00215" => Verdict::Rejected(refusal),
            _ if code == "IGW00103" || status == 403 => Verdict::BadCredential(refusal),
            _ if status == 401 => Verdict::BadToken(refusal),
            _ if status >= 500 || code.starts_with("IGW") => Verdict::Uncertain(refusal),
            _ if status == 200 && (numbered || SUCCESSES.contains(&code)) => Verdict::Success,
            _ => Verdict::Rejected(refusal),
        })
    }

    fn sign(&self, key: &AppKey, request: &Request) -> Result<Wire, NotSent> {
        let mut wire = key.wire("application/json; charset=utf-8", body(request));
        if request.header_value("tr_cont").is_none() {
            wire.headers.extend([("tr_cont", "N".into()), ("tr_cont_key", String::new())]);
        }
        Ok(wire)
    }

    fn token_call(key: &AppKey, _: Purpose) -> (&'static str, Wire) {
        let [app, secret] = [&key.key, &key.secret].map(|text| escape(text.expose_secret()));
        let form = format!("grant_type=client_credentials&appkey={app}&appsecretkey={secret}&scope=oob");
        ("/oauth2/token", key.wire("application/x-www-form-urlencoded", form))
    }

    /// Whatever its reply says, a token may die at 07:00 on the day after its issue.
    fn read_token(_: Purpose, body: &Value, now: Timestamp) -> (&str, Option<Timestamp>) {
        let life = body
            .whole("expires_in")
            .or_else(|| body.whole("expire_in"))
            .and_then(|life| life.try_into().ok());
        let ends =
            life.map(|life| Seoul(now).plus(life)).into_iter().chain(Seoul(now).next_day().at("070000"));
        (body.text("access_token"), ends.min().map(|end| end.0))
    }

    /// Live and paper share one address, and only this reply is known to tell them apart.
    fn paper_check(&self) -> Option<Request> {
        self.paper.then(cash_request)
    }

    fn is_paper(body: &Value) -> bool {
        body.text("rsp_msg").contains("모의투자")
    }

    fn next_page(request: &Request, response: &Response, body: &Value) -> Option<Request> {
        let head = &body[format!("{}OutBlock", request.header_value("tr_cd")?)];
        let cursors = request.params().iter().map(|(name, _)| name).filter(|name| name.starts_with("cts_"));
        let key = response.header("tr_cont_key").unwrap_or_default();
        // A call without a cursor of its own pages by the header alone.
        let goes_on = match cursors.clone().next() {
            Some(_) => cursors.clone().any(|name| !head.text(name).is_empty()),
            None => !key.trim().is_empty(),
        };
        let more = response.header("tr_cont") == Some("Y") && goes_on;
        let next = request.clone().header("tr_cont", "Y").header("tr_cont_key", key);
        more.then(|| cursors.fold(next, |next, name| next.set(name, head.text(name))))
    }

    fn wording(&self, _: &AppKey, token: &str) -> LsWording {
        LsWording { token: token.into(), markets: self.markets.clone() }
    }

    fn symbols_request() -> Option<Request> {
        Some(call("etc", "t8436").param("gubun", 0))
    }

    fn read_symbols(&self, body: &Value) -> Vec<Listed> {
        let mut markets = self.markets.write();
        let read = |row: &Value| {
            let symbol = intern(row.text("shcode"));
            let kind = row.whole("etfgubun");
            markets.insert(symbol, Security { on_kosdaq: row.text("gubun") == "2", is_etn: kind == Some(2) });
            Listed { symbol, has_fund_ticks: matches!(kind, Some(1 | 2)) }
        };
        body.rows("t8436OutBlock").iter().map(read).collect()
    }

    fn days_batch(&self) -> usize {
        50
    }

    fn days_request(&self, symbols: &[&str]) -> Request {
        call("market-data", "t8407").param("nrec", symbols.len()).param("shcode", symbols.concat())
    }

    fn read_days(body: &Value) -> Vec<(&str, Day)> {
        body.rows("t8407OutBlock1").iter().filter_map(|row| Some((row.text("shcode"), day(row)?))).collect()
    }

    fn halt_request(symbol: &str) -> Request {
        call("market-data", "t1102").param("shcode", symbol)
    }

    fn is_halted(body: &Value) -> bool {
        body["t1102OutBlock"].text("info3").contains("정지")
    }

    fn book_request(symbol: &str) -> Request {
        call("market-data", "t1101").param("shcode", symbol)
    }

    fn read_book(body: &Value) -> Option<Ladder> {
        ladder(&body["t1101OutBlock"], None)
    }

    fn chart_request(&self, symbol: &str, interval: Interval, last: Seoul, now: Seoul) -> Option<Request> {
        let request = match interval {
            Interval::DAY => call("chart", "t8410").params_from([("gubun", "2"), ("sujung", "Y")]),
            _ => call("chart", "t8412").params_from([
                ("ncnt", "1"),
                ("nday", "0"),
                ("stime", ""),
                ("etime", ""),
                ("cts_time", ""),
            ]),
        };
        let request = request.params_from([
            ("shcode", symbol),
            ("qrycnt", "500"),
            ("sdate", ""),
            ("cts_date", ""),
            ("comp_yn", "N"),
        ]);
        let end = last.plus(60);
        Some(request.param("edate", if end.day() >= now.day() { TODAY.into() } else { end.date() }))
    }

    fn read_chart(body: &Value, interval: Interval) -> Vec<Option<Bar>> {
        if interval == Interval::DAY { rows::days(body) } else { rows::minutes(body) }
    }

    fn order_request(&self, ticket: &Ticket) -> Request {
        call("order", "CSPAT00601")
            .param("IsuNo", self.issue(&ticket.symbol))
            .param("OrdQty", ticket.size)
            .param("OrdPrc", ticket.price.unwrap_or_default())
            .param("BnsTpCode", if ticket.side == Side::Buy { 2 } else { 1 })
            .param("OrdprcPtnCode", ticket.kind(["00"; 3], ["03"; 3]))
            .param("OrdCndiTpCode", ticket.kind(["0", "1", "2"], ["0", "1", "2"]))
            .params_from([("MgntrnCode", "000"), ("LoanDt", ""), ("MbrNo", "KRX")])
    }

    fn read_ticket(request: &Request) -> Option<Ticket> {
        let body: Value = serde_json::from_str(&body(request)).ok()?;
        let block = Some(&body["CSPAT00601InBlock1"])
            .filter(|_| request.header_value("tr_cd") == Some("CSPAT00601"))?;
        let price = block.figure("OrdPrc").filter(|_| PRICED_KINDS.contains(&block.text("OrdprcPtnCode")));
        Some(Ticket::new(
            bare(block.text("IsuNo")),
            side_from_code(block.text("BnsTpCode"))?,
            block.figure("OrdQty")?,
            price,
        ))
    }

    fn read_receipt(body: &Value) -> Row {
        Row { number: body["CSPAT00601OutBlock2"].whole("OrdNo").unwrap_or(0), ..Row::default() }
    }

    fn cancel_request(&self, row: &Row) -> Request {
        call("order", "CSPAT00801")
            .param("OrgOrdNo", row.number)
            .param("IsuNo", self.issue(&row.symbol))
            .param("OrdQty", row.remainder().normalize())
    }

    fn orders_request(&self, listing: Listing, symbol: Option<&str>, today: Seoul) -> Request {
        let which = match listing {
            Listing::Open => "2",
            Listing::Day(day) if day.day() < today.day() => return history_request(day),
            Listing::Day(_) => "0",
        };
        let request =
            call("accno", "t0425").params_from([("expcode", symbol.unwrap_or_default()), ("chegb", which)]);
        request.params_from([("medosu", "0"), ("sortgb", "1"), ("cts_ordno", "")])
    }

    fn read_orders(body: &Value) -> Vec<Row> {
        rows::orders(body)
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        let reply: Value = rest.send(cash_request()).await?.json()?;
        let deposit = &reply["CSPAQ12200OutBlock2"];
        // `MnyOrdAbleAmt` would include margin.
        let without_margin = deposit.signed("MgnRat100pctOrdAbleAmt");
        let mut balances = Vec::from_iter(cash(rest.venue(), deposit.signed("D2Dps"), without_margin)?);
        let page = |body: &Value| {
            for row in body.rows("t0424OutBlock1") {
                let symbol = bare(row.text("expcode"));
                balances.extend(holding(rest.venue(), symbol, row.figure("janqty"), row.figure("mdposqt")));
            }
            Some(Enough(false))
        };
        pages::<Ls>(rest, holdings_request(), page).await?;
        Ok(balances)
    }
}
