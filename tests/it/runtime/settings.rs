use moorline::{Runtime, Settings, Strategy};
use serde::Deserialize;

fn problems(toml: &str) -> Vec<String> {
    Settings::parse(toml).err().map(|error| error.problems).unwrap_or_default()
}

#[test]
fn every_problem_is_reported_at_once_with_its_key_and_its_fix() {
    let found = problems(
        r#"
        stat_dir = "x"
        [venues.upbit]
        utilization = 1.5
        connections = "2"
        dry_run = 1
        environment = "testnet"
        stream.ping_every = 5
        stream.stale_after = "soon"
        limits.tiker.max = 5
        limits.candle.max = 1.6
        limits.trade.max = true
        credentials.main.key = "${MOORLINE_TEST_UNSET}"
        credentials.main.max_order_value = 100
        [venues.binanse]
        "#,
    );
    let expected = [
        ("stat_dir", "did you mean `state_dir`?"),
        ("venues.upbit.utilization", "use 0.01 to 1"),
        ("venues.upbit.connections", "a whole number, without quotes"),
        ("venues.upbit.dry_run", "true or false"),
        ("venues.upbit.environment", "use one of: live"),
        ("venues.upbit.stream.ping_every", "\"5s\""),
        ("venues.upbit.stream.stale_after", "\"5s\""),
        ("venues.upbit.limits.tiker", "did you mean `ticker`?"),
        ("venues.upbit.limits.candle.max", "found a fraction"),
        ("venues.upbit.limits.trade.max", "found true or false"),
        ("venues.upbit.credentials.main.key", "MOORLINE_TEST_UNSET is not set"),
        ("venues.upbit.credentials.main.secret", "missing"),
        ("venues.upbit.credentials.main.max_order_value", "by currency"),
        ("venues.binanse.kind", "did you mean `binance`?"),
    ];
    for (key, fix) in expected {
        assert!(
            found.iter().any(|problem| problem.starts_with(&format!("{key}: ")) && problem.contains(fix)),
            "{key} in {found:#?}"
        );
    }
    assert_eq!(found.len(), expected.len(), "{found:#?}");
}

#[test]
fn keys_go_over_plain_http_only_to_loopback_or_to_a_host_that_the_file_names() {
    let with_key = |lines: &str| {
        problems(&format!("[venues.upbit]\ncredentials.main = {{ key = 'k', secret = 's' }}\n{lines}"))
    };
    for allowed in [
        "url = 'http://127.0.0.1:1'",
        "url = 'http://localhost:1/'",
        "url = 'http://[::1]:1'",
        "url = 'https://proxy.invalid'",
        "url = 'http://proxy.invalid:1'\nallow_plain_http = 'proxy.invalid'",
    ] {
        assert_eq!(with_key(allowed), [""; 0], "{allowed}");
    }
    for refused in [
        "url = 'http://localhost.invalid'",
        "url = 'http://proxy.invalid'\nallow_plain_http = 'other.invalid'",
    ] {
        assert!(with_key(refused)[0].contains("unencrypted"), "{refused}");
    }
    assert_eq!(problems("[venues.upbit]\nurl = 'http://proxy.invalid'"), [""; 0], "no key, nothing to leak");
}

#[test]
fn a_venue_with_one_socket_per_key_refuses_two_connections_with_the_reason() {
    let found = problems("[venues.kiwoom]\nconnections = 2\ncredentials.main = { key = 'k', secret = 's' }");
    assert!(
        matches!(&found[..], [only] if only.contains("connections: ") && only.contains("one socket per key")),
        "{found:?}"
    );
}

#[test]
fn no_message_quotes_a_secret() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(".env"), "GOOD=1\nSECRET=hunter2 'oops\n").unwrap();
    for line in [
        "secret = \"hunter2",
        "secret = hunter2",
        "secret = ['hunter2']",
        "secret = '${hunter2 x}'",
        "secret = '${SECRET}'",
    ] {
        let file = folder.path().join("bot.toml");
        std::fs::write(&file, format!("[venues.upbit.credentials.main]\nkey = 'k'\n{line}\n")).unwrap();
        let error = Settings::load(&file).unwrap_err();
        assert!(
            error.to_string().contains("bot.toml") && !format!("{error} {error:?}").contains("hunter2"),
            "{error}"
        );
    }
    assert!(!problems("[venues.upbit]\nurl = 'https://me:hunter2@proxy.invalid'")[0].contains("hunter2"));
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct Own {
    symbols: Vec<String>,
    levels: u32,
}

#[test]
fn a_file_as_windows_saves_it_reads_as_a_clean_one() {
    let folder = tempfile::tempdir().unwrap();
    let toml = "\u{feff}[Venues.UPBIT]\nEnvironment = ' Live '\n[strategies.Own]\nsymbols = ['${MOORLINE_TEST_SYMBOL}']\nlevels = 2\n";
    std::fs::write(folder.path().join("bot.toml"), toml.replace('\n', "\r\n")).unwrap();
    std::fs::write(folder.path().join(".env"), "\u{feff}MOORLINE_TEST_SYMBOL = KRW-BTC \r\n").unwrap();
    let own: Own = Settings::load(folder.path().join("bot.toml")).unwrap().strategy("own").unwrap();
    assert_eq!(own, Own { symbols: vec!["KRW-BTC".into()], levels: 2 });
}

#[test]
fn a_strategys_own_settings_are_as_strict_and_keep_the_runtime_from_starting() {
    struct Idle;
    impl Strategy for Idle {}
    let toml = "[venues.upbit]\nurl = 'http://127.0.0.1:1'\n[strategies]\n\
                a = { symbols = [], levels = '2' }\nb = { symbols = [], levels = 2, levle = 3 }\nc = { stray = 1 }";
    let runtime = Runtime::new(Settings::parse(toml).unwrap())
        .strategy_with("a", |_: Own| Idle)
        .strategy_with("b", |_: Own| Idle);
    let error =
        runtime.strategy("c", || Idle).strategy_with("d", |_: Own| Idle).start().err().unwrap().to_string();
    for part in [
        "strategies.a.levels: invalid type",
        "strategies.b.levle: unknown key",
        "strategies.c.stray",
        "strategies.d: missing field",
    ] {
        assert!(error.contains(part), "{part} in {error}");
    }
}
