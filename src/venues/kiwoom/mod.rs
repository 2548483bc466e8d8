//! Kiwoom Securities' REST API: domestic stocks on KRX.

#[cfg(feature = "gateway")]
mod gateway;
mod raw;
mod stream;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{Purpose, Rest, Verdict, Wire};
use moorline_actors::{Balance, CallError, Interval, NotSent, Request, Response, Side};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use self::stream::KiwoomWording;
use super::broker::{
    AppKey, Bar, Day, Dialect, Enough, Fields, Ladder, Listing, Row, Seoul, THROTTLED, Ticket, bare, cash,
    flat_body, holding, pages, refusal, side_from_code,
};

const JSON: &str = "application/json;charset=UTF-8";
/// The types with a price: limit, conditional limit, IOC, FOK, stop limit, and the after-hours auction's.
const PRICED_KINDS: [u64; 6] = [0, 5, 10, 20, 28, 62];
const DAY: [&str; 5] = ["cur_prc", "open_pric", "high_pric", "low_pric", "trde_qty"];

pub(super) struct Kiwoom {
    paper: bool,
}

fn call(family: &str, code: &str) -> Request {
    Request::post(&format!("/api/dostk/{family}")).header("api-id", code)
}

/// The code inside a message: `[8005:…]`, `[CODE=8005, …]`, `[1634]` or `[2000](RC4058:…)`.
fn inner_code(message: &str) -> Option<&str> {
    let (_, inside) = message.split_once('[')?;
    let inside = inside.strip_prefix("2000](").or(inside.strip_prefix("CODE=")).unwrap_or(inside);
    inside.split(|c: char| !c.is_ascii_alphanumeric()).next().filter(|code| !code.is_empty())
}

/// A row of the open orders or of the day's, which name some fields differently.
fn order_row(row: &Value) -> Row {
    let filled = row.figure_or_zero("cntr_qty");
    let prices = row.figure_or_zero("ord_uv").zip(row.figure_or_zero("ord_pric"));
    let exchange = match (row.text("sor_yn"), row.text("stex_tp")) {
        ("Y", _) => "SOR",
        (_, "1") => "KRX",
        (_, "2") => "NXT",
        _ => row.text("dmst_stex_tp"),
    };
    Row {
        number: row.whole("ord_no").unwrap_or(0),
        symbol: bare(row.text("stk_cd")).into(),
        side: side_from_code(row.text("io_tp_nm")),
        size: row.figure("ord_qty"),
        price: prices.map(|(in_day, in_open)| in_day.max(in_open)),
        filled,
        // The list of open orders has a price of the last fill, or of all: it does not say.
        value: row.figure("cntr_uv").zip(filled).map(|(average, filled)| average.saturating_mul(filled)),
        open: row.figure("ord_remnq").or_else(|| row.figure("oso_qty")),
        amends: row.whole("ori_ord") > Some(0),
        clock: row.text("ord_tm").max(row.text("tm")).into(),
        exchange: exchange.into(),
        ..Row::default()
    }
}

#[async_trait(?Send)]
impl Dialect for Kiwoom {
    const NUMBER_WIDTH: usize = 7;
    const EMPTY_LIST: &'static [&'static str] = &["501724", "571758"];
    const SHRINKS_ROWS: bool = true;

    type Wording = KiwoomWording;

    fn new(paper: bool) -> Kiwoom {
        Kiwoom { paper }
    }

    fn classify(status: u16, body: &Value) -> Option<Verdict> {
        let outer = body.whole("return_code").or_else(|| body.whole("returnCode"))?;
        let (message, outer_text) = (body.text("return_msg"), outer.to_string());
        let code = inner_code(message).unwrap_or(&outer_text);
        let refusal = refusal(status, code, message);
        Some(match code {
            _ if outer == 0 && status == 200 => Verdict::Success,
            _ if status == 429 => THROTTLED,
            "1700" | "1701" | "1702" => THROTTLED,
            "8005" | "8010" | "8031" | "8103" => Verdict::BadToken(refusal),
            "8003" | "8006" | "8009" => Verdict::TryAgain(refusal),
            "8001" | "8002" | "8011" | "8012" | "8020" | "8030" | "8040" | "8050" => {
                Verdict::BadCredential(refusal)
            }
            _ if status == 401 => Verdict::BadToken(refusal),
            _ if code == "1999" || status >= 500 => Verdict::Uncertain(refusal),
            _ => Verdict::Rejected(refusal),
        })
    }

    fn sign(&self, key: &AppKey, request: &Request) -> Result<Wire, NotSent> {
        Ok(key.wire(JSON, flat_body(request)))
    }

    fn token_call(key: &AppKey, _: Purpose) -> (&'static str, Wire) {
        let body = json!({
            "grant_type": "client_credentials", "appkey": key.key.expose_secret(), "secretkey": key.secret.expose_secret(),
        });
        ("/oauth2/token", key.wire(JSON, body.to_string()))
    }

    fn read_token(_: Purpose, body: &Value, _: Timestamp) -> (&str, Option<Timestamp>) {
        (body.text("token"), Seoul::parse(body.text("expires_dt")).map(|expires| expires.0))
    }

    fn next_page(request: &Request, response: &Response, _: &Value) -> Option<Request> {
        let key = response
            .header("next-key")
            .filter(|key| !key.is_empty() && response.header("cont-yn") == Some("Y"))?;
        Some(request.clone().header("cont-yn", "Y").header("next-key", key))
    }

    fn wording(&self, _: &AppKey, token: &str) -> KiwoomWording {
        KiwoomWording { token: token.into() }
    }

    fn days_batch(&self) -> usize {
        100
    }

    fn days_request(&self, symbols: &[&str]) -> Request {
        call("stkinfo", "ka10095").param("stk_cd", symbols.join("|"))
    }

    fn read_days(body: &Value) -> Vec<(&str, Day)> {
        body.rows("atn_stk_infr")
            .iter()
            .filter_map(|row| Some((bare(row.text("stk_cd")), Day::read(row, DAY)?)))
            .collect()
    }

    fn halt_request(symbol: &str) -> Request {
        call("stkinfo", "ka10100").param("stk_cd", symbol)
    }

    fn is_halted(body: &Value) -> bool {
        ["state", "auditInfo"].iter().any(|field| body.text(field).contains("거래정지"))
    }

    fn book_request(symbol: &str) -> Request {
        call("mrkcond", "ka10004").param("stk_cd", symbol)
    }

    /// `bid` in these names only means a price.
    fn read_book(body: &Value) -> Option<Ladder> {
        let level = |side, depth| {
            let side = if side == Side::Buy { "buy" } else { "sel" };
            let level = if depth == 1 { "fpr".into() } else { format!("{depth}th_pre") };
            ["bid", "req"].map(|what| body.figure(&format!("{side}_{level}_{what}")))
        };
        Ladder::new(level, None)
    }

    /// Minutes cannot be asked for by time, so older ones are reached by paging. So are days, since their prices
    /// are adjusted only for splits up to the date that is asked for.
    fn chart_request(&self, symbol: &str, interval: Interval, last: Seoul, now: Seoul) -> Option<Request> {
        let request = match interval {
            Interval::DAY => call("chart", "ka10081").param("base_dt", now.max(last).date()),
            _ => call("chart", "ka10080").param("tic_scope", 1),
        };
        Some(request.param("stk_cd", symbol).param("upd_stkpc_tp", 1))
    }

    fn read_chart(body: &Value, interval: Interval) -> Vec<Option<Bar>> {
        let (list, stamp, clock) = match interval {
            Interval::DAY => ("stk_dt_pole_chart_qry", "dt", None),
            _ => ("stk_min_pole_chart_qry", "cntr_tm", Some("")),
        };
        let rows = body.rows(list).iter().filter(|row| !row.text(stamp).is_empty());
        rows.map(|row| Bar::read(row, row.text(stamp), clock, DAY)).collect()
    }

    fn order_request(&self, ticket: &Ticket) -> Request {
        call("ordr", if ticket.side == Side::Buy { "kt10000" } else { "kt10001" })
            .params_from([
                ("dmst_stex_tp", "KRX"),
                ("stk_cd", &ticket.symbol),
                ("trde_tp", ticket.kind(["0", "10", "20"], ["3", "13", "23"])),
                ("cond_uv", ""),
            ])
            .param("ord_qty", ticket.size)
            .param("ord_uv", ticket.price.map(|price| price.to_string()).unwrap_or_default())
    }

    fn read_ticket(request: &Request) -> Option<Ticket> {
        let side = match request.header_value("api-id")? {
            "kt10000" => Side::Buy,
            "kt10001" => Side::Sell,
            _ => return None,
        };
        let body: Value = serde_json::from_str(&flat_body(request)).ok()?;
        let has_price = body.whole("trde_tp").is_some_and(|kind| PRICED_KINDS.contains(&kind));
        let price = body.figure("ord_uv").filter(|_| has_price);
        Some(Ticket::new(body.text("stk_cd"), side, body.figure("ord_qty")?, price))
    }

    fn read_receipt(body: &Value) -> Row {
        Row { number: body.whole("ord_no").unwrap_or(0), ..Row::default() }
    }

    fn cancel_request(&self, row: &Row) -> Request {
        call("ordr", "kt10003")
            .params_from([("dmst_stex_tp", row.exchange()), ("stk_cd", &row.symbol), ("cncl_qty", "0")])
            .param("orig_ord_no", format_args!("{:07}", row.number))
    }

    fn orders_request(&self, listing: Listing, symbol: Option<&str>, _: Seoul) -> Request {
        let request = match listing {
            Listing::Open => call("acnt", "ka10075")
                .params_from([("trde_tp", "0"), ("stex_tp", "0")])
                .param("all_stk_tp", u8::from(symbol.is_some())),
            Listing::Day(day) => call("acnt", "kt00007")
                .params_from([
                    ("ord_dt", day.date().as_str()),
                    ("qry_tp", "2"),
                    ("stk_bond_tp", "0"),
                    ("sell_tp", "0"),
                ])
                .params_from([("fr_ord_no", ""), ("dmst_stex_tp", if self.paper { "KRX" } else { "%" })]),
        };
        request.param("stk_cd", symbol.unwrap_or_default())
    }

    fn read_orders(body: &Value) -> Vec<Row> {
        let rows = body.rows("oso").iter().chain(body.rows("acnt_ord_cntr_prps_dtl"));
        rows.filter(|row| !row.text("io_tp_nm").contains("취소")).map(order_row).collect()
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        let deposit: Value = rest.send(call("acnt", "kt00001").param("qry_tp", 3)).await?.json()?;
        let settled = deposit.signed("d2_entra").or_else(|| deposit.signed("entr"));
        // `ord_alow_amt` would include margin.
        let mut balances =
            Vec::from_iter(cash(rest.venue(), settled, deposit.signed("100stk_ord_alow_amt"))?);
        let page = |body: &Value| {
            for row in body.rows("acnt_evlt_remn_indv_tot") {
                let symbol = bare(row.text("stk_cd"));
                balances.extend(holding(
                    rest.venue(),
                    symbol,
                    row.figure("rmnd_qty"),
                    row.figure("trde_able_qty"),
                ));
            }
            Some(Enough(false))
        };
        pages::<Kiwoom>(
            rest,
            call("acnt", "kt00018").params_from([("qry_tp", "1"), ("dmst_stex_tp", "KRX")]),
            page,
        )
        .await?;
        Ok(balances)
    }
}
