//! Market data over REST.

use serde_json::{Value, json};

use super::{bad_input, failure, plain, plus, signed, success};
use crate::broker::market::{Bar, Quote, bars, minutes};
use crate::broker::{Record, from_seoul, record, text};
use crate::core::candles::Interval;
use crate::core::exchange::Exchange;
use crate::core::http::Answer;
use crate::core::market::Side;

pub fn answer(exchange: &Exchange, code: &str, body: &Value, cursor: &str) -> Answer {
    let asked = text(body, "stk_cd");
    let (quote, malformed) =
        (Quote::find(exchange, plain(asked)), || bad_input("1517:입력 값 형식이 올바르지 않습니다"));
    let chart = |list: &str, interval, until: i64, size: usize, row: &dyn Fn(Bar) -> Record| {
        let mut bars = bars(exchange, plain(asked), interval, cursor.parse().unwrap_or(until));
        let rows = Value::from_iter(bars.by_ref().take(size).map(row));
        success(json!({ "stk_cd": asked, list: rows }), bars.next().map(|bar| bar.time as u64))
    };
    match code {
        "ka10001" => success(
            quote.map_or(record! { "stk_cd": "", "cur_prc": "" }, |quote| basics(asked, &quote)),
            None,
        ),
        "ka10100" => success(quote.as_ref().map(standing).unwrap_or_default(), None),
        "ka10004" => success(quote.as_ref().map(book).unwrap_or_default(), None),
        "ka10095" if asked.split('|').count() > 100 => {
            Err(failure(5, "허용된 요청 개수를 초과하였습니다[1634]"))
        }
        "ka10095" => {
            let rows = asked
                .split('|')
                .filter_map(|asked| Some(brief(asked, &Quote::find(exchange, plain(asked))?)));
            success(json!({ "atn_stk_infr": Value::from_iter(rows) }), None)
        }
        "ka10080" => {
            let interval = text(body, "tic_scope").parse().ok().and_then(minutes).ok_or_else(malformed)?;
            let base = quote.map_or(0, |quote| quote.base);
            chart("stk_min_pole_chart_qry", interval, i64::MAX, 900, &|bar| {
                record! {
                    "cntr_tm": bar.date() + &bar.clock(), "open_pric": signed(bar.open, base), "high_pric": signed(bar.high, base),
                    "low_pric": signed(bar.low, base), "cur_prc": signed(bar.close, base), "trde_qty": bar.volume,
                }
            })
        }
        _ => {
            let until = from_seoul(text(body, "base_dt"), "000000").ok_or_else(malformed)?;
            chart("stk_dt_pole_chart_qry", Interval::SeoulDay, until, 600, &|bar| {
                // Prices are adjusted only for splits up to the date that was asked for.
                let split =
                    exchange.rules.split.as_ref().filter(|(date, _)| text(body, "base_dt") < date.as_str());
                let price = |adjusted: i64| adjusted.saturating_mul(split.map_or(1, |(_, shares)| *shares));
                record! {
                    "dt": bar.date(), "open_pric": price(bar.open), "high_pric": price(bar.high),
                    "low_pric": price(bar.low), "cur_prc": price(bar.close),
                    "trde_qty": bar.volume, "trde_prica": bar.value / 1_000_000,
                }
            })
        }
    }
}

fn basics(asked: &str, quote: &Quote) -> Record {
    let (price, day, (lower, upper)) = (|price| signed(price, quote.base), quote.day, quote.band());
    record! {
        "stk_cd": asked, "stk_nm": quote.name, "cur_prc": price(quote.price), "pre_sig": quote.direction(),
        "pred_pre": plus(quote.change()), "flu_rt": plus(quote.percent()), "trde_qty": day.volume,
        "open_pric": price(day.open), "high_pric": price(day.high), "low_pric": price(day.low),
        "upl_pric": price(upper), "lst_pric": price(lower), "base_pric": quote.base,
    }
}

fn standing(quote: &Quote) -> Record {
    let state = if quote.is_halted() {
        "증거금100%|거래정지"
    } else {
        "증거금20%|담보대출|신용가능"
    };
    record! { "code": quote.code, "name": quote.name, "auditInfo": "정상", "state": state }
}

fn brief(asked: &str, quote: &Quote) -> Record {
    let (price, mut row) = (|price| signed(price, quote.base), basics(asked, quote));
    row.extend(record! {
        "cntr_qty": plus(if quote.bought { quote.size } else { -quote.size }), "cntr_tm": quote.clock(),
        "sel_bid": price(quote.ask().0), "buy_bid": price(quote.bid().0), "trde_prica": quote.day.value / 1_000_000,
        "pri_sel_req": quote.ask().1, "pri_buy_req": quote.bid().1, "dt": quote.day.date(),
    });
    for (n, ask, bid) in quote.ladder().take(5) {
        row.extend(
            [("sel", ask.0), ("buy", bid.0)]
                .map(|(side, level)| (format!("{side}_{n}th_bid"), price(level).into())),
        );
    }
    row
}

fn book(quote: &Quote) -> Record {
    let mut book = record! {
        "bid_req_base_tm": quote.clock(), "tot_sel_req": quote.depth(Side::Sell), "tot_buy_req": quote.depth(Side::Buy),
    };
    for (n, ask, bid) in quote.ladder() {
        let level = if n == 1 { "fpr".to_owned() } else { format!("{n}th_pre") };
        for (side, (price, size)) in [("sel", ask), ("buy", bid)] {
            book.insert(format!("{side}_{level}_bid"), signed(price, quote.base).into());
            book.insert(format!("{side}_{level}_req"), size.to_string().into());
            book.insert(format!("{side}_{n}th_pre_req_pre"), "0".into());
        }
    }
    book
}
