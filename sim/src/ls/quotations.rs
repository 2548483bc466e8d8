//! Market data over REST.

use serde_json::{Value, json};

use super::{isin, malformed, respond};
use crate::broker::market::{Bar, Quote, bars, company, is_etn, is_fund, is_kosdaq, minutes};
use crate::broker::{from_seoul, seoul, text};
use crate::core::candles::Interval;
use crate::core::exchange::Exchange;
use crate::core::http::Answer;
use crate::core::market::Side;

const DONE: &str = "정상적으로 조회가 완료되었습니다.";

pub fn answer(exchange: &Exchange, code: &str, input: &Value, continued: bool) -> Answer {
    let (symbol, now) = (text(input, "shcode"), exchange.now().millis);
    let quote = Quote::find(exchange, symbol);
    let (suffix, block) = match code {
        "t1102" => ("", quote.as_ref().map(details)),
        "t1101" => ("", quote.map(|quote| book(&quote, &[""]))),
        "t8450" => ("", quote.map(|quote| book(&quote, &["", "unx_"]))),
        "t8407" => {
            let count = input["nrec"]
                .as_u64()
                .filter(|count| (1..=50).contains(count))
                .ok_or_else(|| malformed("nrec"))?;
            let quotes =
                (0..count as usize).filter_map(|n| Quote::find(exchange, symbol.get(n * 6..n * 6 + 6)?));
            ("1", Some(quotes.map(brief).collect()))
        }
        "t8436" => {
            let market = |symbol: &str| if is_kosdaq(symbol) { "2" } else { "1" };
            let symbols = exchange.market.symbols.iter().map(|symbol| &symbol.name);
            let rows = symbols.filter(|symbol| ["0", market(symbol)].contains(&text(input, "gubun"))).map(|symbol| {
                let kind = if is_fund(symbol) { "1" } else if is_etn(symbol) { "2" } else { "0" };
                json!({ "shcode": symbol, "hname": company(symbol).0, "expcode": isin(symbol), "gubun": market(symbol), "etfgubun": kind })
            });
            ("", Some(rows.collect()))
        }
        "t0167" => ("", Some(json!({ "dt": seoul(now, "%Y%m%d"), "time": seoul(now, "%H%M%S%6f") }))),
        "t8410" if input["gubun"] == "2" => {
            return chart(exchange, code, Interval::SeoulDay, input, continued);
        }
        "t8410" => return Err(malformed("gubun")),
        _ => {
            let interval = input["ncnt"].as_i64().and_then(minutes).ok_or_else(|| malformed("ncnt"))?;
            return chart(exchange, code, interval, input, continued);
        }
    };
    respond(
        block.map_or(json!({}), |block| json!({ format!("{code}OutBlock{suffix}"): block })),
        "00000",
        DONE,
        None,
    )
}

/// Pages go back in time, and each has its oldest row first.
fn chart(exchange: &Exchange, code: &str, interval: Interval, input: &Value, continued: bool) -> Answer {
    let (field, daily) = (|name| text(input, name).trim(), interval == Interval::SeoulDay);
    let cursor =
        from_seoul(field("cts_date"), if daily { "000000" } else { field("cts_time") }).filter(|_| continued);
    let mut last = from_seoul(field("edate"), "235959");
    if exchange.rules.today_needs_nines {
        let midnight = Interval::SeoulDay.start_of(Interval::SeoulDay.period_at(exchange.now().millis));
        last = last.map(|last| last.min(midnight - 1));
    }
    let until = cursor.or(last).unwrap_or(i64::MAX);
    let since = from_seoul(field("sdate"), "000000").unwrap_or(0);
    let size = input["qrycnt"].as_u64().unwrap_or(0).clamp(1, 500) as usize;
    let mut bars = bars(exchange, field("shcode"), interval, until).take_while(|bar| bar.time >= since);
    let page: Vec<Bar> = bars.by_ref().take(size).collect();
    let next = bars.next();
    let mut head = json!({
        "shcode": field("shcode"), "rec_count": page.len(), "s_time": "090000", "e_time": "153000",
        "cts_date": next.map(|bar| bar.date()).unwrap_or_default(),
    });
    if !daily {
        head["cts_time"] = next.map(|bar| bar.clock()).unwrap_or_default().into();
    }
    let rows = page.iter().rev().map(|bar| {
        let mut row = json!({
            "date": bar.date(), "open": bar.open, "high": bar.high, "low": bar.low, "close": bar.close,
            "jdiff_vol": bar.volume, "value": bar.value / 1_000_000,
        });
        if !daily {
            row["time"] = bar.clock().into();
        }
        row
    });
    let body = json!({ format!("{code}OutBlock"): head, format!("{code}OutBlock1"): Value::from_iter(rows) });
    respond(body, "00000", DONE, next.map(|bar| bar.time as u64))
}

fn basics(quote: &Quote) -> Value {
    let (day, (lower, upper)) = (quote.day, quote.band());
    json!({
        "shcode": quote.code, "hname": quote.name, "price": quote.price, "sign": quote.direction().to_string(),
        "change": quote.change().abs(), "diff": format!("{:06.2}", quote.percent()), "volume": day.volume,
        "value": day.value / 1_000_000, "open": day.open, "high": day.high, "low": day.low, "recprice": quote.base,
        "jnilclose": quote.base, "uplmtprice": upper, "dnlmtprice": lower,
    })
}

fn details(quote: &Quote) -> Value {
    let mut row = basics(quote);
    row["info3"] = if quote.is_halted() { "거래정지" } else { "" }.into();
    row
}

fn brief(quote: Quote) -> Value {
    let (mut row, ask, bid) = (basics(&quote), quote.ask(), quote.bid());
    for (name, value) in [
        ("cvolume", quote.size),
        ("offerho", ask.0),
        ("offerrem", ask.1),
        ("bidho", bid.0),
        ("bidrem", bid.1),
    ] {
        row[name] = value.into();
    }
    row
}

/// The prices of a book, and its sizes under each of these prefixes.
pub fn ladder(quote: &Quote, prefixes: &[&str]) -> Vec<(String, i64)> {
    let mut fields = Vec::new();
    for (n, ask, bid) in quote.ladder() {
        for (side, (price, size)) in [("offer", ask), ("bid", bid)] {
            fields.push((format!("{side}ho{n}"), price));
            fields.extend(prefixes.iter().map(|prefix| (format!("{prefix}{side}rem{n}"), size)));
        }
    }
    fields
}

fn book(quote: &Quote, prefixes: &[&str]) -> Value {
    let mut book = basics(quote);
    ladder(quote, prefixes).into_iter().for_each(|(name, value)| book[name] = value.into());
    (book["offer"], book["bid"]) = (quote.depth(Side::Sell).into(), quote.depth(Side::Buy).into());
    (book["hotime"], book["yeprice"]) = (seoul(quote.time, "%H%M%S%2f").into(), 0.into());
    book
}
