//! Public REST.

use serde_json::{Value, json};

use super::payloads::{self, KST, clock, figure, rate};
use super::{error, parse_time, tick_of};
use crate::core::candles::{Candle, DAY, Interval};
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Params, Reply};
use crate::core::json::{Object, array};
use crate::core::market::Symbol;
use crate::core::units::decimal;

fn invalid(name: &str) -> Reply {
    error(400, 400, &format!("Invalid parameter. Check the given value: {name}"))
}

fn number(params: &Params, name: &str) -> Result<Option<u64>, Reply> {
    super::number(params, name).map_err(|_| invalid(name))
}

fn start(symbol: &Symbol) -> Object {
    Object::default().text("market", &symbol.name)
}

pub fn minutes(unit: &str) -> Option<Interval> {
    unit.parse().ok().filter(|unit| [1, 3, 5, 10, 15, 30, 60, 240].contains(unit)).map(Interval::Minutes)
}

pub fn answer(exchange: &Exchange, name: &str, params: &Params) -> Answer {
    let market = &exchange.market;
    let find = |code| {
        market.find(code).map(|index| &market.symbols[index]).ok_or_else(|| error(404, 404, "Code not found"))
    };
    let required = |name| params.get(name).ok_or_else(|| invalid(name));
    let listed =
        || required("markets")?.split(',').map(|code| find(code.trim())).collect::<Result<Vec<_>, _>>();
    let rows: Vec<String> = match name {
        "market/all" => market.listed().map(|symbol| describe(symbol, params).to_string()).collect(),
        "orderbook/instruments" => listed()?.into_iter().map(instrument).collect(),
        _ if exchange.replay.is_some() => Vec::new(),
        "ticker" => listed()?.into_iter().map(ticker).collect(),
        "ticker/all" => {
            let quotes = required("quote_currencies")?;
            let wanted = |symbol: &&Symbol| quotes.split(',').any(|quote| quote == symbol.listing.quote);
            market.listed().filter(wanted).map(ticker).collect()
        }
        "orderbook" => {
            let depth = number(params, "count")?.unwrap_or(30) as usize;
            listed()?
                .into_iter()
                .map(|symbol| payloads::order_book(start(symbol), symbol, depth, false).end())
                .collect()
        }
        "trades/ticks" => trades(find(required("market")?)?, params, market.time)?,
        _ => candles(find(required("market")?)?, name, params, market.time)?,
    };
    Reply::ok(array(rows))
}

fn describe(symbol: &Symbol, params: &Params) -> Value {
    let base = &symbol.listing.base;
    let mut row =
        json!({ "market": symbol.name, "korean_name": format!("모의 {base}"), "english_name": base });
    if params.get("is_details").or(params.get("isDetails")) == Some("true") {
        let cautions = [
            "PRICE_FLUCTUATIONS",
            "TRADING_VOLUME_SOARING",
            "DEPOSIT_AMOUNT_SOARING",
            "GLOBAL_PRICE_DIFFERENCES",
            "CONCENTRATION_OF_SMALL_ACCOUNTS",
        ];
        row["market_event"] =
            json!({ "warning": false, "caution": Value::from_iter(cautions.map(|name| (name, false))) });
    }
    row
}

fn instrument(symbol: &Symbol) -> String {
    let quote = &symbol.listing.quote;
    let tick = decimal(tick_of(symbol, symbol.last().price)).normalize();
    start(symbol)
        .text("quote_currency", quote)
        .text("tick_size", tick)
        .raw("supported_levels", r#"["0"]"#)
        .end()
}

fn ticker(symbol: &Symbol) -> String {
    let (object, korean) = (payloads::ticker(start(symbol), symbol), symbol.last().time + KST);
    object
        .text("trade_date_kst", clock(korean, "%Y%m%d"))
        .text("trade_time_kst", clock(korean, "%H%M%S"))
        .end()
}

/// The trades of one UTC day, newest first.
fn trades(symbol: &Symbol, params: &Params, now: i64) -> Result<Vec<String>, Reply> {
    let days_ago = number(params, "days_ago")?.unwrap_or(0);
    if days_ago > 7 {
        return Err(invalid("days_ago"));
    }
    let midnight = (now / DAY - days_ago as i64) * DAY;
    let until = match params.get("to") {
        Some(to) => {
            let time =
                jiff::civil::Time::strptime("%H%M%S", to.replace(':', "")).map_err(|_| invalid("to"))?;
            time.duration_since(jiff::civil::Time::midnight()).as_millis() as i64
        }
        None => DAY,
    };
    let tape = &symbol.tape;
    let mut end = tape.partition_point(|trade| trade.time < midnight + until);
    if let Some(cursor) = number(params, "cursor")? {
        let named = tape.iter().rposition(|trade| trade.id == cursor);
        end = end.min(
            named.unwrap_or_else(|| tape.iter().rposition(|trade| trade.id < cursor).map_or(0, |at| at + 1)),
        );
    }
    let (count, previous_close) =
        (number(params, "count")?.unwrap_or(1).min(500) as usize, symbol.day().open);
    let rows = tape.range(..end).rev().take_while(|trade| trade.time >= midnight).take(count).map(|trade| {
        let object = start(symbol)
            .text("trade_date_utc", clock(trade.time, "%Y-%m-%d"))
            .text("trade_time_utc", clock(trade.time, "%H:%M:%S"));
        payloads::trade(object, trade, previous_close).end()
    });
    Ok(rows.collect())
}

fn candles(symbol: &Symbol, name: &str, params: &Params, now: i64) -> Result<Vec<String>, Reply> {
    let interval = match name.trim_start_matches("candles/") {
        "seconds" => Interval::Second,
        "days" => Interval::DAY,
        "weeks" => Interval::Week,
        "months" => Interval::Months(1),
        "years" => Interval::Months(12),
        other => other.strip_prefix("minutes/").and_then(minutes).ok_or_else(|| invalid("unit"))?,
    };
    let to = params.get("to").map(|to| parse_time(to).ok_or_else(|| invalid("to"))).transpose()?;
    let newest = interval.period_at(to.map_or(now, |to| now.min(to - 1)));
    let render = |candle: Candle| {
        let (object, change) = (payloads::candle(start(symbol), &candle), candle.close - candle.open);
        let object = match interval {
            Interval::Second => object,
            Interval::DAY => object
                .raw("prev_closing_price", figure(candle.open))
                .raw("change_price", figure(change))
                .raw("change_rate", rate(change, candle.open)),
            Interval::Minutes(unit) => object.raw("unit", unit),
            _ => object.text("first_day_of_period", clock(candle.start, "%Y-%m-%d")),
        };
        object.end()
    };
    let count = number(params, "count")?.unwrap_or(1).min(200) as usize;
    Ok(symbol.series(interval).back_from(newest).take(count).map(render).collect())
}
