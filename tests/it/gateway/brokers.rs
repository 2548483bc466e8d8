use moorline::sim::Venue::{Kis, Kiwoom, Ls};
use moorline::sim::{KEY, LONG_KEY, LONG_SECRET, OrderState, SECRET, Sim, Sockets, Venue};
use moorline::{Channel, Event, FeedState, NewOrder, Side};
use serde_json::{Value, json};

use super::bot::{Answer, Bot, Socket};
use super::clients::{python, see_round_through, url};
use super::{ANY_PORT, arrived, quiet, serve, start};
use crate::support::{Rig, events_until, eventually};

const KIS_ACCOUNT: &str = "credentials.main.account = \"12345678-01\"\ncredentials.main.hts_id = \"sim-hts\"";
const GRANT: &str = "client_credentials";
const KIS_ORDER: &str = "/uapi/domestic-stock/v1/trading/order-cash";

pub(super) fn options(venue: Venue) -> &'static str {
    if venue == Kis { KIS_ACCOUNT } else { "" }
}

/// Calls the path that issues a token, or the one that revokes it.
pub(super) fn oauth(bot: &Bot, venue: Venue, revoke: bool) -> Answer {
    let (path, (key, secret)) =
        (if revoke { "/oauth2/revoke" } else { "/oauth2/token" }, (&bot.key, &bot.secret));
    match venue {
        Kis => {
            bot.post(&format!("{path}P"), &json!({ "grant_type": GRANT, "appkey": key, "appsecret": secret }))
        }
        Kiwoom => bot.post(path, &json!({ "grant_type": GRANT, "appkey": key, "secretkey": secret })),
        _ => bot
            .with("content-type", "application/x-www-form-urlencoded")
            .send("POST", path, &format!("grant_type={GRANT}&scope=oob&appkey={key}&appsecretkey={secret}"))
            .answer(),
    }
}

pub(super) fn token(bot: &Bot, venue: Venue) -> Option<String> {
    let reply = oauth(bot, venue, false).json();
    reply["access_token"].as_str().or(reply["token"].as_str()).map(str::to_owned)
}

pub(super) fn logged_in(bot: &Bot, token: &str) -> Bot {
    bot.with("authorization", &format!("Bearer {token}"))
}

pub(super) fn kis_call(bot: &Bot, code: &str) -> Bot {
    bot.with("appkey", &bot.key).with("appsecret", &bot.secret).with("tr_id", code)
}

pub(super) fn gets_a_quote(bot: &Bot, venue: Venue) -> bool {
    let answer = match venue {
        Kis => kis_call(bot, "FHKST01010100").get(
            "/uapi/domestic-stock/v1/quotations/inquire-price?FID_COND_MRKT_DIV_CODE=J&FID_INPUT_ISCD=005930",
        ),
        Kiwoom => bot.with("api-id", "ka10001").post("/api/dostk/stkinfo", &json!({ "stk_cd": "005930" })),
        _ => (bot.with("tr_cd", "t1102").with("tr_cont", "N"))
            .post("/stock/market-data", &json!({ "t1102InBlock": { "shcode": "005930" } })),
    };
    answer.status == 200 && answer.body.contains("70000")
}

pub(super) fn kis_register(socket: &mut Socket, approval: &str, code: &str, key: &str) -> Value {
    let header = json!({ "approval_key": approval, "tr_type": "1" });
    socket.say(json!({ "header": header, "body": { "input": { "tr_id": code, "tr_key": key } } }));
    std::iter::repeat_with(|| socket.next()).find(|reply| reply["header"]["tr_id"] == code).unwrap()["body"]
        .clone()
}

pub(super) fn approval(bot: &Bot) -> String {
    let reply = bot.post("/oauth2/Approval", &json!({ "appkey": bot.key, "secretkey": bot.secret }));
    reply.json()["approval_key"].as_str().unwrap().to_owned()
}

fn kis_data(socket: &mut Socket) -> String {
    std::iter::repeat_with(|| socket.receive().unwrap()).find(|frame| !frame.starts_with('{')).unwrap()
}

#[test]
fn five_bots_and_a_restart_make_one_token_and_a_revoke_cuts_nobody_off() {
    for venue in Venue::BROKERS {
        let rig = quiet();
        let (running, bot) = serve(&rig, venue, options(venue));
        let tokens = std::thread::scope(|scope| {
            [(); 5].map(|()| scope.spawn(|| token(&bot, venue))).map(|bot| bot.join().unwrap())
        });
        let shared = tokens[0].clone().unwrap();
        assert!(tokens.iter().all(|token| *token == tokens[0]));
        assert_eq!(oauth(&bot, venue, true).status, 200);
        assert!(gets_a_quote(&logged_in(&bot, &shared), venue));

        running.stop();
        let (_running, bot) = serve(&rig, venue, options(venue));
        assert!(gets_a_quote(&logged_in(&bot, &shared), venue));
        assert_eq!(token(&bot, venue), Some(shared));
        assert_eq!(
            (rig.sim.score(venue).token_requests, rig.sim.score(venue).bad_tokens),
            (1, 0),
            "{venue:?}"
        );
    }
}

#[test]
fn a_brokers_gateway_lends_no_key() {
    for venue in Venue::BROKERS {
        let rig = quiet();
        rig.sim.add_key(venue, "other", "other-key", "other-secret");
        let (_running, bot) = serve(&rig, venue, options(venue));
        let (ours, forger) = (token(&bot, venue).unwrap(), bot.with_key(KEY, "guess"));
        assert_eq!(token(&forger, venue), None);
        assert!(!gets_a_quote(&forger, venue) && !gets_a_quote(&logged_in(&forger, "guess"), venue));
        let stranger = bot.with_key("other-key", "other-secret");
        let theirs = token(&stranger, venue).unwrap();
        assert!(theirs != ours && gets_a_quote(&logged_in(&stranger, &theirs), venue));

        let (path, request) = match venue {
            Kis => (
                "/tryitout",
                json!({ "header": { "approval_key": "guess", "tr_type": "1" }, "body": { "input": {} } }),
            ),
            Kiwoom => ("/api/dostk/websocket", json!({ "trnm": "LOGIN", "token": "guess" })),
            _ => (
                "/websocket",
                json!({ "header": { "token": "guess", "tr_type": "1" }, "body": { "tr_cd": "SC1" } }),
            ),
        };
        let mut socket = bot.dial(path).unwrap();
        socket.say(request);
        let refusal = socket.receive().unwrap();
        assert!(["OPSP0011", "805004", "IGW00121"].iter().any(|code| refusal.contains(code)), "{refusal}");
        assert_eq!(rig.sim.score(venue).dials, 0);
    }
}

#[test]
fn a_bots_token_outlives_the_brokers_replacing_it() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Ls, "");
    let bot = logged_in(&bot, &token(&bot, Ls).unwrap());
    rig.sim.kill_tokens(Ls);
    eventually("it is served again", || gets_a_quote(&bot, Ls));
    assert_eq!(rig.sim.score(Ls).tokens_issued, 2);
}

#[test]
fn a_kis_order_that_is_not_sent_is_never_called_egw00201() {
    let rig = quiet();
    let extra = format!("{KIS_ACCOUNT}\ncredentials.main.max_order_value = {{ KRW = \"100000\" }}");
    let (_running, bot) = serve(&rig, Kis, &format!("{extra}\nbots.read_wait = \"3s\""));
    let order = |size: &str| {
        let body = json!({ "CANO": "12345678", "ACNT_PRDT_CD": "01", "PDNO": "005930", "ORD_DVSN": "00", "ORD_QTY": size, "ORD_UNPR": "60000" });
        kis_call(&bot, "TTTC0012U").post(KIS_ORDER, &body)
    };
    assert_eq!(order("1").json()["rt_cd"], "0");
    assert!(order("2").body.contains("max_order_value"));
    let permit = bot.post("/moorline/permits", &json!({ "method": "GET", "path": "/uapi/any" })).json();
    let throttled = json!({ "status": 500, "headers": { "retry-after": "60" }, "body": r#"{"rt_cd":"1","msg_cd":"EGW00201"}"# });
    bot.post(&format!("/moorline/permits/{}", permit["permit"].as_str().unwrap()), &throttled);
    eventually("the pause begins", || !rig.logs.lines("throttle").is_empty());
    let (refused, read) = (order("1"), kis_call(&bot, "FHKST01010100").get("/uapi/any"));
    assert_eq!((refused.status, refused.json()["rt_cd"].as_str()), (200, Some("7")));
    assert!(!refused.body.contains("EGW00201") && read.status == 500 && read.json()["msg_cd"] == "EGW00201");
    assert_eq!(arrived(&rig, Kis, KIS_ORDER).len(), 1);
}

#[test]
fn kis_bots_and_a_strategy_stream_on_the_one_socket_within_its_cap() {
    let rig = quiet();
    rig.sim.set_rules(Kis, |rules| (rules.subscription_cap, rules.records_per_frame) = (3, 4));
    let (running, bot) = serve(&rig, Kis, KIS_ACCOUNT);
    let (client, mut events) = running.client("strategy");
    client.subscribe("kis", Channel::Trades, ["005930"]);
    let (key, mut socket) = (approval(&bot), bot.dial("/tryitout").unwrap());
    for (code, symbol, expected) in [
        ("H0STCNT0", "005930", "OPSP0000"),
        ("H0STCNT0", "005930", "OPSP0002"),
        ("H0STCNI0", "someone-else", "OPSP8992"),
        ("H0UNCNT0", "000660", "OPSP0000"),
        ("H0STCNT0", "035420", "OPSP0000"),
        ("H0STCNT0", "005380", "OPSP0008"),
    ] {
        assert_eq!(kis_register(&mut socket, &key, code, symbol)["msg_cd"], expected, "{code} {symbol}");
    }
    // Moorline does not decode the unified market's channel.
    for (symbol, start) in [("000660", "0|H0UNCNT0|004|000660^"), ("005930", "0|H0STCNT0|004|005930^")] {
        rig.sim.emit_trades(Kis, symbol, 4).unwrap();
        let frame = kis_data(&mut socket);
        assert!(frame.starts_with(start) && frame.split('^').count() == 4 * 47, "{frame}");
    }
    events_until(&mut events, "the strategy has the trades too", |event| matches!(event, Event::Trade(_)));

    let first = rig.sim.sockets(Kis)[0].id;
    rig.sim.reset_sockets(Kis, Sockets::All);
    assert!(socket.closing().contains("the stream broke"));
    let mut socket = bot.dial("/tryitout").unwrap();
    assert_eq!(kis_register(&mut socket, &key, "H0STCNT0", "005930")["msg_cd"], "OPSP0000");
    eventually("it is back", || {
        rig.sim.sockets(Kis).iter().any(|socket| socket.id != first && !socket.topics.is_empty())
    });
    rig.sim.emit_trades(Kis, "005930", 4).unwrap();
    assert!(kis_data(&mut socket).starts_with("0|H0STCNT0|004|005930^"));
    assert_eq!((rig.sim.score(Kis).socket_conflicts, rig.sim.score(Kis).approval_keys), (0, 1));
}

#[test]
fn two_other_runtimes_stream_and_trade_on_one_key_through_it() {
    for venue in Venue::BROKERS {
        let rig = Rig::new(Sim::builder());
        let (_running, bot) = serve(&rig, venue, options(venue));
        let toml = rig.trading(venue, options(venue)).replace(&rig.sim.url(), &url(&bot));
        let mut programs = ["one", "two"].map(|name| {
            let settings = format!("state_dir = {:?}\n{toml}", rig.folder().join(name));
            let running =
                moorline::Runtime::new(moorline::Settings::parse(&settings).unwrap()).start().unwrap();
            let (client, events) = running.client(name);
            client.subscribe(venue.name(), Channel::Trades, ["005930"]);
            (client, events, running)
        });
        for (client, events, _) in &mut programs {
            events_until(
                events,
                "a trade",
                |event| matches!(event, Event::Trade(trade) if trade.source == moorline::Source::Stream),
            );
            client.subscribe(venue.name(), Channel::Orders, ["005930"]);
            events_until(
                events,
                "notices",
                |event| matches!(event, Event::Feed(feed) if feed.channel == Channel::Orders && feed.state == FeedState::Live),
            );
        }
        programs[0].0.place(venue.name(), NewOrder::limit(Side::Buy, "005930", 2.into(), 60_000.into()));
        eventually("it is booked", || !rig.sim.orders(venue).is_empty());
        rig.sim.fill_order(venue, "005930", &rig.sim.orders(venue)[0].id, None).unwrap();
        for (_, events, _) in &mut programs {
            events_until(
                events,
                "the fill",
                |event| matches!(event, Event::Order(order) if order.state == moorline::OrderState::Filled),
            );
        }
        let score = rig.sim.score(venue);
        assert_eq!(
            (score.dials, score.socket_conflicts, score.tokens_issued, score.throttled),
            (1, 0, 1, 0),
            "{venue:?}"
        );
        assert_eq!(
            rig.sim.orders(venue).iter().map(|order| order.state).collect::<Vec<_>>(),
            [OrderState::Filled]
        );
    }
}

#[test]
fn kiwoom_and_ls_bots_register_for_channels_that_moorline_does_not_decode() {
    let rig = quiet();
    let (running, bot) = serve(&rig, Kiwoom, "");
    let mut socket = bot.dial("/api/dostk/websocket").unwrap();
    let data = json!([{ "item": ["005930"], "type": ["0B", "0w"] }]);
    socket.say(json!({ "trnm": "LOGIN", "token": token(&bot, Kiwoom) }));
    socket.say(json!({ "trnm": "REG", "grp_no": "1", "refresh": "1", "data": data }));
    assert_eq!([(); 2].map(|()| socket.next()["return_code"].clone()), [0, 0]);
    assert_eq!(rig.sim.sockets(Kiwoom)[0].topics, ["0B:005930", "0w:005930"]);
    let entry = r#"{"values":{"10":"+1.50"},"type":"0w","item":"005930"}"#;
    let frame = format!(r#"{{"data":[{entry}],"trnm":"REAL"}}"#);
    rig.sim.push_frame(Kiwoom, Sockets::All, moorline::sim::Frame::Text(frame.clone()));
    assert_eq!(socket.receive(), Ok(frame));
    socket.say(json!({ "trnm": "REMOVE", "grp_no": "1", "data": [{ "item": ["005930"], "type": ["0w"] }] }));
    eventually("it is released", || rig.sim.sockets(Kiwoom)[0].topics == ["0B:005930"]);
    running.stop();

    let (_running, bot) = serve(&rig, Ls, "");
    let (mut socket, body) =
        (bot.dial("/websocket").unwrap(), json!({ "tr_cd": "US3", "tr_key": "U005930   " }));
    socket.say(json!({ "header": { "token": token(&bot, Ls), "tr_type": "3" }, "body": body }));
    assert_eq!(socket.next()["header"]["rsp_cd"], "00000");
    rig.sim.emit_trades(Ls, "005930", 1).unwrap();
    assert_eq!(socket.next()["header"], body);
}

#[test]
fn a_bot_that_comes_back_does_not_make_us_fight_for_a_socket_that_was_taken() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Kiwoom, "hours = 'always'\nbots.stream_wait = '2s'");
    let token = token(&bot, Kiwoom);
    let register = |bot: &Bot| {
        let (mut socket, data) =
            (bot.dial("/api/dostk/websocket").unwrap(), json!([{ "item": [""], "type": ["00"] }]));
        socket.say(json!({ "trnm": "LOGIN", "token": token }));
        socket.say(json!({ "trnm": "REG", "grp_no": "1", "refresh": "1", "data": data }));
        socket
    };
    let mut ours = register(&bot);
    assert_eq!([(); 2].map(|()| ours.next()["return_code"].clone()), [0, 0]);
    let _theirs = register(&Bot::at(rig.sim.address()));
    ours.closing();
    for _ in 0..3 {
        std::thread::sleep(crate::support::ms(300));
        register(&bot).closing();
    }
    assert_eq!(rig.sim.score(Kiwoom).dials, 2);
}

#[test]
fn a_strangers_wrong_secret_is_no_problem_of_a_listed_key() {
    let rig = quiet();
    rig.sim.add_key(Ls, "other", "other-key", "other-secret");
    let (running, bot) = serve(&rig, Ls, "");
    assert_eq!(token(&bot.with_key("other-key", "typo"), Ls), None);
    let errors = || running.status().venues.get("ls").map(|venue| venue.calls["error"]);
    eventually("the refusal is counted", || errors() > Some(0));
    eventually("its bot's problem", || !running.status().problems.is_empty());
    let problems = running.status().problems;
    assert!(
        problems.iter().all(|problem| problem.kind == moorline::status::Trouble::CallRefused),
        "{problems:?}"
    );
}

#[test]
fn a_get_with_a_body_keeps_its_query() {
    let rig = quiet();
    let (_running, bot) = serve(&rig, Kis, KIS_ACCOUNT);
    let target =
        "/uapi/domestic-stock/v1/quotations/inquire-price?FID_COND_MRKT_DIV_CODE=J&FID_INPUT_ISCD=005930";
    let answer = kis_call(&bot, "FHKST01010100").send("GET", target, "{}").answer();
    assert!(answer.body.contains("70000"), "{answer:?}");
}

#[test]
fn daishin_is_served_by_permits_alone() {
    let rig = quiet();
    let running =
        rig.start(&format!("[venues.daishin]\n{ANY_PORT}\nlimits.orders = {{ max = 2, per = \"1m\" }}"));
    let bot = Bot::at(running.gateway("daishin", None).unwrap());
    let ask = |path| {
        bot.post("/moorline/permits", &json!({ "method": "POST", "path": path, "wait_ms": 1000 })).status
    };
    assert_eq!([ask("/order"), ask("/order"), ask("/cancel")], [200, 429, 200]);
    assert!(bot.get("/quote").body.contains("permits alone"));
}

#[test]
#[ignore = "needs Python with python-kis"]
fn two_python_kis_programs_stream_todays_frames_on_one_key_and_one_does_a_whole_round() {
    let rig = Rig::new(Sim::builder());
    let toml = rig.trading(Kis, &format!("{ANY_PORT}\n{KIS_ACCOUNT}\nbots.legacy_frames = true"));
    let toml = toml
        .replace(&format!("\"{KEY}\""), &format!("\"{LONG_KEY}\""))
        .replace(&format!("\"{SECRET}\""), &format!("\"{LONG_SECRET}\""));
    let (_running, bot) = start(&rig, Kis, &toml);
    let watcher = python(&rig, "gateway_python_kis.py", &format!("watch {}", url(&bot)));
    let heard = |what| watcher.stdout().lines().filter(|line| *line == what).count();
    eventually("the first program streams", || heard("trade") > 0 && heard("book") > 0);
    see_round_through(&rig, Kis, python(&rig, "gateway_python_kis.py", &format!("round {}", url(&bot))));
    let before = heard("trade");
    eventually("it streams on after the other's revoke", || heard("trade") > before);
    let score = rig.sim.score(Kis);
    assert_eq!(
        (score.token_requests, score.approval_keys, score.dials, score.socket_conflicts),
        (1, 1, 1, 0)
    );
}
