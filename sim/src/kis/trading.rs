//! Orders and account inquiries.

use serde_json::{Value, json};

use super::{Input, failure, gateway_error, not_on_paper, success, unknown_service};
use crate::broker::auth::Caller;
use crate::broker::market::{Quote, company};
use crate::broker::orders::{self, Holding, Paging, Portfolio, Rejection, Row, Ticket};
use crate::broker::sessions::{self, Session};
use crate::broker::{Record, record, seoul};
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Reply, Request};
use crate::core::market::Side;
use crate::core::orders::Lifetime;

pub const BRANCH: &str = "01234";
const CURSORS: &str = "CTX_AREA_FK100 CTX_AREA_NK100";

pub fn answer(exchange: &mut Exchange, caller: &Caller, name: &str, request: &Request) -> Answer {
    let (input, account) = (Input::new(request), caller.account);
    let (service, code) = request.code().split_at_checked(1).ok_or_else(unknown_service)?;
    if caller.misplaced || (service == "V") != caller.paper {
        return Err(gateway_error(match caller.paper {
            true => ("EGW02004", "실전투자 도메인은 모의투자 앱키로 호출하실 수 없습니다."),
            false => ("EGW02007", "해당 앱키는 모의투자용 앱키가 아닙니다."),
        }));
    }
    input.require("CANO ACNT_PRDT_CD")?;
    if exchange.desk.accounts.all[account].number.split_at(8)
        != (input.get("CANO"), input.get("ACNT_PRDT_CD"))
    {
        return Err(failure(200, "2", "OPSQ2000", "ERROR : INPUT INVALID_CHECK_ACNO"));
    }
    if caller.paper && !["", "KRX"].contains(&input.get("EXCG_ID_DVSN_CD")) {
        return Err(failure(200, "2", "OPSQ2002", "ERROR INVALID EXCG_ID_DVSN_CD"));
    }
    // Without the header, a cursor is ignored and the first page comes again.
    let cursor = if request.header("tr_cont") == Some("N") { input.get("CTX_AREA_NK100") } else { "" };
    let cursor = cursor.trim().trim_end_matches("!^");
    let rows = |live, paper| if caller.paper { paper } else { live };
    match (name, code) {
        ("order-cash", "TTC0012U" | "TTC0802U") => place(exchange, caller, Side::Buy, &input),
        ("order-cash", "TTC0011U" | "TTC0801U") => place(exchange, caller, Side::Sell, &input),
        ("order-rvsecncl", "TTC0013U" | "TTC0803U") => cancel(exchange, caller, &input),
        ("inquire-daily-ccld", "TTC0081R" | "TTC8001R" | "TSC9215R" | "TSC9115R") => {
            input.require(
                "INQR_STRT_DT INQR_END_DT SLL_BUY_DVSN_CD CCLD_DVSN INQR_DVSN INQR_DVSN_1 INQR_DVSN_3",
            )?;
            input.require(&format!("PDNO ODNO ORD_GNO_BRNO {CURSORS}"))?;
            let dates = input.get("INQR_STRT_DT")..=input.get("INQR_END_DT");
            let found = orders::ledger(exchange, account)
                .filter(|row| row.matches(input.get("SLL_BUY_DVSN_CD"), input.get("PDNO")))
                .filter(|row| dates.contains(&seoul(row.time, "%Y%m%d").as_str()))
                .filter(|row| input.get("ODNO").parse().ok().is_none_or(|number: u64| number == row.number))
                .filter(|row| match input.get("CCLD_DVSN") {
                    "01" => row.filled > 0,
                    "02" => row.open > 0,
                    _ => true,
                });
            let paging = Paging::new(exchange, cursor, rows(100, 15), input.get("INQR_DVSN") != "01");
            let (found, next) = paging.cut(found, |row| row.number);
            let sum = |part: fn(&Row) -> i64| found.iter().map(part).sum::<i64>();
            let totals = record! { "tot_ord_qty": sum(|row| row.size), "tot_ccld_qty": sum(|row| row.filled), "tot_ccld_amt": sum(|row| row.value) };
            Ok(page(
                &input,
                &paging,
                next,
                "output1",
                found.iter().map(order).collect(),
                json!({ "output2": totals }),
            ))
        }
        ("inquire-psbl-rvsecncl", _) if caller.paper => Err(not_on_paper()),
        ("inquire-psbl-rvsecncl", "TTC0084R" | "TTC8036R") => {
            input.require(&format!("INQR_DVSN_1 INQR_DVSN_2 {CURSORS}"))?;
            let open = orders::ledger(exchange, account)
                .filter(|row| row.open > 0 && row.matches(input.get("INQR_DVSN_2"), ""));
            let paging = Paging::new(exchange, cursor, 50, true);
            let (open, next) = paging.cut(open, |row| row.number);
            Ok(page(&input, &paging, next, "output", open.iter().map(open_order).collect(), json!({})))
        }
        ("inquire-balance", "TTC8434R") => {
            input
                .require("AFHR_FLPR_YN OFL_YN INQR_DVSN UNPR_DVSN FUND_STTL_ICLD_YN FNCG_AMT_AUTO_RDPT_YN")?;
            input.require(&format!("PRCS_DVSN {CURSORS}"))?;
            let Portfolio { holdings, cash, stock_value, total, .. } = Portfolio::new(exchange, account);
            let paging = Paging::new(exchange, cursor, rows(50, 20), false);
            let (holdings, next) = paging.cut(holdings.into_iter(), |holding| holding.key);
            let totals = record! {
                "dnca_tot_amt": cash, "nxdy_excc_amt": cash, "prvs_rcdl_excc_amt": cash, "scts_evlu_amt": stock_value,
                "tot_evlu_amt": total, "nass_amt": total,
            };
            Ok(page(
                &input,
                &paging,
                next,
                "output1",
                holdings.iter().map(holding).collect(),
                json!({ "output2": [totals] }),
            ))
        }
        ("inquire-psbl-order", "TTC8908R") => {
            input.require("PDNO ORD_UNPR ORD_DVSN CMA_EVLU_AMT_ICLD_YN OVRS_ICLD_YN")?;
            let cash = Portfolio::new(exchange, account).free_cash;
            let stated = input.get("ORD_UNPR").parse().ok().filter(|&price: &i64| price > 0);
            let price =
                stated.or(Quote::find(exchange, input.get("PDNO")).map(|quote| quote.band().1)).unwrap_or(0);
            let shares = cash.checked_div(price).unwrap_or(0);
            let output = record! {
                "ord_psbl_cash": cash, "nrcvb_buy_amt": cash, "max_buy_amt": cash, "nrcvb_buy_qty": shares, "max_buy_qty": shares,
                "psbl_qty_calc_unpr": price, "ord_psbl_frcr_amt_wcrc": 0,
            };
            Ok(success("KIOK0510", "조회가 완료되었습니다", json!({ "output": output })))
        }
        _ => Err(unknown_service()),
    }
}

fn page(
    input: &Input,
    paging: &Paging,
    next: Option<u64>,
    name: &str,
    rows: Vec<Record>,
    mut body: Value,
) -> Reply {
    let (code, message) = match next {
        Some(_) => ("KIOK0500", "조회가 계속됩니다..다음버튼을 Click 하십시오."),
        None if rows.is_empty() => ("KIOK0560", "조회할 내용이 없습니다"),
        None => ("KIOK0510", "조회가 완료되었습니다"),
    };
    body[name] = rows.into();
    body["ctx_area_fk100"] =
        format!("{:<100}", format!("{}!^{}!^", input.get("CANO"), input.get("ACNT_PRDT_CD"))).into();
    body["ctx_area_nk100"] =
        format!("{:<100}", next.map(|key| format!("{key}!^")).unwrap_or_default()).into();
    let more = [["D", "E"], ["F", "M"]][usize::from(next.is_some())][usize::from(paging.from.is_some())];
    success(code, message, body).header("tr_cont", more)
}

fn session_of(kind: &str) -> Session {
    if kind.starts_with('4') { Session::AfterMarket } else { Session::Regular }
}

fn place(exchange: &mut Exchange, caller: &Caller, side: Side, input: &Input) -> Answer {
    input.require("PDNO ORD_DVSN ORD_QTY ORD_UNPR")?;
    let (price, size) =
        (input.get("ORD_UNPR").parse().unwrap_or(0), input.get("ORD_QTY").parse().unwrap_or(0));
    let (kind, price, lifetime) = match input.get("ORD_DVSN") {
        "00" => ("00", Some(price), Lifetime::UntilCancelled),
        "01" => ("01", None, Lifetime::UntilCancelled),
        "02" => ("02", Some(price), Lifetime::UntilCancelled),
        "22" => ("22", Some(price), Lifetime::UntilCancelled),
        "27" => ("27", Some(price), Lifetime::UntilCancelled),
        "41" => ("41", Some(price), Lifetime::UntilCancelled),
        "42" => ("42", Some(price), Lifetime::Immediate),
        "43" => ("43", Some(price), Lifetime::AllOrNothing),
        "11" => ("11", Some(price), Lifetime::Immediate),
        "12" => ("12", Some(price), Lifetime::AllOrNothing),
        "13" => ("13", None, Lifetime::Immediate),
        "14" => ("14", None, Lifetime::AllOrNothing),
        _ => return outcome(exchange, caller, Err(Rejection::Kind)),
    };
    let placed = orders::place(
        exchange,
        caller.account,
        Ticket {
            symbol: input.get("PDNO"),
            side,
            size,
            price,
            lifetime,
            kind,
            session: Some(session_of(kind)),
        },
    );
    outcome(exchange, caller, placed)
}

fn cancel(exchange: &mut Exchange, caller: &Caller, input: &Input) -> Answer {
    input
        .require("KRX_FWDG_ORD_ORGNO ORGN_ODNO ORD_DVSN RVSE_CNCL_DVSN_CD ORD_QTY ORD_UNPR QTY_ALL_ORD_YN")?;
    let size = (input.get("QTY_ALL_ORD_YN") != "Y").then(|| input.get("ORD_QTY").parse().unwrap_or(0));
    let session = sessions::at(&exchange.rules, exchange.now().millis).filter(|_| exchange.rules.sessions);
    let cancelled = match (input.get("RVSE_CNCL_DVSN_CD"), input.get("KRX_FWDG_ORD_ORGNO")) {
        _ if session.is_some_and(|open| open != session_of(input.get("ORD_DVSN"))) => Err(Rejection::Kind),
        ("02", BRANCH | "") => {
            orders::cancel(exchange, caller.account, input.get("ORGN_ODNO").parse().unwrap_or(0), None, size)
        }
        ("02", _) => Err(Rejection::NoSuchOrder),
        _ => Err(Rejection::Unsupported),
    };
    outcome(exchange, caller, cancelled.map(|(number, _)| number))
}

fn outcome(exchange: &Exchange, caller: &Caller, result: Result<u64, Rejection>) -> Answer {
    let number = result.map_err(|rejection| {
        let (code, message) = match rejection {
            Rejection::Closed if caller.paper => ("40580000", "모의투자 장종료 입니다."),
            Rejection::Closed => ("APBK0918", "장운영시간이 아닙니다.(주문불가)"),
            Rejection::Symbol => ("APBK0656", "해당종목정보가 없습니다."),
            Rejection::Kind | Rejection::Unsupported => ("APBK0963", "주문구분을 확인하세요."),
            Rejection::NotInAfterMarket => ("APBK3013", "애프터마켓에서 가능한 주문이 아닙니다."),
            Rejection::Tick | Rejection::Band => ("APBK0506", "주문단가를 확인하세요."),
            Rejection::Cash => ("APBK0952", "주문가능금액을 초과 했습니다"),
            Rejection::Size | Rejection::Shares => ("APBK0400", "주문 가능한 수량을 초과했습니다."),
            Rejection::NoSuchOrder => ("APBK0344", "원주문정보가 존재하지않습니다."),
            Rejection::NothingLeft => ("APBK0927", "정정취소 가능수량이 없습니다."),
        };
        failure(200, if caller.paper { "1" } else { "7" }, code, message)
    })?;
    let output = record! {
        "KRX_FWDG_ORD_ORGNO": BRANCH, "ODNO": format!("{number:010}"), "SOR_ODNO": "",
        "ORD_TMD": seoul(exchange.now().millis, "%H%M%S"),
    };
    let (code, message) = if caller.paper {
        ("40600000", "모의투자 주문이 완료 되었습니다.")
    } else {
        ("APBK0013", "주문 전송 완료 되었습니다.")
    };
    Ok(success(code, message, json!({ "output": output })))
}

fn common(row: &Row) -> Record {
    record! {
        "ord_gno_brno": BRANCH, "odno": format!("{:010}", row.number), "pdno": row.symbol,
        "orgn_odno": row.original.map(|number| format!("{number:010}")).unwrap_or_default(),
        "prdt_name": company(row.symbol).0, "sll_buy_dvsn_cd": format!("0{}", row.side_code()), "ord_dvsn_cd": row.kind,
        "ord_qty": row.size, "ord_unpr": row.price, "ord_tmd": seoul(row.time, "%H%M%S"), "tot_ccld_qty": row.filled,
        "tot_ccld_amt": row.value, "excg_id_dvsn_cd": "KRX",
    }
}

fn open_order(row: &Row) -> Record {
    common(row).into_iter().chain(record! { "psbl_qty": row.open }).collect()
}

fn order(row: &Row) -> Record {
    let more = record! {
        "ord_dt": seoul(row.time, "%Y%m%d"), "avg_prvs": row.average(), "rmn_qty": row.open, "rjct_qty": 0,
        "cncl_yn": if row.original.is_some() { "Y" } else { "N" }, "cncl_cfrm_qty": row.cancelled,
        "sll_buy_dvsn_cd_name": row.side_word(), "excg_dvsn_cd": "02", "ccld_cndt_name": "없음",
        "ordr_empno": "OpnAPI", "inqr_ip_addr": "127.000.000.001",
    };
    common(row).into_iter().chain(more).collect()
}

fn holding(Holding { quote, held, free, value, .. }: &Holding) -> Record {
    record! {
        "pdno": quote.code, "prdt_name": quote.name, "hldg_qty": held, "ord_psbl_qty": free, "prpr": quote.price,
        "pchs_avg_pric": format!("{}.0000", quote.price), "pchs_amt": value, "evlu_amt": value, "evlu_pfls_amt": 0,
    }
}
