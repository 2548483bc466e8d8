//! Korea Investment & Securities: domestic stocks on KRX.

#[cfg(feature = "gateway")]
mod gateway;
mod order_types;
mod raw;
mod stream;

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use moorline_actors::venue::{BadKey, KeySettings, Purpose, Reach, Rest, Throttle, Verdict, Wire};
use moorline_actors::{Balance, CallError, Interval, NotSent, Refusal, Request, Response, Side};
use parking_lot::Mutex;
use rust_decimal::Decimal;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use self::stream::KisWording;
use super::broker::{
    AppKey, Bar, Day, Dialect, Enough, Fields, Ladder, Listing, Row, Seoul, THROTTLED, Ticket, cash,
    flat_body, holding, pages, plain, refusal, side_from_code,
};

const JSON: &str = "application/json; charset=utf-8";
const ORDER_PATH: &str = "/uapi/domestic-stock/v1/trading/order-cash";
/// KIS issues one token a minute.
const TOKEN_PAUSE: Throttle =
    Throttle { reach: Reach::Unit("token"), wait: Some(Duration::from_secs(61)), ban: false };

pub(super) struct Kis {
    paper: bool,
    sessions: Mutex<order_types::Sessions>,
}

fn quotation(name: &str, code: &str, symbol: &str) -> Request {
    (Request::get(&format!("/uapi/domestic-stock/v1/quotations/{name}")).header("tr_id", code))
        .params_from([("FID_COND_MRKT_DIV_CODE", "J"), ("FID_INPUT_ISCD", symbol)])
}

fn price_request(symbol: &str) -> Request {
    quotation("inquire-price", "FHKST01010100", symbol)
}

fn amends(row: &Value) -> bool {
    row.whole("orgn_odno") > Some(0)
}

fn order_row(row: &Value) -> Row {
    let size = row.figure("ord_qty");
    let filled = row.figure_or_zero("tot_ccld_qty");
    let by_average = || Some(row.figure("avg_prvs")?.saturating_mul(filled?));
    let rejected = row.figure("rjct_qty").unwrap_or_default();
    let cancelled = row.figure("cncl_cfrm_qty").or(row.figure("cnc_cfrm_qty")).unwrap_or_default();
    let withdrawn = rejected.saturating_add(cancelled);
    let accounted_for = withdrawn.saturating_add(filled.unwrap_or_default());
    let has_ended = !withdrawn.is_zero() && size == Some(accounted_for);
    Row {
        number: row.whole("odno").unwrap_or(0),
        symbol: plain(row.text("pdno")).into(),
        side: side_from_code(row.text("sll_buy_dvsn_cd")),
        size,
        price: row.figure_or_zero("ord_unpr"),
        filled,
        value: row.figure("tot_ccld_amt").filter(|value| !value.is_zero()).or_else(by_average),
        open: if has_ended { Some(Decimal::ZERO) } else { row.figure("rmn_qty") },
        rejected: !rejected.is_zero(),
        amends: amends(row),
        clock: row.text("ord_tmd").into(),
        branch: row.text("ord_gno_brno").into(),
        exchange: row.text("excg_id_dvsn_cd").max(row.text("excg_id_dvsn_Cd")).into(),
        kind: row.text("ord_dvsn_cd").into(),
        ..Row::default()
    }
}

impl Kis {
    /// `code` lacks its first letter, which for domestic stocks says live or paper.
    fn code(&self, code: &str) -> String {
        format!("{}{code}", if self.paper { 'V' } else { 'T' })
    }

    fn inquiry(&self, name: &str, code: &str) -> Request {
        Request::get(&format!("/uapi/domestic-stock/v1/trading/{name}")).header("tr_id", self.code(code))
    }

    fn list(&self, name: &str, code: &str) -> Request {
        self.inquiry(name, code).params_from([("CTX_AREA_FK100", ""), ("CTX_AREA_NK100", "")])
    }
}

#[async_trait(?Send)]
impl Dialect for Kis {
    const NUMBER_WIDTH: usize = 10;
    const KEY_OPTIONS: &'static [&'static str] = &["hts_id"];
    const LIMITS_BY_KEY: bool = true;
    const ETN_PREFIX: &'static str = "Q";

    type Wording = KisWording;

    fn new(paper: bool) -> Kis {
        Kis { paper, sessions: Mutex::default() }
    }

    fn account(settings: &KeySettings) -> Result<Option<(String, String)>, BadKey> {
        let Some(given) = &settings.account else { return Ok(None) };
        let digits = given.replacen('-', "", 1);
        match digits.split_at_checked(8).filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit())) {
            Some((number, "")) => Ok(Some((number.into(), "01".into()))),
            Some((number, product)) if product.len() == 2 => Ok(Some((number.into(), product.into()))),
            _ => Err(BadKey {
                setting: "account",
                problem: "write the account's number, such as \"12345678-01\"".into(),
            }),
        }
    }

    fn classify(status: u16, body: &Value) -> Option<Verdict> {
        let (code, message) = match body.text("error_code") {
            "" => (body.text("msg_cd"), body.text("msg1")),
            code => (code, body.text("error_description")),
        };
        let refusal = refusal(status, code, message);
        Some(match code {
            "EGW00201" => THROTTLED,
            "EGW00133" => Verdict::Throttled(TOKEN_PAUSE),
            // All customers share this limit, so our own pace is not to blame.
            "EGW00215" => Verdict::TryAgain(refusal),
            "EGW00121" | "EGW00122" | "EGW00123" => Verdict::BadToken(refusal),
            "EGW00003" | "EGW00004" | "EGW00102" | "EGW00103" | "EGW00104" | "EGW00105" | "EGW00206"
            | "EGW00207" | "EGW00303" | "EGW00304" | "EGW02004" | "EGW02007" | "40910000" | "90070000" => {
                Verdict::BadCredential(refusal)
            }
            "EGW00131" | "EGW00132" | "EGW00205" | "EGW00208" | "EGW00213" | "EGW00356" | "EGW02006"
            | "OPSQ0002" => Verdict::Rejected(refusal),
            "KIOK0560" => Verdict::Success,
            "" if body.text("rt_cd").is_empty() => return None,
            _ if body.text("rt_cd") == "0" && status == 200 => Verdict::Success,
            "OPSQ1002" | "90020000" => Verdict::Uncertain(refusal),
            _ if code.starts_with("OPSQ2") || code.starts_with("OPSQ999") || status == 403 => {
                Verdict::Rejected(refusal)
            }
            _ if status >= 500 || code.starts_with("EGW") || code.starts_with("OPSQ00") => {
                Verdict::Uncertain(refusal)
            }
            _ => Verdict::Rejected(refusal),
        })
    }

    fn sign(&self, key: &AppKey, request: &Request) -> Result<Wire, NotSent> {
        let (code, reads) = (request.header_value("tr_id").unwrap_or_default(), request.method() == "GET");
        // KIS routes by the code and not by the host.
        if self.paper && (!reads || code.ends_with('U')) && !code.is_empty() && !code.starts_with('V') {
            return Err(NotSent::Forbidden(format!("{code:?} is no paper trading code; those begin with V")));
        }
        let mut request = request.clone();
        if request.path().contains("/trading/")
            && request.body_text().is_none()
            && request.value("CANO").is_none()
        {
            let problem =
                "this call needs the account's number; add account = \"12345678-01\" to the credential";
            let (number, product) = key.account.as_ref().ok_or_else(|| NotSent::Forbidden(problem.into()))?;
            request = request.set("CANO", number).set("ACNT_PRDT_CD", product);
        }
        let mut wire = key.wire(JSON, if reads { String::new() } else { flat_body(&request) });
        if reads {
            wire.query = request.query();
        }
        wire.headers.extend([
            ("appkey", key.key.expose_secret().into()),
            ("appsecret", key.secret.expose_secret().into()),
        ]);
        wire.headers.extend(request.header_value("custtype").is_none().then(|| ("custtype", "P".into())));
        Ok(wire)
    }

    fn token_call(key: &AppKey, purpose: Purpose) -> (&'static str, Wire) {
        let (path, secret) = match purpose {
            Purpose::Calls => ("/oauth2/tokenP", "appsecret"),
            Purpose::Socket => ("/oauth2/Approval", "secretkey"),
        };
        let body = json!({
            "grant_type": "client_credentials", "appkey": key.key.expose_secret(), secret: key.secret.expose_secret(),
        });
        (path, key.wire(JSON, body.to_string()))
    }

    fn read_token(purpose: Purpose, body: &Value, now: Timestamp) -> (&str, Option<Timestamp>) {
        match purpose {
            Purpose::Socket => (body.text("approval_key"), Some(Seoul(now).next_day().0)),
            // A token that is handed out again still says that it has a whole day, so the date comes first.
            Purpose::Calls => {
                let by_age = || Some(Seoul(now).plus(body.whole("expires_in")?.try_into().ok()?));
                let expires = Seoul::parse(body.text("access_token_token_expired")).or_else(by_age);
                (body.text("access_token"), expires.map(|expires| expires.0))
            }
        }
    }

    fn next_page(request: &Request, response: &Response, body: &Value) -> Option<Request> {
        let more = matches!(response.header("tr_cont"), Some("F" | "M"))
            && request.value("CTX_AREA_NK100").is_some();
        // The cursors' padding is part of them.
        let (search, next) = (body["ctx_area_fk100"].as_str()?, body["ctx_area_nk100"].as_str()?);
        more.then(|| {
            request.clone().header("tr_cont", "N").set("CTX_AREA_FK100", search).set("CTX_AREA_NK100", next)
        })
    }

    fn wording(&self, key: &AppKey, token: &str) -> KisWording {
        KisWording::new(token, self.paper, key)
    }

    fn has_notices(key: &AppKey) -> bool {
        key.hts_id.is_some()
    }

    fn days_batch(&self) -> usize {
        if self.paper { 1 } else { 30 }
    }

    fn days_request(&self, symbols: &[&str]) -> Request {
        if let [symbol] = symbols {
            return price_request(symbol);
        }
        let request = Request::get("/uapi/domestic-stock/v1/quotations/intstock-multprice")
            .header("tr_id", "FHKST11300006");
        (1..).zip(symbols).fold(request, |request, (n, symbol)| {
            request
                .param(&format!("FID_COND_MRKT_DIV_CODE_{n}"), "J")
                .param(&format!("FID_INPUT_ISCD_{n}"), symbol)
        })
    }

    fn read_days(body: &Value) -> Vec<(&str, Day)> {
        let single =
            Day::read(&body["output"], ["stck_prpr", "stck_oprc", "stck_hgpr", "stck_lwpr", "acml_vol"]);
        let names = ["inter2_prpr", "inter2_oprc", "inter2_hgpr", "inter2_lwpr", "acml_vol"];
        let many = body
            .rows("output")
            .iter()
            .filter_map(|row| Some((row.text("inter_shrn_iscd"), Day::read(row, names)?)));
        single.map(|day| (body["output"].text("stck_shrn_iscd"), day)).into_iter().chain(many).collect()
    }

    fn halt_request(symbol: &str) -> Request {
        price_request(symbol)
    }

    fn is_halted(body: &Value) -> bool {
        body["output"].text("iscd_stat_cls_code") == "58" || body["output"].text("temp_stop_yn") == "Y"
    }

    fn book_request(symbol: &str) -> Request {
        quotation("inquire-asking-price-exp-ccn", "FHKST01010200", symbol)
    }

    fn read_book(body: &Value) -> Option<Ladder> {
        let level = |side, depth| {
            let side = if side == Side::Buy { "bidp" } else { "askp" };
            [format!("{side}{depth}"), format!("{side}_rsqn{depth}")]
                .map(|name| body["output1"].figure(&name))
        };
        Ladder::new(level, None)
    }

    fn chart_request(&self, symbol: &str, interval: Interval, last: Seoul, now: Seoul) -> Option<Request> {
        let (date, clock) = (last.date(), last.clock());
        if interval == Interval::DAY {
            return Some(quotation("inquire-daily-itemchartprice", "FHKST03010100", symbol).params_from([
                ("FID_INPUT_DATE_1", "19800101"),
                ("FID_INPUT_DATE_2", &date),
                ("FID_PERIOD_DIV_CODE", "D"),
                ("FID_ORG_ADJ_PRC", "0"),
            ]));
        }
        let request = if self.paper {
            // Paper trading has today's minutes only.
            let today = last.day() >= now.day();
            today.then(|| {
                quotation("inquire-time-itemchartprice", "FHKST03010200", symbol)
                    .param("FID_ETC_CLS_CODE", "")
            })?
        } else {
            quotation("inquire-time-dailychartprice", "FHKST03010230", symbol)
                .params_from([("FID_INPUT_DATE_1", date.as_str()), ("FID_FAKE_TICK_INCU_YN", "")])
        };
        Some(request.params_from([("FID_INPUT_HOUR_1", clock.as_str()), ("FID_PW_DATA_INCU_YN", "Y")]))
    }

    fn read_chart(body: &Value, interval: Interval) -> Vec<Option<Bar>> {
        let daily = interval == Interval::DAY;
        let (close, volume) = if daily { ("stck_clpr", "acml_vol") } else { ("stck_prpr", "cntg_vol") };
        // A short chart is padded with empty rows.
        let rows = body.rows("output2").iter().filter(|row| !row.text("stck_bsop_date").is_empty());
        let names = [close, "stck_oprc", "stck_hgpr", "stck_lwpr", volume];
        rows.map(|row| {
            Bar::read(row, row.text("stck_bsop_date"), (!daily).then(|| row.text("stck_cntg_hour")), names)
        })
        .collect()
    }

    fn order_request(&self, ticket: &Ticket) -> Request {
        (Request::post(ORDER_PATH)
            .header("tr_id", self.code(if ticket.side == Side::Buy { "TTC0012U" } else { "TTC0011U" })))
        .params_from([
            ("PDNO", &*ticket.symbol),
            ("ORD_DVSN", ticket.kind(order_types::LIMIT, order_types::MARKET)),
            ("EXCG_ID_DVSN_CD", "KRX"),
        ])
        .param("ORD_QTY", ticket.size)
        .param("ORD_UNPR", ticket.price.unwrap_or_default())
    }

    fn for_session(&self, request: Request, now: Seoul) -> Request {
        if self.paper { request } else { self.sessions.lock().choose_type(request, now) }
    }

    fn note_order_refusal(&self, request: &Request, refusal: &Refusal, now: Seoul) {
        self.sessions.lock().handle_refusal(request, &refusal.code, now);
    }

    fn read_ticket(request: &Request) -> Option<Ticket> {
        let side = match request.header_value("tr_id")?.get(1..).filter(|_| request.path() == ORDER_PATH)? {
            "TTC0012U" | "TTC0802U" => Side::Buy,
            "TTC0011U" | "TTC0801U" => Side::Sell,
            _ => return None,
        };
        let body: Value = serde_json::from_str(&flat_body(request)).ok()?;
        let price = body.figure("ORD_UNPR").filter(|_| order_types::has_price(body.text("ORD_DVSN")));
        Some(Ticket::new(body.text("PDNO"), side, body.figure("ORD_QTY")?, price))
    }

    fn read_receipt(body: &Value) -> Row {
        let output = &body["output"];
        Row {
            number: output.whole("ODNO").unwrap_or(0),
            branch: output.text("KRX_FWDG_ORD_ORGNO").into(),
            clock: output.text("ORD_TMD").into(),
            ..Row::default()
        }
    }

    fn cancel_request(&self, row: &Row) -> Request {
        (Request::post("/uapi/domestic-stock/v1/trading/order-rvsecncl")
            .header("tr_id", self.code("TTC0013U")))
        .param("ORGN_ODNO", format_args!("{:010}", row.number))
        .params_from([
            ("KRX_FWDG_ORD_ORGNO", &*row.branch),
            ("EXCG_ID_DVSN_CD", row.exchange()),
            ("ORD_DVSN", order_types::of_cancel(row, self.paper)),
        ])
        .params_from([
            ("RVSE_CNCL_DVSN_CD", "02"),
            ("ORD_QTY", "0"),
            ("ORD_UNPR", "0"),
            ("QTY_ALL_ORD_YN", "Y"),
        ])
    }

    fn orders_request(&self, listing: Listing, symbol: Option<&str>, today: Seoul) -> Request {
        let (date, which) = match listing {
            Listing::Open => (today.date(), "02"),
            Listing::Day(day) => (day.date(), "00"),
        };
        let request = (self.list("inquire-daily-ccld", "TTC0081R"))
            .params_from([("INQR_STRT_DT", &*date), ("INQR_END_DT", &date), ("CCLD_DVSN", which)])
            .params_from([
                ("PDNO", symbol.unwrap_or_default()),
                ("EXCG_ID_DVSN_CD", if self.paper { "KRX" } else { "ALL" }),
            ])
            .params_from([("SLL_BUY_DVSN_CD", "00"), ("INQR_DVSN", "00"), ("INQR_DVSN_3", "00")]);
        request.params_from([("INQR_DVSN_1", ""), ("ODNO", ""), ("ORD_GNO_BRNO", "")])
    }

    fn read_orders(body: &Value) -> Vec<Row> {
        let rows = body.rows("output1").iter();
        rows.filter(|row| !(row.text("cncl_yn") == "Y" && amends(row))).map(order_row).collect()
    }

    async fn balances(&self, rest: &Rest) -> Result<Vec<Balance>, CallError> {
        let request = (self.list("inquire-balance", "TTC8434R"))
            .params_from([("AFHR_FLPR_YN", "N"), ("OFL_YN", ""), ("INQR_DVSN", "01"), ("UNPR_DVSN", "01")])
            .params_from([("FUND_STTL_ICLD_YN", "N"), ("FNCG_AMT_AUTO_RDPT_YN", "N"), ("PRCS_DVSN", "00")]);
        let mut holdings = Vec::new();
        let mut settled = None;
        let page = |body: &Value| {
            for row in body.rows("output1") {
                holdings.extend(holding(
                    rest.venue(),
                    row.text("pdno"),
                    row.figure("hldg_qty"),
                    row.figure("ord_psbl_qty"),
                ));
            }
            settled = body["output2"][0].signed("prvs_rcdl_excc_amt").or(settled);
            Some(Enough(false))
        };
        pages::<Kis>(rest, request, page).await?;
        let request = (self.inquiry("inquire-psbl-order", "TTC8908R")).params_from([
            ("PDNO", ""),
            ("ORD_UNPR", ""),
            ("ORD_DVSN", "00"),
            ("CMA_EVLU_AMT_ICLD_YN", "N"),
            ("OVRS_ICLD_YN", "N"),
        ]);
        let power: Value = rest.send(request).await?.json()?;
        let cash = cash(rest.venue(), settled, power["output"].signed("nrcvb_buy_amt"))?;
        Ok(cash.into_iter().chain(holdings).collect())
    }
}
