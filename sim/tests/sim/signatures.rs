use moorline_sim::Venue::{Binance, Upbit};
use moorline_sim::{ACCOUNT, KEY, Sim};

use crate::wire::{bearer, binance_signature, connect, exchange, quiet};

const PAYLOAD: &str = "symbol=LTCBTC&side=BUY&type=LIMIT&timeInForce=GTC&quantity=1&price=0.1&recvWindow=5000&timestamp=1499827319559";
const ED25519_KEY: &str = "-----BEGIN PUBLIC KEY-----
MCowBQYDK2VwAyEAGUIKv9dSpWXBViXp2m6vAIb8QMFJYBgyFEQsFJlqgA0=
-----END PUBLIC KEY-----";
const ED25519_SIGNATURE: &str =
    "WfzGnDebxAC6/SQQ8IgxO2A8zV0I3v3OTWs0IkFAqkrVzaUtwtzJI7VQf3QCKbPbYawE7LohsWhJm55b7ZPBAQ==";
/// This key and its signature were made with OpenSSL.
const RSA_KEY: &str = "-----BEGIN PUBLIC KEY-----
MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAswLbJwKsBE4SjDqHKjhB
DnoUshW5ko24ce8BaH/vgn80s6fzoTeO22xDASHI9rAioRXA1DzVOMLNAmhUkSUG
s28edp7IwjiS7bOOCQR03LzvQIx4GpDMaZusw3NE7EUQuOR9/4jixjJzHK63OaXX
LgpfVK8Ujq/P5+CD9ZHkkhdkrQDrZCrk1A2xFddOWxj1Y+hA28GYR8ae3MUKNVcm
V4xjCOAUe5P8tjszKbIYT+OFeV55a5KqQ8d3uGi7yorXKKZVB499q040yZckG78U
SYdTovlFrN65y3AVn0mlweLbiljVAoAbif4uKYdd145P36D9n0N1dtEr9ows07RQ
kQIDAQAB
-----END PUBLIC KEY-----";
const RSA_SIGNATURE: &str = "\
YTdMtGnE2IKdQa4gRXua0GtiVgHVfKGuZ4ue5Rll6W3uDlCwq31h6N33ly4RMv4eZvH0XylW8pp+/Eu7tMImwetb\
ZN0eyYvr0ucdfuXdArMjpYJoSDiew5Ne8eER0YGg7M4xkO5Q/zZdntaqPqdZofez3Ywek8bEuO2VZvnALvVbDW7I\
H6ckN1O8UM7Z/aGrOgzMGHg26nZcVlfHAFkLKgbDFy9SleW1nvHUiiZJXziQpzmYouSkeJ2k6VX3OY4KftGWqHwP\
JLy6lUyWVixL3XOApwojOROqDf0N+h9NemTyyv1fdIkRWOqQr6qdNSQNrBwnqp6B/cnW9Wv+DNC6Cw==";

/// The vectors are years old, so a good signature gets as far as the timestamp check.
const ACCEPTED: i64 = -1021;
const FORGED: i64 = -1022;

fn verdict(sim: &Sim, key: &str, query: &str, body: &str, signature: &str) -> i64 {
    let signature: String = form_urlencoded::byte_serialize(signature.as_bytes()).collect();
    let line = format!("POST /api/v3/order/test?{query}&signature={signature}");
    exchange(connect(sim), &line, &format!("x-mbx-apikey: {key}\r\n"), body).unwrap().json["code"]
        .as_i64()
        .unwrap()
}

#[test]
fn binance_accepts_known_signatures_and_no_others() {
    let sim = quiet();
    sim.add_key(Binance, ACCOUNT, "hmac", "NhqPtmdSJYdKjVHjA7PZj4Mge3R5YNiP1e3UZjInClVN65XAbvqqM6A7H5fATj0j");
    sim.add_public_key(ACCOUNT, "ed25519", ED25519_KEY).unwrap();
    sim.add_public_key(ACCOUNT, "rsa", RSA_KEY).unwrap();
    let hmac = "c8db56825ae71d6d79447849e617115f4a920fa2acdcab2b053c4b2838bd6b71";
    for (key, signature) in [("hmac", hmac), ("ed25519", ED25519_SIGNATURE), ("rsa", RSA_SIGNATURE)] {
        assert_eq!(verdict(&sim, key, PAYLOAD, "", signature), ACCEPTED, "{key}");
        assert_eq!(verdict(&sim, key, &PAYLOAD.replace("BUY", "SELL"), "", signature), FORGED, "{key}");
    }
    let wide = PAYLOAD.replace("LTCBTC", "%EF%BC%91%EF%BC%92%EF%BC%93%EF%BC%94%EF%BC%95%EF%BC%96");
    let signature = "e1353ec6b14d888f1164ae9af8228a3dbd508bc82eb867db8ab6046442f33ef3";
    assert_eq!(verdict(&sim, "hmac", &wide, "", signature), ACCEPTED);
    let (query, body) = PAYLOAD.split_at(PAYLOAD.find("&quantity").unwrap());
    let signature = "0fd168b8ddb4876a0358a8d14d0c9f3da0e9b20c5d52b2a00fcf7d1c602f9a77";
    assert_eq!(verdict(&sim, "hmac", query, &body[1..], signature), ACCEPTED);
    sim.revoke_key(Binance, "hmac").unwrap();
    assert_eq!(verdict(&sim, "hmac", PAYLOAD, "", hmac), -2015);
}

#[test]
fn binance_judges_timestamps_by_its_own_clock() {
    let sim = quiet();
    let query = format!("recvWindow=60000&timestamp={}", sim.venue_time(Binance));
    let line = format!("GET /api/v3/account?{query}&signature={}", binance_signature(&query));
    let statuses = [0, -60_000, 61_000].map(|offset| {
        sim.set_clock_offset(Binance, offset);
        exchange(connect(&sim), &line, &format!("x-mbx-apikey: {KEY}\r\n"), "").unwrap().status
    });
    assert_eq!(statuses, [200, 400, 400]);
}

#[test]
fn upbit_checks_the_token_the_nonce_and_the_hash() {
    let sim = quiet();
    sim.add_key(Upbit, ACCOUNT, "test-access", "test-secret");
    let error = |target: &str, token: &str| {
        let reply =
            exchange(connect(&sim), &format!("GET {target}"), &format!("authorization: {token}\r\n"), "");
        let reply = reply.unwrap();
        if reply.status == 200 { "none".into() } else { reply.json["error"]["name"].clone() }
    };
    let token = "Bearer eyJhbGciOiJIUzUxMiIsInR5cCI6IkpXVCJ9.\
        eyJhY2Nlc3Nfa2V5IjoidGVzdC1hY2Nlc3MiLCJub25jZSI6IjAwMDAwMDAwLTAwMDAtNDAwMC04MDAwLTAwMDAwMDAwMDAwMSJ9.\
        eNCuezCNpAbvagFCAotz7td0HcGYA55Cy3aP8DspVJ3jy2LQz_NYpvSchXuaQR-QUO9GJ-6sm5aCvzUinlL-7Q";
    assert_eq!(error("/v1/accounts", &token.replace("eNCu", "eNCv")), "jwt_verification");
    assert_eq!([error("/v1/accounts", token), error("/v1/accounts", token)], ["none", "nonce_used"]);

    let hash = "e3cfc649139c595e1c26a8aa2b3c8504f4b15011fc2b819081451e5e845172bd\
                5dbbb5110ec5d7a3d1d32ff71f46a78323a040e8bedf8672021fd2206190a3a8";
    let open = "/v1/orders/open?market=KRW-BTC&states[]=wait&states%5B%5D=watch&limit=10";
    assert_eq!(error(open, &bearer(Some(hash))), "none");
    assert_eq!(error(&format!("{open}0"), &bearer(Some(hash))), "invalid_query_payload");
    assert_eq!(error(open, &bearer(None)), "invalid_query_payload");
}
