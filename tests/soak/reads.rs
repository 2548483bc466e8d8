//! The venue that everyone reads as fast as they can. It changes with the clock, so that all agree unasked.

use moorline::Request;
use moorline::sim::Venue;

pub fn crowded_venue() -> Venue {
    Venue::EVERY[(jiff::Timestamp::now().as_second() / 7 % 5) as usize]
}

/// A read that is different for each `n`, so that none are merged.
pub fn read(venue: Venue, n: u32) -> Request {
    let request = match venue {
        Venue::Binance => Request::get("/api/v3/ticker/24hr"),
        Venue::Upbit => Request::get("/v1/ticker").param("markets", "KRW-BTC"),
        Venue::Kis => Request::get("/uapi/domestic-stock/v1/quotations/inquire-price")
            .header("tr_id", "FHKST01010100")
            .params_from([("FID_COND_MRKT_DIV_CODE", "J"), ("FID_INPUT_ISCD", "005930")]),
        Venue::Kiwoom => {
            Request::post("/api/dostk/stkinfo").header("api-id", "ka10001").param("stk_cd", "005930")
        }
        Venue::Ls => Request::post("/stock/market-data").header("tr_cd", "t1102").param("shcode", "005930"),
    };
    request.header("x-n", n)
}
