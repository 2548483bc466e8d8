//! The brokers' remaining calls and feeds.

use moorline_sim::Venue::{Kis, Kiwoom, Ls};
use moorline_sim::{KEY, SECRET, Venue};
use serde_json::{Value, json};

use crate::broker_wire::{Client, LIVE, SAMSUNG, number, receipt};
use crate::wire::{connect, exchange, quiet};

#[test]
fn open_orders_hold_cash_and_holdings_come_in_pages() {
    let sim = quiet();
    let [kis, kiwoom, ls] = Venue::BROKERS.map(|venue| Client::new(&sim, venue, LIVE));
    for client in [&kis, &kiwoom, &ls] {
        receipt(&client.buy().unwrap()).unwrap();
        sim.set_rules(client.venue, |rules| rules.page_size = Some(4));
    }
    let open = "trading/inquire-psbl-rvsecncl?CANO=12345678&ACNT_PRDT_CD=01&INQR_DVSN_1=0&INQR_DVSN_2=0\
                &CTX_AREA_FK100=&CTX_AREA_NK100=";
    let all =
        json!({ "all_stk_tp": "0", "trde_tp": "0", "stex_tp": "0", "qry_tp": "1", "dmst_stex_tp": "KRX" });
    let free_cash = 100_000_000_000 - 600_000;
    for (reply, place, expected) in [
        (kis.call(open, "TTTC0084R", Value::Null), "/output/0/psbl_qty", 10),
        (kiwoom.call("acnt", "ka10075", all.clone()), "/oso/0/oso_qty", 10),
        (kiwoom.call("acnt", "kt00001", all.clone()), "/100stk_ord_alow_amt", free_cash),
        (kiwoom.call("acnt", "kt00018", all), "/acnt_evlt_remn_indv_tot/3/rmnd_qty", 100_000),
        (ls.call("accno", "CSPAQ12200", json!({})), "/CSPAQ12200OutBlock2/MgnRat100pctOrdAbleAmt", free_cash),
    ] {
        assert_eq!(reply.json.pointer(place).map(number), Some(expected), "{reply:?}");
    }
    let cursor = ls.call("accno", "t0424", json!({})).json["t0424OutBlock"].take();
    let rest = ls.try_call("accno", "t0424", "tr_cont: Y\r\n", cursor).unwrap();
    assert_eq!(
        (rest.json["t0424OutBlock1"].as_array().unwrap().len(), rest.header("tr_cont")),
        (2, Some("N"))
    );
}

#[test]
fn kiwoom_and_ls_stream_ten_levels() {
    let sim = quiet();
    for (venue, tenth_bid) in [(Kiwoom, "/data/0/values/60"), (Ls, "/body/bidho10")] {
        let client = Client::new(&sim, venue, LIVE);
        let (mut socket, _) = client.stream();
        socket.send(match venue {
            Kiwoom => json!({ "trnm": "REG", "grp_no": "2", "data": [{ "item": ["000660"], "type": ["0D"] }] }),
            _ => json!({ "header": { "token": client.token, "tr_type": "3" }, "body": { "tr_cd": "H1_", "tr_key": "000660" } }),
        });
        socket.json();
        sim.set_price(venue, "000660", 140_000.into()).unwrap();
        assert_eq!(number(socket.json().pointer(tenth_bid).unwrap()).abs(), 139_100);
        assert!(sim.sockets(venue)[0].topics.iter().any(|topic| topic.ends_with(SAMSUNG)));
    }
}

#[test]
fn kis_quotes_an_overseas_stock_until_its_token_is_revoked() {
    let sim = quiet();
    let token = Client::new(&sim, Kis, LIVE).token;
    let headers = format!(
        "authorization: Bearer {token}\r\nappkey: {KEY}\r\nappsecret: {SECRET}\r\ntr_id: HHDFS00000300\r\n"
    );
    let line = "GET /uapi/overseas-price/v1/quotations/price?AUTH=&EXCD=NAS&SYMB=AAPL";
    let quote = || exchange(connect(&sim), line, &headers, "").unwrap().json;
    assert_eq!(quote()["output"]["last"], "200.0000");
    let body = json!({ "appkey": KEY, "appsecret": SECRET, "token": token }).to_string();
    assert_eq!(exchange(connect(&sim), "POST /oauth2/revokeP", "", &body).unwrap().json["code"], 200);
    assert_eq!(quote()["msg_cd"], "EGW00121");
}
