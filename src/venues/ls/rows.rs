//! The rows of LS's lists of orders and of its charts.

use rust_decimal::Decimal;
use serde_json::Value;

use crate::venues::broker::{Bar, Fields, Row, bare, side_from_code};

const BAR: [&str; 5] = ["close", "open", "high", "low", "jdiff_vol"];
/// The usual close, and that of a day that closes late.
const CLOSES: [&str; 2] = ["153000", "163000"];

fn value(average: Option<Decimal>, filled: Option<Decimal>) -> Option<Decimal> {
    Some(average?.saturating_mul(filled?))
}

fn order_of_today(row: &Value) -> Row {
    let filled = row.figure_or_zero("cheqty");
    let status = row.text("status");
    Row {
        number: row.whole("ordno").unwrap_or(0),
        symbol: bare(row.text("expcode")).into(),
        side: side_from_code(row.text("medosu")),
        size: row.figure("qty"),
        price: row.figure_or_zero("price"),
        filled,
        value: value(row.figure("cheprice"), filled),
        open: if status == "거부" { Some(Decimal::ZERO) } else { row.figure("ordrem") },
        rejected: status.contains("거부"),
        amends: row.whole("orgordno") > Some(0),
        clock: row.text("ordtime").into(),
        exchange: row.text("exchname").into(),
        ..Row::default()
    }
}

fn earlier_order(row: &Value) -> Row {
    let filled = row.figure("AllExecQty").max(row.figure("ExecQty"));
    Row {
        number: row.whole("OrdNo").unwrap_or(0),
        symbol: bare(row.text("IsuNo")).into(),
        side: side_from_code(row.text("BnsTpCode")),
        size: row.figure("OrdQty"),
        price: row.figure_or_zero("OrdPrc"),
        filled,
        value: value(row.figure("ExecPrc"), filled),
        amends: row.whole("OrgOrdNo") > Some(0),
        clock: row.text("OrdTime").into(),
        ..Row::default()
    }
}

pub(super) fn orders(body: &Value) -> Vec<Row> {
    let today = body.rows("t0425OutBlock1").iter().filter(|row| !row.text("medosu").contains("취소"));
    let is_cancel = |row: &Value| row.text("MrcTpCode") == "2" && row.whole("OrgOrdNo") > Some(0);
    let earlier = body.rows("CSPAQ13700OutBlock3").iter().filter(|row| !is_cancel(row));
    today.map(order_of_today).chain(earlier.map(earlier_order)).collect()
}

pub(super) fn days(body: &Value) -> Vec<Option<Bar>> {
    body.rows("t8410OutBlock1").iter().map(|row| Bar::read(row, row.text("date"), None, BAR)).collect()
}

/// A minute is named by its end, and the closing auction by the instant at which it trades.
pub(super) fn minutes(body: &Value) -> Vec<Option<Bar>> {
    let read = |row: &Value| Bar::read(row, row.text("date"), Some(row.text("time")), BAR);
    let named: Vec<_> = body.rows("t8412OutBlock1").iter().map(read).collect();
    // LS lists every minute of continuous trading, so only an auction has no minute next to it.
    let stands_alone = |bar: &Bar| {
        let next_to_it = [bar.start().plus(-60), bar.start().plus(60)];
        !named.iter().flatten().any(|other| next_to_it.contains(&other.start()))
    };
    let is_auction = |bar: &Bar| {
        bar.has_one_price() && CLOSES.contains(&bar.start().clock().as_str()) && stands_alone(bar)
    };
    named.iter().map(|bar| bar.map(|bar| if is_auction(&bar) { bar } else { bar.earlier_by(60) })).collect()
}
