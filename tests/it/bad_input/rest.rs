use std::io::Write;

use moorline::sim::Venue;
use moorline::{CallError, Decimal, Event, NewOrder, NotSent, Order, OrderState, Request, Side};

use super::meddler::{linger, without_end};
use super::{FORTY_DIGITS, HTML, Scene, at_every_venue, has_passed_under_a_cap, inflate_numbers, nested};
use crate::support::{events_until, ms, secs, symbol};

at_every_venue!(
    a_reply_that_is_not_the_venues_is_an_error_and_never_an_empty_list,
    an_order_whose_reply_cannot_be_read_is_unknown_and_is_then_found,
);

const OK: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n";
/// The head of a gzip stream, and a block of 26 bytes that unpacks to 8,000 zeros and is never the last.
const GZIP_HEAD: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03";
const GZIP_BLOCK: &[u8] = b"\xec\xc1\x01\x01\0\0\0\x80\x90\xfe\xaf\xee\x08\x0a\0\0\0\0\0\0\0\x18\0\0\xff\xff";

fn resting(venue: Venue) -> NewOrder {
    let (size, price) = match venue {
        Venue::Binance => (Decimal::new(1, 3), 50_000),
        Venue::Upbit => (Decimal::new(1, 3), 70_000_000),
        _ => (Decimal::TEN, 60_000),
    };
    NewOrder::limit(Side::Buy, symbol(venue), size, price.into()).deadline(secs(30))
}

impl Scene {
    fn next_order(&mut self) -> Order {
        match events_until(&mut self.events, "an order", |event| matches!(event, Event::Order(_))).pop() {
            Some(Event::Order(order)) => (*order).clone(),
            _ => unreachable!(),
        }
    }

    /// The error of a write, which is tried only once.
    fn failure(&self) -> String {
        let request = Request::post("/api/v3/order/test");
        self.client.request("binance", request).wait().map(|reply| reply.status()).unwrap_err().to_string()
    }
}

fn a_reply_that_is_not_the_venues_is_an_error_and_never_an_empty_list(venue: Venue) {
    let mut scene = Scene::new(venue, "");
    scene.client.place(venue.name(), resting(venue));
    assert_eq!(scene.next_order().state, OrderState::Open);
    type Rewrite = fn(&str) -> String;
    let rewrites: [(&str, Rewrite); 4] = [
        ("HTML", |_| HTML.into()),
        ("another server's JSON", |_| r#"{"message":"Under maintenance"}"#.into()),
        ("deep nesting", |_| format!(r#"{{"output":{}}}"#, nested())),
        ("40 digits", inflate_numbers),
    ];
    for (name, rewrite) in rewrites {
        scene.meddler.rewrite(rewrite);
        let (orders, balances) =
            (scene.client.open_orders(venue.name(), None), scene.client.balances(venue.name()));
        let (orders, balances) = (orders.wait(), balances.wait());
        let (Err(orders), Err(balances)) = (&orders, &balances) else {
            panic!("{name} was read as {orders:?} and {balances:?}")
        };
        assert!(orders.to_string().len() + balances.to_string().len() < 1000, "{orders}, {balances}");
    }
    scene.assert_unharmed(venue);
}

fn an_order_whose_reply_cannot_be_read_is_unknown_and_is_then_found(venue: Venue) {
    let answers = [
        format!("{OK}\r\n{HTML}"),
        format!("{OK}\r\n{}", nested()),
        format!("{OK}content-length: 900\r\n\r\n{{\"cut\":"),
        "HTTP/1.1 400 Bad Request\r\ncontent-length: 900\r\n\r\n{\"code\":".into(),
        "HTTP/1.1 100 Continue\r\n\r\n".into(),
        "SSH-2.0-OpenSSH\r\n\r\n".into(),
    ];
    for answer in answers {
        // The stream could tell of the order before its reply, and so could a look at an earlier open one.
        let mut scene = Scene::new(venue, "");
        scene.rig.sim.refuse_handshakes(venue, true);
        let shown = format!("{answer:.60}");
        scene.meddler.answer("POST", move |client, _, _| client.write_all(answer.as_bytes()));
        scene.client.place(venue.name(), resting(venue));
        assert_eq!(scene.next_order().state, OrderState::Unknown, "{shown}");
        scene.meddler.stop();
        assert_eq!(scene.next_order().state, OrderState::Open, "{shown}");
        assert_eq!(scene.rig.sim.orders(venue).len(), 1);
        scene.assert_unharmed(venue);
    }
}

#[test]
fn a_reply_without_end_is_cut_off_at_its_size() {
    if has_passed_under_a_cap() {
        return;
    }
    let scene = Scene::new(Venue::Binance, "timeout = '60s'");
    let endless = [
        (format!("{OK}\r\n").into_bytes(), vec![b' '; 1 << 16], "larger than 64 MiB"),
        (format!("{OK}content-length: 99999999999999\r\n\r\n").into(), vec![b' '], "larger than 64 MiB"),
        (
            [OK.as_bytes(), b"content-encoding: gzip\r\n\r\n", GZIP_HEAD].concat(),
            GZIP_BLOCK.repeat(4096),
            "larger than 64 MiB",
        ),
        (format!("{OK}x-long: ").into(), vec![b'x'; 1 << 16], "too large"),
        (OK.into(), b"x-many: 1\r\n".repeat(100), "too large"),
    ];
    for (start, again, cause) in endless {
        scene.meddler.answer("/order/test", move |client, _, _| without_end(client, &start, &again));
        let error = scene.failure();
        assert!(error.contains(cause), "{error}");
    }
    scene.assert_unharmed(Venue::Binance);
}

#[test]
fn a_reply_that_trickles_or_unpacks_to_nothing_is_cut_off_at_the_timeout_while_other_calls_go_on() {
    if has_passed_under_a_cap() {
        return;
    }
    let scene = Scene::new(Venue::Binance, "timeout = '2s'");
    let packed = [OK.as_bytes(), b"content-encoding: gzip\r\n\r\n", GZIP_HEAD].concat();
    let empty_blocks = b"\0\0\0\xff\xff".repeat(4096);
    for (start, again, pause) in
        [(format!("{OK}\r\n").into(), vec![b' '], ms(50)), (packed, empty_blocks, ms(1))]
    {
        scene.meddler.answer("/order/test", move |client, _, _| {
            client.write_all(&start)?;
            loop {
                client.write_all(&again)?;
                std::thread::sleep(pause);
            }
        });
        std::thread::scope(|scope| {
            let failure =
                scope.spawn(|| scene.client.request("binance", Request::post("/api/v3/order/test")).wait());
            scene.client.balances("binance").wait().unwrap();
            let error = failure.join().unwrap().unwrap_err().to_string();
            assert!(error.contains("no answer within 2s"), "{error}");
        });
    }
    scene.assert_unharmed(Venue::Binance);
}

#[test]
fn a_packed_reply_is_unpacked_and_a_damaged_one_is_an_error() {
    const HELLO: &[u8] =
        b"\x1f\x8b\x08\0\0\0\0\0\x02\x03\xcb\x48\xcd\xc9\xc9\x07\0\x86\xa6\x10\x36\x05\0\0\0";
    let scene = Scene::new(Venue::Binance, "");
    let serve = |body: &'static [u8]| {
        scene.meddler.answer("accept-encoding: gzip", move |client, _, _| {
            client.write_all(&[OK.as_bytes(), b"content-encoding: gzip\r\n\r\n", body].concat())
        });
    };
    serve(HELLO);
    assert_eq!(
        scene.client.request("binance", Request::get("/api/v3/ping")).wait().unwrap().body(),
        b"hello"
    );
    for damaged in [&HELLO[..HELLO.len() - 6], HTML.as_bytes()] {
        serve(damaged);
        assert!(scene.failure().contains("broke off"));
    }
}

#[test]
fn the_answer_that_follows_an_interim_reply_is_not_taken_for_the_next_calls() {
    let scene = Scene::new(Venue::Binance, "");
    scene.meddler.answer("/order/test", |client, _, _| {
        client.write_all(b"HTTP/1.1 103 Early Hints\r\n\r\n")?;
        std::thread::sleep(ms(300));
        client.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nstale")?;
        linger(client)
    });
    assert!(scene.failure().contains("outcome unknown"));
    assert_eq!(scene.client.request("binance", Request::get("/api/v3/ping")).wait().unwrap().body(), b"{}");
}

#[test]
fn a_ban_is_obeyed_though_its_body_never_comes() {
    let scene = Scene::new(Venue::Binance, "");
    scene.meddler.answer("/order/test", |client, _, _| {
        client.write_all(b"HTTP/1.1 418 Banned\r\nretry-after: 900\r\ncontent-length: 90\r\n\r\n{")?;
        linger(client)
    });
    assert!(scene.failure().contains("throttled"));
    let refusal = scene.client.balances("binance").wait().unwrap_err();
    assert!(matches!(refusal, CallError::NotSent(NotSent::Deadline { retry_in }) if retry_in > secs(800)));
}

#[test]
fn an_absurd_retry_after_counts_as_none() {
    let scene = Scene::new(Venue::Upbit, "");
    for wait in ["999999999", "18446744073709551615", FORTY_DIGITS, "-5", "soon"] {
        scene.meddler.answer("/orders/test", move |client, _, _| {
            write!(client, "HTTP/1.1 429 Slow down\r\nconnection: close\r\nretry-after: {wait}\r\n\r\n")
        });
        let error = scene.client.request("upbit", Request::post("/v1/orders/test")).wait().unwrap_err();
        assert!(
            matches!(error, CallError::Throttled { retry_in, .. } if retry_in <= secs(2)),
            "{wait}: {error}"
        );
    }
    scene.assert_unharmed(Venue::Upbit);
}

#[test]
fn an_absurd_quota_header_does_not_stop_calls() {
    let scene = Scene::new(Venue::Binance, "");
    for used in ["18446744073709551615", FORTY_DIGITS, "-1", "NaN"] {
        scene.meddler.answer("/ping", move |client, _, _| {
            write!(
                client,
                "{OK}x-mbx-used-weight-1m: {used}\r\nx-mbx-used-weight-{FORTY_DIGITS}d: 1\r\n\r\n{{}}"
            )
        });
        scene.client.request("binance", Request::get("/api/v3/ping")).wait().unwrap();
    }
    scene.assert_unharmed(Venue::Binance);
}
