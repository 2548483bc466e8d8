//! Market data over REST.

use serde_json::{Value, json};

use super::{Input, failure, not_on_paper, success, unknown_service};
use crate::broker::auth::Caller;
use crate::broker::market::{Bar, Quote, bars, direction, is_kosdaq, tick};
use crate::broker::{Record, from_seoul, record, seoul};
use crate::core::candles::{DAY, Interval};
use crate::core::exchange::Exchange;
use crate::core::http::{Answer, Reply, Request};
use crate::core::market::Side;
use crate::core::rules::{MarketHours, is_weekday};

pub fn answer(exchange: &Exchange, caller: &Caller, request: &Request) -> Answer {
    let (input, path, now) = (Input::new(request), request.path.as_str(), exchange.market.time);
    let name = path.strip_prefix("/uapi/domestic-stock/v1/quotations/").unwrap_or(path);
    let code = input.get("FID_INPUT_ISCD");
    let stock = |more: &str| {
        input.require(format!("FID_COND_MRKT_DIV_CODE FID_INPUT_ISCD {more}").trim_end())?;
        if !["J", "NX", "UN"].contains(&input.get("FID_COND_MRKT_DIV_CODE")) {
            return Err(invalid("FID_COND_MRKT_DIV_CODE"));
        }
        Ok(Quote::find(exchange, code))
    };
    let moment = |date: &str, time: &str| from_seoul(date, time).ok_or_else(|| invalid("FID_INPUT"));
    let minutes = |until, count| minute_bars(exchange, code, until, count);
    let body = match (name, request.code()) {
        (_, "FHKST11300006" | "FHKST03010230" | "CTCA0903R") if caller.paper => return Err(not_on_paper()),
        ("inquire-price", "FHKST01010100") => json!({ "output": price(stock("")?) }),
        ("inquire-asking-price-exp-ccn", "FHKST01010200") => {
            let quote = stock("")?;
            json!({ "output1": quote.as_ref().map(book).unwrap_or_default(), "output2": price(quote) })
        }
        ("intstock-multprice", "FHKST11300006") => {
            input.require("FID_COND_MRKT_DIV_CODE_1 FID_INPUT_ISCD_1")?;
            let quotes =
                (1..=30).filter_map(|n| Quote::find(exchange, input.get(&format!("FID_INPUT_ISCD_{n}"))));
            json!({ "output": Value::from_iter(quotes.map(brief)) })
        }
        ("inquire-time-itemchartprice", "FHKST03010200") => {
            let (quote, today) =
                (stock("FID_INPUT_HOUR_1 FID_PW_DATA_INCU_YN FID_ETC_CLS_CODE")?, seoul(now, "%Y%m%d"));
            let rows = minutes(moment(&today, input.get("FID_INPUT_HOUR_1"))?, 30)
                .filter(|(bar, _)| bar.date() == today);
            json!({ "output1": price(quote), "output2": Value::from_iter(rows.map(minute)) })
        }
        ("inquire-time-dailychartprice", "FHKST03010230") => {
            let quote = stock("FID_INPUT_HOUR_1 FID_INPUT_DATE_1 FID_PW_DATA_INCU_YN FID_FAKE_TICK_INCU_YN")?;
            let (date, earlier_days) =
                (input.get("FID_INPUT_DATE_1"), input.get("FID_PW_DATA_INCU_YN") == "Y");
            let rows = minutes(moment(date, input.get("FID_INPUT_HOUR_1"))?, 120);
            let rows = rows.filter(|(bar, _)| earlier_days || bar.date() == date);
            json!({ "output1": price(quote), "output2": Value::from_iter(rows.map(minute)) })
        }
        ("inquire-daily-itemchartprice", "FHKST03010100") => {
            let quote = stock("FID_INPUT_DATE_1 FID_INPUT_DATE_2 FID_PERIOD_DIV_CODE FID_ORG_ADJ_PRC")?;
            if input.get("FID_PERIOD_DIV_CODE") != "D" {
                return Err(invalid("FID_PERIOD_DIV_CODE"));
            }
            let rows =
                bars(exchange, code, Interval::SeoulDay, moment(input.get("FID_INPUT_DATE_2"), "000000")?);
            let days: Vec<Bar> = rows.take(101).collect();
            let rows =
                days.windows(2).filter(|pair| pair[0].date().as_str() >= input.get("FID_INPUT_DATE_1"));
            json!({ "output1": price(quote), "output2": Value::from_iter(rows.map(|pair| day(pair[0], pair[1]))) })
        }
        ("search-info", "CTPF1604R") => {
            input.require("PDNO PRDT_TYPE_CD")?;
            let quote =
                Quote::find(exchange, input.get("PDNO")).filter(|_| input.get("PRDT_TYPE_CD") == "300");
            let Quote { code, name, .. } =
                quote.ok_or_else(|| failure(200, "7", "APBN0024", "조회된 데이터가 없습니다."))?;
            json!({ "output": record! {
                "pdno": format!("00000A{code}"), "shtn_pdno": code, "std_pdno": format!("KR7{code}003"), "prdt_type_cd": 300,
                "prdt_abrv_name": name, "prdt_name120": name, "prdt_eng_abrv_name": code, "prdt_eng_name120": code,
            }})
        }
        ("chk-holiday", "CTCA0903R") => {
            input.require("BASS_DT CTX_AREA_FK CTX_AREA_NK")?;
            let first = moment(input.get("BASS_DT"), "000000")?;
            let days = (0..24).map(|index| first + index * DAY).map(|time| {
                let open = if exchange.hours == MarketHours::Open || is_weekday(time) { "Y" } else { "N" };
                record! { "bass_dt": seoul(time, "%Y%m%d"), "bzdy_yn": open, "tr_day_yn": open, "opnd_yn": open, "sttl_day_yn": open }
            });
            json!({ "output": Value::from_iter(days) })
        }
        ("/uapi/overseas-price/v1/quotations/price", "HHDFS00000300") => {
            input.require("AUTH EXCD SYMB")?;
            json!({ "output": overseas(input.get("EXCD"), input.get("SYMB")) })
        }
        _ => return Err(unknown_service()),
    };
    Ok(success("MCA00000", "정상처리 되었습니다.", body).header("tr_cont", ""))
}

fn invalid(name: &str) -> Reply {
    failure(200, "2", "OPSQ2002", &format!("ERROR INVALID {name}"))
}

/// An unknown symbol succeeds, with a price of zero.
fn price(quote: Option<Quote>) -> Record {
    let Some(quote) = quote else { return record! { "stck_prpr": 0, "acml_vol": 0 } };
    let (day, (lower, upper)) = (quote.day, quote.band());
    record! {
        "stck_shrn_iscd": quote.code, "stck_prpr": quote.price, "prdy_vrss": quote.change(),
        "prdy_vrss_sign": quote.direction(), "prdy_ctrt": quote.percent(), "stck_oprc": day.open, "stck_hgpr": day.high,
        "stck_lwpr": day.low, "stck_sdpr": quote.base, "stck_prdy_clpr": quote.base, "stck_mxpr": upper, "stck_llam": lower,
        "acml_vol": day.volume, "acml_tr_pbmn": day.value, "aspr_unit": tick(quote.price),
        "iscd_stat_cls_code": if quote.is_halted() { 58 } else { 55 },
        "temp_stop_yn": "N", "vi_cls_code": "N", "short_over_yn": "N", "mrkt_warn_cls_code": "00",
        "rprs_mrkt_kor_name": if is_kosdaq(quote.code) { "KOSDAQ" } else { "KOSPI" }, "bstp_kor_isnm": "제조",
        "hts_avls": quote.price, "prdy_vrss_vol_rate": "100.00", "eps": "0.00", "bps": "0.00", "per": "0.00", "pbr": "0.00",
        "w52_hgpr": day.high, "w52_lwpr": day.low, "w52_hgpr_date": day.date(), "w52_lwpr_date": day.date(),
    }
}

fn book(quote: &Quote) -> Record {
    let mut book = record! {
        "aspr_acpt_hour": quote.clock(), "new_mkop_cls_code": 20,
        "total_askp_rsqn": quote.depth(Side::Sell), "total_bidp_rsqn": quote.depth(Side::Buy),
    };
    for (n, ask, bid) in quote.ladder() {
        for (side, (price, size)) in [("askp", ask), ("bidp", bid)] {
            let fields = [("", price), ("_rsqn", size), ("_rsqn_icdc", 0)];
            book.extend(fields.map(|(name, value)| (format!("{side}{name}{n}"), value.to_string().into())));
        }
    }
    book
}

fn brief(quote: Quote) -> Record {
    record! {
        "inter_shrn_iscd": quote.code, "inter_kor_isnm": quote.name, "inter2_prpr": quote.price,
        "inter2_prdy_vrss": quote.change(), "prdy_vrss_sign": quote.direction(), "prdy_ctrt": quote.percent(),
        "inter2_oprc": quote.day.open, "inter2_hgpr": quote.day.high, "inter2_lwpr": quote.day.low,
        "inter2_askp": quote.ask().0, "inter2_bidp": quote.bid().0, "seln_rsqn": quote.ask().1, "shnu_rsqn": quote.bid().1,
        "acml_vol": quote.day.volume, "acml_tr_pbmn": quote.day.value, "inter2_prdy_clpr": quote.base,
    }
}

/// The newest `count` minutes up to `until`, each with its day's turnover so far.
fn minute_bars(
    exchange: &Exchange,
    code: &str,
    until: i64,
    count: usize,
) -> impl Iterator<Item = (Bar, i64)> {
    let day_of = |bar: &Bar| Interval::SeoulDay.period_at(bar.time);
    let mut earlier = bars(exchange, code, Interval::Minutes(1), until);
    let mut rows: Vec<(Bar, i64)> = earlier.by_ref().take(count).map(|bar| (bar, 0)).collect();
    let mut day = rows.last().map(|row| day_of(&row.0));
    let mut turnover: i64 = earlier.take_while(|bar| Some(day_of(bar)) == day).map(|bar| bar.value).sum();
    for (bar, so_far) in rows.iter_mut().rev() {
        turnover = bar.value + if day.replace(day_of(bar)) == day { turnover } else { 0 };
        *so_far = turnover;
    }
    rows.into_iter()
}

fn minute((bar, turnover): (Bar, i64)) -> Record {
    record! {
        "stck_bsop_date": bar.date(), "stck_cntg_hour": bar.clock(), "stck_oprc": bar.open, "stck_hgpr": bar.high,
        "stck_lwpr": bar.low, "stck_prpr": bar.close, "cntg_vol": bar.volume, "acml_tr_pbmn": turnover,
    }
}

fn day(bar: Bar, before: Bar) -> Record {
    let change = bar.close - before.close;
    record! {
        "stck_bsop_date": bar.date(), "stck_oprc": bar.open, "stck_hgpr": bar.high, "stck_lwpr": bar.low,
        "stck_clpr": bar.close, "acml_vol": bar.volume, "acml_tr_pbmn": bar.value, "prdy_vrss": change,
        "prdy_vrss_sign": direction(change), "flng_cls_code": "00", "prtt_rate": "0.00",
    }
}

/// Two fixed quotes. Any other symbol has empty fields.
fn overseas(market: &str, symbol: &str) -> Record {
    let last = match (market, symbol) {
        ("NAS", "AAPL") => "200.0000",
        ("NAS", "MSFT") => "400.0000",
        _ => return record! { "rsym": "", "last": "" },
    };
    record! {
        "rsym": format!("D{market}{symbol}"), "zdiv": 4, "last": last, "base": last, "sign": 3, "diff": "0.0000",
        "rate": "0.00", "tvol": 0, "tamt": 0, "pvol": 0, "ordy": "매도불가",
    }
}
