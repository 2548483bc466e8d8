//! What brokers keep in Redis beside their limits.

use moorline::sim::{Sockets, Venue};
use moorline::{Channel, Event, FeedState, Runtime, Settings};

use super::{Redis, free_port, rig};
use crate::support::{events_until, eventually};

#[test]
#[ignore = "needs redis-server"]
fn two_hosts_share_one_encrypted_token_its_replacement_and_the_history_of_disconnects() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "--appendonly yes --appendfsync always --appenddirname kept");
    let venue = rig.trading(Venue::Ls, "hours = 'always'");
    let start = |host: &str| {
        let toml = format!("state_dir = {:?}\n[shared]\n{}\n{venue}", rig.folder().join(host), redis.table());
        Runtime::new(Settings::parse(&toml).unwrap()).start().unwrap()
    };
    let hosts = ["a", "b"].map(start);
    // At LS a second token would kill the first.
    for tokens in 1..=2 {
        let calls = hosts.each_ref().map(|host| host.client("test").0.open_orders("ls", None));
        calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
        assert_eq!(rig.sim.score(Venue::Ls).token_requests, tokens);
        if tokens == 1 {
            rig.sim.kill_tokens(Venue::Ls);
        }
    }
    let files = std::fs::read_dir(rig.folder().join("kept")).unwrap();
    let written: Vec<u8> = files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let written = String::from_utf8_lossy(&written);
    assert!(written.contains("sealed") && !written.contains("sim-token-"));

    for (host, earlier) in hosts.into_iter().zip(0..) {
        let (client, mut events) = host.client("test");
        client.subscribe("ls", Channel::Trades, ["005930"]);
        events_until(
            &mut events,
            "live",
            |event| matches!(event, Event::Feed(feed) if feed.state == FeedState::Live),
        );
        rig.sim.reset_sockets(Venue::Ls, Sockets::All);
        let lost = || host.status().venues["ls"].disconnects.by_cause.get("network").copied();
        eventually("every host's disconnects", || lost() == Some(earlier + 1));
        host.stop();
    }
}

#[cfg(feature = "gateway")]
#[test]
#[ignore = "needs redis-server"]
fn a_gateway_bots_wrong_secrets_leave_nothing_in_redis() {
    let rig = rig();
    let redis = Redis::start(&rig, free_port(), "");
    rig.sim.add_key(Venue::Ls, "other", "other-key", "right");
    let venue = rig.public(Venue::Ls, "gateway = '127.0.0.1:0'\nlimits.token = { max = 1000, per = '1s' }");
    let running = rig.start(&format!("[shared]\n{}\n{venue}", redis.table()));
    let bot = crate::gateway::bot::Bot::at(running.gateway("ls", None).unwrap());
    let statuses = ["typo", "typo", "another-typo", "right", "right"].map(|secret| {
        bot.send("POST", "/oauth2/token", &format!("appkey=other-key&appsecretkey={secret}")).answer().status
    });
    assert_eq!(statuses, [403, 403, 403, 200, 200]);
    let mut keys =
        rig.spawn("redis-cli".as_ref(), &format!("-p {} keys moorline:1:record:*token*", redis.port));
    assert_eq!(keys.wait(), Some(0));
    assert_eq!(keys.stdout().matches("token").count(), 1, "{}", keys.stdout());
}
