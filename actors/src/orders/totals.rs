//! Fills at a venue that gives them no ids, and tells only how much of an order has traded so far.
//!
//! Each step of the total becomes a fill whose id is `size@value` of the total, so that the ids in the
//! journal are enough to carry on after a restart.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::Execution;

/// Averages are rounded to this many places.
const PLACES: u32 = 4;

fn read_id(id: &str) -> Option<(Decimal, Decimal)> {
    let (size, value) = id.split_once('@')?;
    size.parse().ok().zip(value.parse().ok())
}

/// Adds to `fills` whatever `total` has beyond them. `named` are the ids given so far, in earlier lives too.
pub(super) fn add_total(fills: &mut Vec<Execution>, named: &BTreeSet<String>, total: &Execution) {
    let mut steps: BTreeSet<_> = named.iter().filter_map(|id| read_id(id)).collect();
    if steps.last().is_none_or(|(size, _)| total.size > *size) {
        steps.insert((total.size, total.size.saturating_mul(total.price).round_dp(PLACES)));
    }
    for (size, value) in steps {
        let (earlier_size, earlier_value) =
            fills.last().and_then(|fill| read_id(&fill.id)).unwrap_or_default();
        if size > earlier_size {
            let price =
                value.saturating_sub(earlier_value).checked_div(size - earlier_size).unwrap_or(total.price);
            fills.push(Execution {
                id: format!("{}@{}", size.normalize(), value.normalize()),
                price: price.round_dp(PLACES).normalize(),
                size: size - earlier_size,
                fee: None,
                time: total.time,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(size: i64, value: i64) -> Execution {
        let price = Decimal::from(value) / Decimal::from(size);
        Execution {
            id: String::new(),
            price,
            size: size.into(),
            fee: None,
            time: jiff::Timestamp::UNIX_EPOCH,
        }
    }

    #[test]
    fn totals_in_any_order_give_each_share_once_and_a_restart_gives_the_same_ids() {
        let mut fills = Vec::new();
        for (size, value) in [(1, 100), (3, 320), (1, 100), (3, 320)] {
            add_total(&mut fills, &BTreeSet::new(), &total(size, value));
        }
        let acknowledged = fills.iter().map(|fill| fill.id.clone()).collect();
        let mut after_restart = Vec::new();
        add_total(&mut after_restart, &acknowledged, &total(7, 800));
        let told: Vec<_> = after_restart
            .iter()
            .map(|fill| format!("{}: {} at {}", fill.id, fill.size, fill.price))
            .collect();
        assert_eq!(told, ["1@100: 1 at 100", "3@320: 2 at 110", "7@800: 4 at 120"]);
        assert_eq!(fills.len(), 2);
    }
}
