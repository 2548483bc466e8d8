//! Just enough of a client for each broker.

use std::io;

use moorline_sim::{HTS_ID, KEY, PAPER_KEY, PAPER_SECRET, SECRET, Sim, Venue};
use serde_json::{Value, json};

use crate::wire::{Reply, Socket, connect, exchange};

pub const SAMSUNG: &str = "005930";
pub const LIVE: (&str, &str) = (KEY, SECRET);
pub const PAPER: (&str, &str) = (PAPER_KEY, PAPER_SECRET);
const JSON: &str = "content-type: application/json\r\n";

pub fn ask_token(sim: &Sim, venue: Venue, (key, secret): (&str, &str)) -> Reply {
    let body =
        |name: &str| json!({ "grant_type": "client_credentials", "appkey": key, name: secret }).to_string();
    let (line, headers, body) = match venue {
        Venue::Kis => ("POST /oauth2/tokenP", JSON, body("appsecret")),
        Venue::Kiwoom => ("POST /oauth2/token", JSON, body("secretkey")),
        _ => (
            "POST /oauth2/token",
            "content-type: application/x-www-form-urlencoded\r\n",
            format!("grant_type=client_credentials&appkey={key}&appsecretkey={secret}&scope=oob"),
        ),
    };
    exchange(connect(sim), line, headers, &body).unwrap()
}

pub fn approval(sim: &Sim) -> String {
    let body = json!({ "grant_type": "client_credentials", "appkey": KEY, "secretkey": SECRET });
    let reply = exchange(connect(sim), "POST /oauth2/Approval", JSON, &body.to_string()).unwrap();
    reply.json["approval_key"].as_str().unwrap().to_owned()
}

pub fn kis_subscription(approval: &str, channel: &str, key: &str) -> Value {
    json!({ "header": { "approval_key": approval, "tr_type": "1" }, "body": { "input": { "tr_id": channel, "tr_key": key } } })
}

/// A whole number, however it is written.
pub fn number(value: &Value) -> i64 {
    value.as_i64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{value} is no number"))
}

pub struct Client<'a> {
    pub sim: &'a Sim,
    pub venue: Venue,
    pub token: String,
    keys: (&'static str, &'static str),
}

impl<'a> Client<'a> {
    pub fn new(sim: &'a Sim, venue: Venue, keys: (&'static str, &'static str)) -> Self {
        let reply = ask_token(sim, venue, keys);
        let token = reply.json[if venue == Venue::Kiwoom { "token" } else { "access_token" }].as_str();
        Self { sim, venue, token: token.unwrap_or_else(|| panic!("{reply:?}")).to_owned(), keys }
    }

    /// On KIS, `path` has the query, and a call without a body is a GET.
    pub fn try_call(&self, path: &str, code: &str, more_headers: &str, body: Value) -> io::Result<Reply> {
        let (key, secret) = self.keys;
        let (prefix, headers, body) = match self.venue {
            Venue::Kis => {
                ("/uapi/domestic-stock/v1/", format!("appkey: {key}\r\nappsecret: {secret}\r\ntr_id"), body)
            }
            Venue::Kiwoom => ("/api/dostk/", "api-id".into(), body),
            _ => (
                "/stock/",
                "tr_cd".into(),
                json!({ format!("{code}InBlock{}", if code.len() > 5 { "1" } else { "" }): body }),
            ),
        };
        let headers =
            format!("{JSON}authorization: Bearer {}\r\n{headers}: {code}\r\n{more_headers}", self.token);
        let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        exchange(connect(self.sim), &format!("{method} {prefix}{path}"), &headers, &body)
    }

    pub fn call(&self, path: &str, code: &str, body: Value) -> Reply {
        self.try_call(path, code, "", body).unwrap()
    }

    pub fn quote(&self) -> Reply {
        match self.venue {
            Venue::Kis => self.call(
                "quotations/inquire-price?fid_cond_mrkt_div_code=J&fid_input_iscd=005930",
                "FHKST01010100",
                Value::Null,
            ),
            Venue::Kiwoom => self.call("stkinfo", "ka10001", json!({ "stk_cd": SAMSUNG })),
            _ => self.call("market-data", "t1102", json!({ "shcode": SAMSUNG })),
        }
    }

    /// Bids for ten shares, below the market.
    pub fn buy(&self) -> io::Result<Reply> {
        let (path, code, body) = match self.venue {
            Venue::Kis => (
                "trading/order-cash",
                "TTTC0012U",
                json!({
                    "CANO": "12345678", "ACNT_PRDT_CD": "01", "PDNO": SAMSUNG, "ORD_DVSN": "00", "ORD_QTY": "10", "ORD_UNPR": "60000",
                }),
            ),
            Venue::Kiwoom => (
                "ordr",
                "kt10000",
                json!({
                    "dmst_stex_tp": "KRX", "stk_cd": SAMSUNG, "ord_qty": "10", "ord_uv": "60000", "trde_tp": "0",
                }),
            ),
            _ => (
                "order",
                "CSPAT00601",
                json!({
                    "IsuNo": "A005930", "OrdQty": 10, "OrdPrc": 60000, "BnsTpCode": "2", "OrdprcPtnCode": "00", "OrdCndiTpCode": "0",
                }),
            ),
        };
        self.try_call(path, code, "", body)
    }

    pub fn cancel(&self, order: i64) -> Reply {
        match self.venue {
            Venue::Kis => self.call("trading/order-rvsecncl", "TTTC0013U", json!({
                "CANO": "12345678", "ACNT_PRDT_CD": "01", "KRX_FWDG_ORD_ORGNO": "01234", "ORGN_ODNO": order.to_string(),
                "ORD_DVSN": "00", "RVSE_CNCL_DVSN_CD": "02", "ORD_QTY": "0", "ORD_UNPR": "0", "QTY_ALL_ORD_YN": "Y",
            })),
            Venue::Kiwoom => self.call("ordr", "kt10003", json!({
                "dmst_stex_tp": "KRX", "orig_ord_no": order.to_string(), "stk_cd": SAMSUNG, "cncl_qty": "0",
            })),
            _ => self.call("order", "CSPAT00801", json!({ "OrgOrdNo": order, "IsuNo": "A005930", "OrdQty": 10 })),
        }
    }

    /// The numbers of the day's orders, oldest first, page by page.
    pub fn pages(&self) -> Vec<Vec<i64>> {
        let (mut pages, mut cursor) = (Vec::new(), String::new());
        loop {
            let (reply, list, id) = match self.venue {
                Venue::Kis => {
                    let path = format!(
                        "trading/inquire-daily-ccld?CANO=12345678&ACNT_PRDT_CD=01&INQR_STRT_DT=20000101&INQR_END_DT=21000101\
                         &SLL_BUY_DVSN_CD=00&CCLD_DVSN=00&INQR_DVSN=01&INQR_DVSN_1=&INQR_DVSN_3=00&PDNO=&ODNO=&ORD_GNO_BRNO=\
                         &CTX_AREA_FK100=&CTX_AREA_NK100={}",
                        cursor.replace('^', "%5E")
                    );
                    (self.try_call(&path, "TTTC0081R", "tr_cont: N\r\n", Value::Null), "output1", "odno")
                }
                Venue::Kiwoom => {
                    let body =
                        json!({ "qry_tp": "1", "stk_bond_tp": "0", "sell_tp": "0", "dmst_stex_tp": "%" });
                    let headers = format!("cont-yn: Y\r\nnext-key: {cursor}\r\n");
                    (self.try_call("acnt", "kt00007", &headers, body), "acnt_ord_cntr_prps_dtl", "ord_no")
                }
                _ => {
                    let body = json!({ "chegb": "0", "medosu": "0", "sortgb": "2", "cts_ordno": cursor });
                    (self.try_call("accno", "t0425", "tr_cont: Y\r\n", body), "t0425OutBlock1", "ordno")
                }
            };
            let reply = reply.unwrap();
            pages.push(reply.json[list].as_array().unwrap().iter().map(|row| number(&row[id])).collect());
            let in_body =
                reply.json["ctx_area_nk100"].as_str().or(reply.json["t0425OutBlock"]["cts_ordno"].as_str());
            cursor = in_body.or(reply.header("next-key")).unwrap_or_default().trim().to_owned();
            if cursor.is_empty() {
                return pages;
            }
        }
    }

    /// Subscribes to Samsung's trades and to the account's events, and gives the last acknowledgement.
    pub fn stream(&self) -> (Socket, Value) {
        let ls = |kind, code, key| json!({ "header": { "token": self.token, "tr_type": kind }, "body": { "tr_cd": code, "tr_key": key } });
        let (path, messages) = match self.venue {
            Venue::Kis => {
                let key = approval(self.sim);
                (
                    "/tryitout",
                    vec![
                        kis_subscription(&key, "H0STCNT0", SAMSUNG),
                        kis_subscription(&key, "H0STCNI0", HTS_ID),
                    ],
                )
            }
            Venue::Kiwoom => (
                "/api/dostk/websocket",
                vec![
                    json!({ "trnm": "LOGIN", "token": self.token }),
                    json!({ "trnm": "REG", "grp_no": "1", "refresh": "1", "data": [{ "item": [SAMSUNG], "type": ["0B", "00"] }] }),
                ],
            ),
            _ => ("/websocket", vec![ls("3", "S3_", SAMSUNG), ls("1", "SC1", "")]),
        };
        let (mut socket, mut ack) = (Socket::dial(self.sim, path).unwrap(), Value::Null);
        for message in messages {
            socket.send(message);
            ack = socket.json();
        }
        (socket, ack)
    }
}

/// The number that a reply gives an order or a cancel, if it was accepted.
pub fn receipt(reply: &Reply) -> Option<i64> {
    let places = ["/output/ODNO", "/ord_no", "/CSPAT00601OutBlock2/OrdNo", "/CSPAT00801OutBlock2/OrdNo"];
    places.iter().find_map(|place| reply.json.pointer(place)).map(number).filter(|&number| number > 0)
}

/// The price and size of each trade in a frame.
pub fn trades(venue: Venue, frame: &str) -> Vec<(i64, i64)> {
    if venue == Venue::Kis {
        let parts: Vec<&str> = frame.split('|').collect();
        let (count, fields): (usize, Vec<&str>) = (parts[2].parse().unwrap(), parts[3].split('^').collect());
        assert_eq!(fields.len() % count, 0);
        return fields
            .chunks(fields.len() / count)
            .map(|record| (record[2].parse().unwrap(), record[12].parse().unwrap()))
            .collect();
    }
    let frame: Value = serde_json::from_str(frame).unwrap();
    match frame["data"].as_array() {
        Some(data) => data
            .iter()
            .map(|entry| (number(&entry["values"]["10"]).abs(), number(&entry["values"]["15"]).abs()))
            .collect(),
        None => vec![(number(&frame["body"]["price"]), number(&frame["body"]["cvolume"]))],
    }
}
