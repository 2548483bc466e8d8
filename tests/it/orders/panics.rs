//! A panic in a venue's own code is logged, and costs one attempt.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use moorline::venue::{
    self, BadKey, Key, KeySettings, Kind, MarketData, Report, Rest, Search, Trading, Verdict, Wire,
    async_trait,
};
use moorline::{Balance, Response, Settings, Timestamp};

use super::trader::*;

const PROFILE: &str = "environments.live.rest = 'http://127.0.0.1:9000'\nunknown_call = { calls = 1 }\n\
                       limits.calls = { scope = 'ip', max = 100, per = '1s' }";

/// Each of its methods panics the first time that it is called.
#[derive(Default)]
struct Clumsy(Mutex<BTreeSet<&'static str>>);

impl Clumsy {
    fn stumble(&self, method: &'static str) {
        let is_first = self.0.lock().unwrap().insert(method);
        assert!(!is_first, "in {method}");
    }
}

fn report(state: OrderState) -> Report {
    let (symbol, id, filled) = ("X", "1".into(), Decimal::ZERO);
    Report {
        symbol,
        id,
        client_id: None,
        side: Buy,
        size: None,
        price: None,
        state,
        filled,
        fills: Vec::new(),
        refusal: None,
    }
}

#[async_trait(?Send)]
impl Trading for Clumsy {
    fn order_request(&self, _: &NewOrder, _: &str) -> Result<Request, NotSent> {
        self.stumble("order_request");
        Ok(Request::post("/api/v3/order").signed())
    }

    fn read_placed(&self, _: &NewOrder, _: &Response) -> Result<Report, CallError> {
        panic!("in read_placed");
    }

    async fn cancel(&self, _: &Rest, _: &str, _: &str) -> Result<Option<Report>, CallError> {
        self.stumble("cancel");
        Ok(Some(report(Cancelled)))
    }

    async fn look_up(&self, _: &Rest, _: &Search) -> Result<Option<Report>, CallError> {
        self.stumble("look_up");
        Ok(Some(report(Open)))
    }

    async fn open_orders(&self, _: &Rest, _: Option<&str>) -> Result<Vec<Report>, CallError> {
        self.stumble("open_orders");
        self.0.lock().unwrap().insert("listed");
        Ok(vec![report(Open)])
    }

    async fn balances(&self, _: &Rest) -> Result<Vec<Balance>, CallError> {
        self.stumble("balances");
        let has_listed = self.0.lock().unwrap().contains("listed");
        if has_listed { Ok(Vec::new()) } else { Err(CallError::BadReply("no list was read".into())) }
    }
}

#[async_trait(?Send)]
impl MarketData for Clumsy {}

impl venue::Venue for Clumsy {
    fn classify(&self, response: &Response, _: Timestamp) -> Verdict {
        if response.body() == b"{}" {
            self.stumble("classify");
        }
        Verdict::by_status(response)
    }

    fn key(&self, _: &KeySettings) -> Result<Arc<dyn Key>, BadKey> {
        Ok(Arc::new(Clumsy::default()))
    }
}

impl Key for Clumsy {
    fn sign(&self, request: &Request, _: Timestamp) -> Result<Wire, NotSent> {
        self.stumble("sign");
        Ok(Wire::plain(request))
    }
}

#[test]
fn a_panic_in_a_venues_code_is_logged_and_costs_one_attempt() {
    let rig = Rig::new(Sim::builder().quiet());
    rig.sim.script(Venue::Binance, "POST", "/api/v3/order", 10, RestFault::reply(200, &[], "taken"));
    let key =
        "credentials.main = { key = 'own-key', secret = 'own-secret', trading = true, withdrawals = true }";
    let file = rig.write(&format!("[venues.binance]\nurl = '{}'\n{key}", rig.sim.url()));
    let kind = Kind::new("binance", PROFILE, |_, _| Ok(Arc::new(Clumsy::default())));
    let running = Runtime::new(Settings::load_with(file, &[kind]).unwrap()).start().unwrap();
    let mut trader = Trader::new(&Arc::new(running), Venue::Binance, "trader");
    let order = NewOrder::limit(Buy, "X", SIZE, SIZE);

    assert!(trader.refusal(order.clone()).to_string().contains("in order_request"));
    assert!(trader.refusal(order.clone()).to_string().contains("in sign"));
    let id = trader.outcome(order, Open).id;
    assert_eq!(trader.states(&id), [Unknown, Open]);
    // A read is tried again.
    trader.request("binance", Request::get("/api/v3/ping")).wait().unwrap();
    let failed = trader.balances("binance").wait().unwrap_err();
    assert!(failed.to_string().contains("in balances"), "{failed}");
    eventually("the open orders are listed again", || trader.balances("binance").wait().is_ok());
    trader.cancel(&id);
    trader.until(&id, Cancelled);

    let logged = rig.logs.lines("panic").concat();
    for method in
        ["order_request", "sign", "classify", "read_placed", "look_up", "balances", "open_orders", "cancel"]
    {
        assert!(logged.contains(&format!("in {method}")), "{method} is not in {logged}");
    }
}
