//! Orders and account inquiries.

use serde_json::{Value, json};

use super::{failure, success};
use crate::broker::auth::Caller;
use crate::broker::market::company;
use crate::broker::orders::{self, Holding, Paging, Portfolio, Rejection, Row, Ticket};
use crate::broker::{Record, record, seoul, text};
use crate::core::exchange::Exchange;
use crate::core::http::Answer;
use crate::core::market::Side;
use crate::core::orders::Lifetime;

pub fn order(exchange: &mut Exchange, caller: &Caller, code: &str, body: &Value) -> Answer {
    let outcome = match code {
        "kt10000" => place(exchange, caller, Side::Buy, body),
        "kt10001" => place(exchange, caller, Side::Sell, body),
        "kt10003" => cancel(exchange, caller, body),
        _ => Err(Rejection::Unsupported),
    };
    let reply = outcome.map_err(|rejection| {
        let (live, paper, message) = match rejection {
            Rejection::Closed => ("505217", "RC4058", "장종료"),
            Rejection::Symbol => ("505001", "RC4007", "종목코드를 확인하세요"),
            Rejection::Size => ("505002", "RC4002", "주문수량을 확인하세요"),
            Rejection::Tick => ("505003", "RC4003", "호가단위 오류입니다"),
            Rejection::Band => ("505004", "RC4027", "상/하한가 오류입니다"),
            Rejection::Cash => ("855056", "RC4025", "매수증거금이 부족합니다"),
            Rejection::Shares => ("800033", "RC4026", "매도가능수량이 부족합니다"),
            Rejection::NoSuchOrder => ("505005", "RC4032", "원주문번호가 존재하지 않습니다"),
            Rejection::NothingLeft => ("506550", "RC4033", "취소가능수량이 없습니다"),
            Rejection::Kind | Rejection::NotInAfterMarket | Rejection::Unsupported => {
                ("505006", "RC9000", "제공되지 않는 주문입니다")
            }
        };
        failure(
            20,
            &if caller.paper {
                format!("[2000]({paper}:모의투자 {message})")
            } else {
                format!("[2000]({live}:{message})")
            },
        )
    })?;
    success(reply, None)
}

fn place(exchange: &mut Exchange, caller: &Caller, side: Side, body: &Value) -> Result<Record, Rejection> {
    let (price, size) =
        (text(body, "ord_uv").parse().unwrap_or(0), text(body, "ord_qty").parse().unwrap_or(0));
    let (kind, price, lifetime) = match text(body, "trde_tp") {
        "0" | "00" => ("보통", Some(price), Lifetime::UntilCancelled),
        "3" | "03" => ("시장가", None, Lifetime::UntilCancelled),
        "5" | "05" => ("조건부지정가", Some(price), Lifetime::UntilCancelled),
        "28" => ("스톱지정가", Some(price), Lifetime::UntilCancelled),
        "10" => ("보통(IOC)", Some(price), Lifetime::Immediate),
        "13" => ("시장가(IOC)", None, Lifetime::Immediate),
        "20" => ("보통(FOK)", Some(price), Lifetime::AllOrNothing),
        "23" => ("시장가(FOK)", None, Lifetime::AllOrNothing),
        _ => return Err(Rejection::Kind),
    };
    let number = orders::place(
        exchange,
        caller.account,
        Ticket { symbol: text(body, "stk_cd"), side, size, price, lifetime, kind, session: None },
    )?;
    Ok(record! { "ord_no": format!("{number:07}"), "dmst_stex_tp": "KRX" })
}

fn cancel(exchange: &mut Exchange, caller: &Caller, body: &Value) -> Result<Record, Rejection> {
    let original = text(body, "orig_ord_no").parse().unwrap_or(0);
    let size = Some(text(body, "cncl_qty").parse().map_err(|_| Rejection::Size)?).filter(|&size| size != 0);
    let (number, size) =
        orders::cancel(exchange, caller.account, original, Some(text(body, "stk_cd")), size)?;
    Ok(
        record! { "ord_no": format!("{number:07}"), "base_orig_ord_no": format!("{original:07}"), "cncl_qty": format!("{size:012}") },
    )
}

pub fn inquire(exchange: &Exchange, caller: &Caller, code: &str, body: &Value, cursor: &str) -> Answer {
    let field = |name| text(body, name);
    let list = |name: &str, descending, keep: &dyn Fn(&Row) -> bool, describe: &dyn Fn(&Row) -> Record| {
        let rows: Box<dyn Iterator<Item = Row>> = match field("ord_dt") {
            "" => Box::new(orders::today(exchange, caller.account)),
            date => Box::new(
                orders::ledger(exchange, caller.account).filter(move |row| seoul(row.time, "%Y%m%d") == date),
            ),
        };
        let (rows, next) =
            Paging::new(exchange, cursor, 100, descending).cut(rows.filter(keep), |row| row.number);
        if rows.is_empty() && code == "kt00007" {
            return Err(failure(20, "[2000](501724:관련자료가없습니다)"));
        }
        success(json!({ name: Value::from_iter(rows.iter().map(describe)) }), next)
    };
    let symbol_if = |switch| if field(switch) == "1" { field("stk_cd") } else { "" };
    let wide = |amount: i64| format!("{amount:015}");
    match code {
        "ka10075" => list(
            "oso",
            true,
            &|row| row.open > 0 && row.matches(field("trde_tp"), symbol_if("all_stk_tp")),
            &summary,
        ),
        "ka10076" => {
            let before = field("ord_no").parse().unwrap_or(u64::MAX);
            list(
                "cntr",
                true,
                &|row| {
                    row.filled > 0
                        && row.number < before
                        && row.matches(field("sell_tp"), symbol_if("qry_tp"))
                },
                &summary,
            )
        }
        "kt00007" => {
            let keep = |row: &Row| {
                let state = match field("qry_tp") {
                    "3" => row.open > 0,
                    "4" => row.filled > 0,
                    _ => true,
                };
                state
                    && row.number >= field("fr_ord_no").parse().unwrap_or(0)
                    && row.matches(field("sell_tp"), field("stk_cd"))
            };
            let describe = |row: &Row| match exchange.rules.shrinks_filled_orders && row.filled > 0 {
                true => detail(&Row { size: row.filled, open: 0, ..*row }),
                false => detail(row),
            };
            list("acnt_ord_cntr_prps_dtl", field("qry_tp") == "2", &keep, &describe)
        }
        "kt00018" => {
            let Portfolio { holdings, stock_value, total, .. } = Portfolio::new(exchange, caller.account);
            let (holdings, next) =
                Paging::new(exchange, cursor, 20, false).cut(holdings.into_iter(), |holding| holding.key);
            let mut reply = record! {
                "tot_pur_amt": wide(stock_value), "tot_evlt_amt": wide(stock_value), "tot_evlt_pl": wide(0),
                "tot_prft_rt": "0.00", "prsm_dpst_aset_amt": wide(total),
            };
            let rows = holdings.iter().map(|Holding { quote, held, free, value, .. }| {
                record! {
                    "stk_cd": format!("A{}", quote.code), "stk_nm": quote.name, "rmnd_qty": wide(*held), "trde_able_qty": wide(*free),
                    "pur_pric": wide(quote.price), "evlt_amt": wide(*value), "evltv_prft": wide(0),
                    "cur_prc": format!("{:012}", quote.price), "prft_rt": "0.00",
                }
            });
            reply.insert("acnt_evlt_remn_indv_tot".into(), rows.collect());
            success(reply, next)
        }
        "kt00001" => {
            let Portfolio { cash, free_cash, .. } = Portfolio::new(exchange, caller.account);
            let reply = record! {
                "entr": wide(cash), "d2_entra": wide(cash), "ord_alow_amt": wide(orders::with_margin(free_cash)),
                "100stk_ord_alow_amt": wide(free_cash), "pymn_alow_amt": wide(free_cash),
            };
            success(reply, None)
        }
        _ => success(record! { "acctNo": exchange.desk.accounts.all[caller.account].number }, None),
    }
}

pub fn signed_side(row: &Row) -> String {
    format!("{}{}", if row.side == Side::Buy { "+" } else { "-" }, row.side_word())
}

fn summary(row: &Row) -> Record {
    let time = seoul(row.time, "%H%M%S");
    record! {
        "ord_no": format!("{:07}", row.number), "orig_ord_no": "0000000", "stk_cd": row.symbol, "stk_nm": company(row.symbol).0,
        "ord_stt": if row.filled > 0 { "체결" } else { "접수" }, "io_tp_nm": signed_side(row), "trde_tp": row.kind,
        "ord_qty": row.size, "ord_pric": row.price, "oso_qty": row.open, "cntr_qty": row.filled, "cntr_pric": row.average(),
        "tm": time, "ord_tm": time, "stex_tp": 1, "sor_yn": "N",
    }
}

fn detail(row: &Row) -> Record {
    let wide = |amount: i64| format!("{amount:010}");
    record! {
        "ord_no": format!("{:07}", row.number), "ori_ord": format!("{:07}", row.original.unwrap_or(0)),
        "stk_cd": format!("A{}", row.symbol), "stk_nm": company(row.symbol).0, "trde_tp": row.kind,
        "io_tp_nm": format!("{}{}", if row.original.is_some() { "" } else { "현금" }, row.side_word()),
        "ord_qty": wide(row.size), "ord_uv": wide(row.price), "cntr_qty": wide(row.filled), "cntr_uv": wide(row.average()),
        "ord_remnq": wide(row.open), "ord_tm": seoul(row.time, "%H:%M:%S"), "dmst_stex_tp": "KRX",
        "mdfy_cncl": if row.original.is_some() { "취소" } else { "" },
    }
}
