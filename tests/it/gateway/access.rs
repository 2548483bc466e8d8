use moorline::Settings;
use moorline::sim::Venue::{Binance, Upbit};
use moorline::sim::{Sim, Venue};

use super::bot::Bot;
use super::{ANY_PORT, arrived, quiet, serve, start};
use crate::support::eventually;

const TICKER: &str = "/v1/ticker?markets=KRW-BTC";

#[test]
fn another_address_than_loopback_needs_a_token_or_an_allow_list() {
    let problems = |access: &str, venue: &str| {
        let toml = format!(
            "state_dir = \"unused\"\n[access]\n{access}\n[venues.upbit]\nurl = \"http://127.0.0.1:9\"\n{venue}"
        );
        Settings::parse(&toml).err().map(|error| error.problems.join("\n")).unwrap_or_default()
    };
    let open = "gateway = \"0.0.0.0:8101\"";
    assert!(problems("", open).contains("venues.upbit.gateway: other hosts could use this address"));
    assert!(problems("", "bots.ports.a = \"[::]:8102\"").contains("bots.ports.a: other hosts"));
    assert_eq!(problems("token = \"0123456789abcdef\"", open), "");
    assert_eq!(problems("allow = [\"192.0.2.0/24\", \"198.51.100.7\"]", open), "");
    assert!(problems("token = \"short\"", open).contains("access.token"));
    assert!(problems("allow = [\"everyone\"]", open).contains("access.allow"));
    assert!(problems("", "gateway = \"8101\"").contains("not an address and port"));
    assert!(problems("", &format!("{ANY_PORT}\nbots.order_wait = \"6s\"")).contains("out of range"));
}

#[test]
fn a_token_travels_in_the_base_url_or_a_header_and_is_not_forwarded() {
    let (rig, token) = (quiet(), "0123456789abcdef");
    let (_running, bot) =
        start(&rig, Upbit, &format!("[access]\ntoken = \"{token}\"\n{}", rig.public(Upbit, ANY_PORT)));
    assert_eq!(bot.get(TICKER).status, 403);
    assert_eq!(bot.get(&format!("/token/fedcba9876543210{TICKER}")).status, 403);
    assert_eq!(bot.post("/moorline/permits", &serde_json::json!({})).status, 403);
    assert_eq!(bot.dial("/websocket/v1").err(), Some(403));
    assert_eq!(bot.get(&format!("/token/{token}/bot/grid{TICKER}")).status, 200);
    assert_eq!(bot.with("x-moorline-token", token).get(TICKER).status, 200);
    assert!(bot.dial(&format!("/token/{token}/websocket/v1")).is_ok());
    assert_eq!(arrived(&rig, Upbit, "/v1/ticker").len(), 2);
    assert!(!rig.logs.text().contains(token));
}

#[test]
fn a_web_page_cannot_use_it_and_origin_is_never_forwarded() {
    let rig = quiet();
    let (_running, bot) =
        start(&rig, Upbit, &format!("[access]\nhosts = [\"moorline\"]\n{}", rig.public(Upbit, ANY_PORT)));
    for page in [
        bot.with("origin", "https://page.example"),
        bot.with("host", "page.example"),
        bot.with("sec-fetch-site", "cross-site"),
    ] {
        assert_eq!((page.get(TICKER).status, page.dial("/websocket/v1").err()), (403, Some(403)));
    }
    assert!(arrived(&rig, Upbit, "/v1/ticker").is_empty());
    // Upbit allows one call in ten seconds that has an `Origin`.
    let container = bot.with("host", "moorline:8101").with("origin", "http://moorline:8101");
    assert_eq!([(); 3].map(|()| container.get(TICKER).status), [200; 3]);
}

#[test]
fn it_forwards_to_its_own_venue_only() {
    let (rig, elsewhere) = (quiet(), Sim::builder().quiet().start().unwrap());
    let (_running, bot) = serve(&rig, Binance, "");
    let other = elsewhere.address().to_string();
    assert_eq!(bot.get(&format!("http://{other}/api/v3/ping")).status, 200);
    assert_eq!(bot.with("host", &other).with("x-forwarded-host", &other).get("/api/v3/ping").status, 200);
    for target in [
        format!("//{other}/api/v3/ping"),
        format!("/@{other}/api/v3/ping"),
        "/api/../sim/score".into(),
        "/api/v3/%70ing".into(),
    ] {
        assert_eq!(bot.get(&target).status, 400, "{target}");
    }
    assert_eq!(bot.send("PATCH", "/api/v3/ping", "").answer().status, 405);
    assert_eq!(bot.send("POST", "/api/v3/order", &"x".repeat(257 << 10)).answer().status, 413);
    assert_eq!(bot.get("/bot/no%20good/api/v3/ping").status, 400);
    assert!(Venue::EVERY.iter().all(|venue| elsewhere.requests(*venue).is_empty()));
}

#[test]
fn run_opens_the_port_and_the_other_commands_work_beside_it() {
    let rig = quiet();
    rig.write(&rig.trading(Upbit, ANY_PORT));
    let run = rig.command("run");
    let serving = || run.stderr().lines().find(|line| line.contains("serving bots")).map(str::to_owned);
    eventually("it serves", || serving().is_some());
    let line = serving().unwrap();
    let port: String =
        line.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
    assert_eq!(Bot::at(format!("127.0.0.1:{port}").parse().unwrap()).get(TICKER).status, 200);

    rig.write(&rig.trading(Upbit, &format!("gateway = \"127.0.0.1:{port}\"")));
    for command in ["balances upbit", "check --connect", "order open upbit"] {
        assert_eq!(rig.command(command).wait(), Some(0), "{command}");
    }
    let mut second = rig.command("run");
    assert_eq!(second.wait(), Some(1));
    assert!(second.stderr().contains("cannot listen on"));
    #[cfg(unix)]
    {
        let mut run = run;
        run.signal("TERM");
        assert_eq!(run.wait(), Some(0));
    }
}

#[test]
fn a_key_of_the_users_own_kind_cannot_write_past_its_permissions() {
    use moorline::venue::{BadKey, Key, KeySettings, Kind, MarketData, Trading, Wire, async_trait};

    struct Own;
    impl Trading for Own {}
    #[async_trait(?Send)]
    impl MarketData for Own {}
    impl moorline::venue::Venue for Own {
        fn key(&self, _: &KeySettings) -> Result<std::sync::Arc<dyn Key>, BadKey> {
            Ok(std::sync::Arc::new(Own))
        }
    }
    impl Key for Own {
        fn sign(
            &self,
            request: &moorline::Request,
            _: moorline::Timestamp,
        ) -> Result<Wire, moorline::NotSent> {
            Ok(Wire::plain(request))
        }
    }

    let rig = quiet();
    let profile = "environments.live.rest = 'http://127.0.0.1:9000'\nunknown_call = { calls = 1 }\n\
                   limits.calls = { scope = 'ip', max = 100, per = '1s' }";
    let key = "credentials.main = { key = 'own-key', secret = 'own-secret' }";
    let file = rig.write(&format!("[venues.own]\nurl = '{}'\n{}\n{key}", rig.sim.url(), super::ANY_PORT));
    let kind = Kind::new("own", profile, |_, _| Ok(std::sync::Arc::new(Own)));
    let running =
        moorline::Runtime::new(moorline::Settings::load_with(file, &[kind]).unwrap()).start().unwrap();
    let bot = super::Bot::at(running.gateway("own", None).unwrap()).with("authorization", "own-key");
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    assert_eq!(bot.send("POST", "/api/v3/order", "").answer().header("x-moorline"), Some("not-sent"));
}
