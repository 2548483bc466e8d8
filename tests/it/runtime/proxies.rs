//! `proxy` on a venue and on the alerts.

use std::io::Read;
use std::net::TcpListener;
use std::process::Command;

use moorline::sim::{Sim, Venue};
use moorline::{CallError, Channel, Event, FeedState, NotSent, Request, Settings};

use crate::support::proxy::{Behaviour, PASSWORD, Proxy};
use crate::support::{Process, Rig, events_until, eventually};

const SCHEMES: [&str; 2] = ["http", "socks5"];

fn is_live(event: &Event) -> bool {
    matches!(event, Event::Feed(change) if change.state == FeedState::Live)
}

#[test]
fn calls_and_both_sockets_go_through_the_proxy_over_tls_and_it_resolves_the_name() {
    for scheme in SCHEMES {
        let certified = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let rig = Rig::new(Sim::builder().tls(certified.cert.pem(), certified.signing_key.serialize_pem()));
        std::fs::write(rig.folder().join("ca.pem"), certified.cert.pem()).unwrap();
        let proxy = Proxy::start(scheme);
        let target = format!("localhost:{}", rig.sim.address().port());
        let table = rig.trading(Venue::Binance, "ca_file = 'ca.pem'");
        let table = table.replace(&rig.sim.url(), &format!("https://{target}"));
        // Without a resolver, nothing that goes direct can arrive.
        let runtime = rig.runtime(&format!("{table}proxy = '{}'", proxy.url()));
        let running = runtime.resolver(|_, _| Err(std::io::Error::other("no such host"))).start().unwrap();
        let (client, mut events) = running.client("alpha");
        client.balances("binance").wait().unwrap();
        for channel in [Channel::Trades, Channel::Orders] {
            client.subscribe("binance", channel, ["BTCUSDT"]);
            events_until(&mut events, "it is live", is_live);
        }
        let tunnels = proxy.tunnels();
        assert!(tunnels.len() >= 3 && tunnels.iter().all(|tunnel| *tunnel == target), "{tunnels:?}");
    }
}

#[test]
fn a_proxy_that_fails_in_any_way_leaves_a_write_not_sent_and_nothing_goes_direct() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for scheme in SCHEMES {
        let proxy = Proxy::start(scheme);
        let cases = [
            (proxy.url(), Behaviour::Refuses),
            (proxy.url(), Behaviour::Hangs),
            (proxy.url().replace(PASSWORD, &format!("{PASSWORD}x")), Behaviour::Serves),
            (proxy.url().replace(&proxy.address.to_string(), &closed.to_string()), Behaviour::Serves),
        ];
        for (url, behaviour) in cases {
            *proxy.behaviour.lock().unwrap() = behaviour;
            let rig = Rig::new(Sim::builder());
            let running = rig.start(&rig.trading(Venue::Upbit, &format!("proxy = '{url}'\ntimeout = '2s'")));
            let (client, _events) = running.client("alpha");
            client.subscribe("upbit", Channel::Orders, ["KRW-BTC"]);
            let error =
                client.request("upbit", Request::delete("/v1/order").param("uuid", 1)).wait().unwrap_err();
            assert!(matches!(error, CallError::NotSent(NotSent::Unreachable(_))), "{error:?}");
            assert!(error.to_string().contains(&format!("the proxy {scheme}://127.0.0.1:")), "{error}");
            if (scheme, behaviour) == ("http", Behaviour::Refuses) {
                assert!(error.to_string().contains("502 Bad Gateway"), "{error}");
            }
            eventually("a dial fails", || rig.logs.lines("dial_failed").concat().contains("the proxy"));
            let shown = format!("{error:?} {} {:?}", rig.logs.text(), running.status());
            assert!(!shown.contains("s3cret"), "{shown}");
            assert_eq!((rig.sim.requests(Venue::Upbit).len(), rig.sim.score(Venue::Upbit).dials), (0, 0));
        }
    }
}

#[test]
fn alerts_go_through_their_own_proxy() {
    let rig = Rig::new(Sim::builder());
    let proxy = Proxy::start("socks5");
    let hook = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = hook.local_addr().unwrap();
    let alerts = format!("[alerts]\nwebhook = 'http://{address}/hook'\nproxy = '{}'", proxy.url());
    let running = rig.start(&(rig.public(Venue::Upbit, "") + &alerts));
    let (client, _events) = running.client("alpha");
    client.subscribe("upbit", Channel::Trades, ["KRW-NOSUCH"]);
    eventually("a tunnel opens", || !proxy.tunnels().is_empty());
    let mut start = [0; 10];
    hook.accept().unwrap().0.read_exact(&mut start).unwrap();
    assert_eq!((&start, proxy.tunnels()), (b"POST /hook", vec![address.to_string()]));
}

/// Runs `moorline balances` with these variables. Returns its exit code and its standard error.
fn balances(rig: &Rig, setting: &str, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    rig.write(&rig.trading(Venue::Upbit, setting));
    let mut command = Command::new(env!("CARGO_BIN_EXE_moorline"));
    for name in ["HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.args(["balances", "upbit"]).current_dir(rig.folder()).envs(variables.iter().copied());
    let mut process = Process::start(command.env_remove("RUST_LOG"));
    let code = process.wait();
    assert!(!process.stderr().contains("s3cret"));
    (code, process.stderr())
}

#[test]
fn the_variables_count_only_with_env_and_a_warning_says_when_they_are_ignored() {
    let rig = Rig::new(Sim::builder());
    let proxy = Proxy::start("http");
    let url = proxy.url();
    let set = ("HTTPS_PROXY", url.as_str());
    let exempt = ("NO_PROXY", "example.com, 127.0.0.1");
    for (setting, variables, proxied, warning) in [
        ("", vec![set], false, "HTTPS_PROXY is set and ignored; set venues.upbit.proxy"),
        ("proxy = 'off'", vec![set], false, ""),
        ("proxy = ' ENV '", vec![set], true, ""),
        ("proxy = 'env'", vec![("HTTPS_PROXY", ""), ("all_proxy", &url["http://".len()..])], true, ""),
        ("proxy = 'env'", vec![set, exempt], false, ""),
        ("proxy = 'env'", vec![], false, "neither HTTPS_PROXY nor ALL_PROXY is set"),
        ("proxy = '${HTTPS_PROXY}'", vec![set, exempt], true, ""),
    ] {
        let before = proxy.tunnels().len();
        let (code, said) = balances(&rig, setting, &variables);
        assert_eq!((code, proxy.tunnels().len() > before), (Some(0), proxied), "{setting} {variables:?}");
        assert!(said.contains(warning) && said.contains("PROXY") != warning.is_empty(), "{setting}: {said}");
    }
    let (code, said) = balances(&rig, "proxy = 'env'", &[("HTTPS_PROXY", "ftp://me:s3cret@127.0.0.1:1")]);
    assert!(code == Some(1) && said.contains("venues.upbit.proxy: HTTPS_PROXY cannot be used"), "{said}");
}

#[test]
fn a_bad_or_blank_address_is_a_problem_that_does_not_quote_it() {
    for address in ["", "me:s3cret@127.0.0.1:3128", "http://me:s3cret", "https://me:s3cret@127.0.0.1:3128"] {
        let error = Settings::parse(&format!("venues.upbit.proxy = '{address}'")).unwrap_err().to_string();
        assert!(error.contains("venues.upbit.proxy: ") && !error.contains("s3cret"), "{error}");
    }
}
