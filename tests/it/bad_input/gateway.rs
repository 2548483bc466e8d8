use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use moorline::sim::Venue;
use tungstenite::{Message, WebSocket};

use super::meddler::without_end;
use super::{FORTY_DIGITS, HTML, Scene, at_every_venue, has_passed_under_a_cap, nested};
use crate::gateway::bot::Bot;
use crate::support::PATIENCE;

at_every_venue!(
    a_bots_nonsense_is_refused_and_places_no_order,
    nonsense_on_a_bots_socket_is_answered_or_ends_it
);

fn serve(venue: Venue, extra: &str) -> (Scene, Bot) {
    let scene = Scene::new(venue, &format!("gateway = '127.0.0.1:0'\n{extra}"));
    let bot = Bot::at(scene.running.gateway(venue.name(), None).unwrap());
    (scene, bot)
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn nonsense() -> [String; 4] {
    let number = format!(r#"{{"id":{FORTY_DIGITS},"volume":{FORTY_DIGITS},"wait_ms":{FORTY_DIGITS}}}"#);
    [HTML.into(), nested(), format!(r#"{{"params":{}}}"#, nested()), number]
}

fn a_bots_nonsense_is_refused_and_places_no_order(venue: Venue) {
    let (scene, bot) = serve(venue, "");
    let paths = match venue {
        Venue::Binance => &["/api/v3/order"][..],
        Venue::Upbit => &["/v1/orders"],
        Venue::Kis => &["/uapi/domestic-stock/v1/trading/order-cash", "/oauth2/tokenP", "/oauth2/Approval"],
        Venue::Kiwoom => &["/api/dostk/ordr", "/oauth2/token"],
        Venue::Ls => &["/stock/order", "/oauth2/token"],
    };
    for path in paths.iter().chain(&["/moorline/permits", "/moorline/permits/1"]) {
        for body in nonsense() {
            let answer = bot.with("content-type", "application/json").send("POST", path, &body).answer();
            let is_refusal = answer.status >= 400 || answer.header("x-moorline") == Some("not-sent");
            assert!(is_refusal && answer.body.len() < 1000, "{path} with {body:.40}: {answer:?}");
        }
    }
    assert!(scene.rig.sim.orders(venue).is_empty());
    scene.assert_unharmed(venue);
}

#[test]
fn a_size_of_forty_digits_does_not_get_past_a_cap() {
    let (scene, bot) = serve(Venue::Binance, "credentials.main.max_order_value = { USDT = '100' }");
    for size in [FORTY_DIGITS, &FORTY_DIGITS[..28], "1e30"] {
        let order = format!("symbol=BTCUSDT&side=BUY&type=LIMIT&timeInForce=GTC&price=50000&quantity={size}");
        let answer = bot.binance("POST", "/api/v3/order", &order).answer();
        assert_eq!(answer.header("x-moorline"), Some("not-sent"), "{answer:?}");
    }
    scene.assert_unharmed(Venue::Binance);
}

fn dial(venue: Venue, address: SocketAddr) -> WebSocket<TcpStream> {
    let path = match venue {
        Venue::Binance => "/ws",
        Venue::Upbit => "/websocket/v1",
        Venue::Kis => "/tryitout",
        Venue::Kiwoom => "/api/dostk/websocket",
        Venue::Ls => "/websocket",
    };
    tungstenite::client(format!("ws://{address}{path}"), connect(address)).unwrap().0
}

fn nonsense_on_a_bots_socket_is_answered_or_ends_it(venue: Venue) {
    let (scene, bot) = serve(venue, "");
    for text in nonsense() {
        let mut socket = dial(venue, bot.address);
        socket.send(Message::text(&text)).unwrap();
        let answer = socket.read().unwrap();
        let is_heartbeat = answer.is_ping() || answer.to_string().contains("PING");
        assert!(!is_heartbeat && answer.len() < 1000, "{text:.40}: {:.200}", answer.to_string());
    }
    assert_eq!(scene.rig.sim.score(venue).dials, 0);
    scene.assert_unharmed(venue);
}

#[test]
fn a_request_or_a_message_without_end_is_cut_off() {
    if has_passed_under_a_cap() {
        return;
    }
    let (scene, bot) = serve(Venue::Binance, "");
    let post = format!("POST /api/v3/order HTTP/1.1\r\nhost: {}\r\n", bot.address);
    let chunk = format!("1000\r\n{}\r\n", " ".repeat(0x1000));
    for (start, again, status) in [
        (format!("{post}transfer-encoding: chunked\r\n\r\n"), chunk.as_str(), "413"),
        (format!("{post}content-length: 99999999999999\r\n\r\n"), &chunk, "413"),
        (format!("{post}x-long: "), "xxxxxxxxxxxxxxxx", "431"),
    ] {
        let (mut stream, mut line) = (connect(bot.address), [0; 12]);
        // Twice any limit. Were there more, the refusal could be lost to a reset.
        let _ = stream.write_all((start + &again.repeat((512 << 10) / again.len())).as_bytes());
        stream.read_exact(&mut line).unwrap();
        assert_eq!(String::from_utf8_lossy(&line), format!("HTTP/1.1 {status}"));
    }
    let fragment = [&[0, 0xfe, 0xff, 0xff, 0, 0, 0, 0][..], &[b' '; 0xffff]].concat();
    for start in [&[0x01, 0x80, 0, 0, 0, 0][..], &[0x81, 0xff, 0x7f, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]] {
        let mut socket = dial(Venue::Binance, bot.address);
        socket.get_ref().set_write_timeout(Some(PATIENCE)).unwrap();
        let ended = without_end(socket.get_mut(), start, &fragment).unwrap_err().kind();
        assert!(![std::io::ErrorKind::WouldBlock, std::io::ErrorKind::TimedOut].contains(&ended));
    }
    assert_eq!(bot.get("/api/v3/ping").status, 200);
    scene.assert_unharmed(Venue::Binance);
}

#[test]
fn a_venues_reply_without_end_reaches_a_bot_as_an_unknown_outcome() {
    if has_passed_under_a_cap() {
        return;
    }
    let (scene, bot) = serve(Venue::Binance, "timeout = '60s'");
    scene
        .meddler
        .answer("/ping", |client, _, _| without_end(client, b"HTTP/1.1 200 OK\r\n\r\n", &[b' '; 1 << 16]));
    let answer = bot.get("/api/v3/ping");
    assert!(answer.header("x-moorline") == Some("unknown") && answer.body.contains("64 MiB"), "{answer:?}");
    assert_eq!(bot.get("/api/v3/time").status, 200);
}
