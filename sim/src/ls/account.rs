//! Orders and account inquiries. On paper, orders and `CSPAQ12200` say so.

use serde_json::{Value, json};

use super::{plain, prefixed, respond};
use crate::broker::auth::Caller;
use crate::broker::orders::{self, Holding, Paging, Portfolio, Rejection, Row, Ticket};
use crate::broker::{seoul, text};
use crate::core::exchange::Exchange;
use crate::core::http::Answer;
use crate::core::market::Side;
use crate::core::orders::Lifetime;

fn message(caller: &Caller, text: &str) -> String {
    format!("{}{text}", if caller.paper { "모의투자 " } else { "" })
}

pub fn order(exchange: &mut Exchange, caller: &Caller, code: &str, input: &Value) -> Answer {
    let (given, original) = (text(input, "IsuNo"), input["OrgOrdNo"].as_u64().unwrap_or(0));
    // Live, a code without its letter is taken for a stock's.
    let issue = if !caller.paper && plain(given) == given { format!("A{given}") } else { given.to_owned() };
    let outcome = match code {
        _ if issue != prefixed(plain(given)) => Err(Rejection::Symbol),
        "CSPAT00601" => place(exchange, caller, input),
        "CSPAT00801" => {
            let size = input["OrdQty"].as_i64();
            orders::cancel(exchange, caller.account, original, Some(plain(given)), size)
                .map(|(number, _)| number)
        }
        _ => Err(Rejection::Unsupported),
    };
    let (result, words) = match outcome {
        Ok(_) if code == "CSPAT00801" => {
            (if caller.paper { "00463" } else { "00156" }, "취소주문이 완료되었습니다.")
        }
        Ok(_) if input["BnsTpCode"] == "2" => ("00040", "매수 주문이 완료되었습니다."),
        Ok(_) => ("00039", "매도 주문이 완료되었습니다."),
        Err(Rejection::Closed) => ("01458", "장종료 상태입니다."),
        Err(Rejection::Symbol) => ("01402", "종목번호를 확인하세요."),
        Err(Rejection::Kind | Rejection::NotInAfterMarket) => ("01401", "주문조건을 확인하세요."),
        Err(Rejection::Size) => ("01404", "주문수량을 확인하세요."),
        Err(Rejection::Tick) => ("01403", "호가단위를 확인하세요."),
        Err(Rejection::Band) => ("01427", "상/하한가를 확인하세요."),
        Err(Rejection::Cash) => ("01425", "주문가능금액이 부족합니다."),
        Err(Rejection::Shares) => ("01478", "매도가능수량이 부족합니다."),
        Err(Rejection::NoSuchOrder) => ("01432", "원주문번호가 존재하지 않습니다."),
        Err(Rejection::NothingLeft) => ("01433", "정정/취소할 수량이 없습니다."),
        Err(Rejection::Unsupported) => ("01900", "제공되지 않는 주문입니다."),
    };
    let mut echo = input.clone();
    (echo["RecCnt"], echo["AcntNo"]) =
        (1.into(), exchange.desk.accounts.all[caller.account].number.clone().into());
    if let Some(price) = input["OrdPrc"].as_f64() {
        echo["OrdPrc"] = format!("{price:.2}").into();
    }
    let receipt = json!({
        "RecCnt": 1, "OrdNo": outcome.unwrap_or(0), "PrntOrdNo": original, "ShtnIsuNo": prefixed(plain(given)),
        "OrdTime": seoul(exchange.now().millis, "%H%M%S%3f"),
    });
    let body = json!({ format!("{code}OutBlock1"): echo, format!("{code}OutBlock2"): receipt });
    respond(body, result, &message(caller, words), None)
}

fn place(exchange: &mut Exchange, caller: &Caller, input: &Value) -> Result<u64, Rejection> {
    let side = match text(input, "BnsTpCode") {
        "1" => Side::Sell,
        "2" => Side::Buy,
        _ => return Err(Rejection::Kind),
    };
    let limit = input["OrdPrc"].to_string().trim_end_matches(".0").parse().map_err(|_| Rejection::Tick)?;
    let (kind, price) = match text(input, "OrdprcPtnCode") {
        "00" => ("00", Some(limit)),
        "03" => ("03", None),
        "05" => ("05", Some(limit)),
        _ => return Err(Rejection::Kind),
    };
    let lifetime = match text(input, "OrdCndiTpCode") {
        "0" => Lifetime::UntilCancelled,
        "1" => Lifetime::Immediate,
        "2" => Lifetime::AllOrNothing,
        _ => return Err(Rejection::Kind),
    };
    let (symbol, size) = (plain(text(input, "IsuNo")), input["OrdQty"].as_i64().unwrap_or(0));
    orders::place(
        exchange,
        caller.account,
        Ticket { symbol, side, size, price, lifetime, kind, session: None },
    )
}

pub fn inquire(exchange: &Exchange, caller: &Caller, code: &str, input: &Value, continued: bool) -> Answer {
    let (field, done) = (|name| text(input, name).trim(), "조회가 완료되었습니다.");
    let cursor = |name| if continued { field(name) } else { "" };
    if code == "t0425" {
        let rows = orders::today(exchange, caller.account)
            .filter(|row| row.matches(field("medosu"), field("expcode")));
        let rows = rows.filter(|row| match field("chegb") {
            "1" => row.filled > 0,
            "2" => row.open > 0,
            _ => true,
        });
        let (rows, next) = Paging::new(exchange, cursor("cts_ordno"), 100, field("sortgb") == "1")
            .cut(rows, |row| row.number);
        let sum = |part: fn(&Row) -> i64| rows.iter().map(part).sum::<i64>();
        let head = json!({
            "tqty": sum(|row| row.size), "tcheqty": sum(|row| row.filled), "tordrem": sum(|row| row.open),
            "cts_ordno": next.map(|number| number.to_string()).unwrap_or_default(),
        });
        let body =
            json!({ "t0425OutBlock": head, "t0425OutBlock1": Value::from_iter(rows.iter().map(describe)) });
        return respond(if rows.is_empty() { json!({}) } else { body }, "00000", done, next);
    }
    let Portfolio { holdings, cash, free_cash, stock_value, total } =
        Portfolio::new(exchange, caller.account);
    if code == "CSPAQ12200" {
        let number = &exchange.desk.accounts.all[caller.account].number;
        let body = json!({
            "CSPAQ12200OutBlock1": { "RecCnt": 1, "AcntNo": number },
            "CSPAQ12200OutBlock2": {
                "RecCnt": 1, "Dps": cash, "D1Dps": cash, "D2Dps": cash, "MnyOrdAbleAmt": orders::with_margin(free_cash),
                "MgnRat100pctOrdAbleAmt": free_cash, "MnyoutAbleAmt": free_cash, "DpsastTotamt": total,
            },
        });
        return respond(body, "00136", &message(caller, done), None);
    }
    let from = exchange.market.find(cursor("cts_expcode")).map(|index| index as u64);
    let paging = Paging { from, ..Paging::new(exchange, "", 50, false) };
    let (holdings, next) = paging.cut(holdings.into_iter(), |holding| holding.key);
    let rows = holdings.iter().map(|Holding { quote, held, free, value, .. }| {
        json!({
            "expcode": quote.code, "hname": quote.name, "janqty": held, "mdposqt": free, "pamt": quote.price,
            "price": quote.price, "mamt": value, "appamt": value, "dtsunik": 0, "sunikrt": "0.00",
        })
    });
    let head = json!({
        "sunamt": total, "sunamt1": cash, "mamt": stock_value, "tappamt": stock_value, "tdtsunik": 0, "dtsunik": 0,
        "cts_expcode": next.map_or("", |index| &exchange.market.symbols[index as usize].name),
    });
    respond(json!({ "t0424OutBlock": head, "t0424OutBlock1": Value::from_iter(rows) }), "00000", done, next)
}

/// Any day's orders. It pages by the header alone.
pub fn history(exchange: &Exchange, caller: &Caller, input: &Value, cursor: &str) -> Answer {
    let rows = orders::ledger(exchange, caller.account)
        .filter(|row| seoul(row.time, "%Y%m%d") == text(input, "OrdDt"))
        .filter(|row| row.matches(text(input, "BnsTpCode"), plain(text(input, "IsuNo"))));
    let (rows, next) =
        Paging::new(exchange, cursor, 100, input["BkseqTpCode"] == "0").cut(rows, |row| row.number);
    let rows = rows.iter().map(|row| {
        json!({
            "OrdDt": seoul(row.time, "%Y%m%d"), "OrdNo": row.number, "OrgOrdNo": row.original.unwrap_or(0),
            "IsuNo": prefixed(row.symbol), "BnsTpCode": row.side_code().to_string(),
            "MrcTpCode": if row.original.is_some() { "2" } else { "0" }, "MrcAbleQty": row.open, "OrdQty": row.size,
            "OrdPrc": format!("{}.00", row.price), "ExecQty": row.filled, "AllExecQty": row.filled,
            "ExecPrc": format!("{}.00", row.average()), "OrdprcPtnCode": row.kind, "OrdTime": seoul(row.time, "%H%M%S%3f"),
        })
    });
    let (code, words) = if next.is_some() {
        ("00133", "조회가 계속 됩니다.")
    } else {
        ("00136", "조회가 완료되었습니다.")
    };
    respond(json!({ "CSPAQ13700OutBlock3": Value::from_iter(rows) }), code, words, next)
}

fn describe(row: &Row) -> Value {
    let status = match row.original {
        Some(_) => "취소확인",
        None if row.open > 0 => "접수",
        None if row.filled == row.size => "체결",
        None => "완료",
    };
    json!({
        "ordno": row.number, "orgordno": row.original.unwrap_or(0), "expcode": row.symbol, "medosu": row.side_word(),
        "qty": row.size, "price": row.price, "cheqty": row.filled, "cheprice": row.average(), "ordrem": row.open,
        "cfmqty": if row.original.is_some() { row.size } else { 0 }, "status": status,
        "ordtime": seoul(row.time, "%H%M%S%2f"), "hogagb": row.kind, "exchname": "KRX",
    })
}
