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

struct Idle;

impl Strategy for Idle {}

#[test]
fn a_misspelt_table_does_not_leave_its_strategy_on_defaults() {
    let rig = crate::support::Rig::new(moorline::sim::Sim::builder().quiet());
    let venue = rig.public(moorline::sim::Venue::Upbit, "");
    let start = |tables: &str| rig.runtime(&format!("{venue}{tables}")).strategy("grid", || Idle).start();
    let error = start("[strategies.gird]\nsize = 1").err().unwrap().to_string();
    assert!(error.contains("strategies.gird: did you mean `grid`?"), "{error}");
    assert!(start("[strategies.gird]\nsize = 1\n[strategies.grid]").is_ok());
    assert!(start("[strategies.spread]\nsize = 1").is_ok());
}

/// Loads settings whose one strategy has the symbol `${MOORLINE_TEST_SYMBOL}`, beside this `.env`.
fn symbol_from(env: impl AsRef<[u8]>) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let toml = "[venues.upbit]\n[strategies.own]\nsymbols = [' ${MOORLINE_TEST_SYMBOL} ']\nlevels = 2";
    std::fs::write(folder.path().join("bot.toml"), utf16(toml)).unwrap();
    std::fs::write(folder.path().join(".env"), env).unwrap();
    let settings = Settings::load(folder.path().join("bot.toml")).map_err(|error| error.to_string())?;
    Ok(settings.strategy::<Own>("own").unwrap().symbols.remove(0))
}

/// What Windows PowerShell's `>` writes.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_variable_is_read_as_it_is_written_or_refused_with_the_cause() {
    assert_eq!(symbol_from(utf16("MOORLINE_TEST_SYMBOL=abc")).as_deref(), Ok("abc"));
    for (env, expected) in [
        ("NAME=abc ", "abc"),
        ("OTHER=1\rNAME=abc\rLAST=2", "abc"),
        ("export NAME=\"abc\n\" # pasted", "abc"),
        ("OTHER=\"$HOME\"\nNAME='pa$word'", "pa$word"),
        ("NAME=pa\\$word", "pa$word"),
        ("NAME='C:\\new'", "C:\\new"),
    ] {
        assert_eq!(
            symbol_from(env.replace("NAME", "MOORLINE_TEST_SYMBOL")).as_deref(),
            Ok(expected),
            "{env}"
        );
    }
    for (env, cause) in [
        ("NAME=pa$word", "holds a `$`"),
        ("NAME=\"pa$word\"", "holds a `$`"),
        ("# keys\n\nNAME=C:\\Users", "line 3 is not NAME=value"),
        ("NAME=first\nhalf-of-a-key\n", "line 2 is not NAME=value"),
        ("moorline_test_symbol=abc", "letter case"),
    ] {
        let error = symbol_from(env.replace("NAME", "MOORLINE_TEST_SYMBOL")).unwrap_err();
        assert!(error.contains(cause), "{env}: {error}");
    }
    assert!(symbol_from(b"# \xc5\xb0\xb0\xaa in CP949").unwrap_err().contains("save it as UTF-8"));
}

#[test]
fn a_slip_of_typing_or_pasting_gets_one_message_that_names_it() {
    for (line, cause) in [
        ("strategies.a.symbol = 005930", "\"005930\" goes in quotes"),
        ("KEY.account = 12345678-01", "\"12345678-01\", goes in quotes"),
        ("KEY.account = ''", "account: it is empty"),
        ("KEY.account = “main”", "U+201C"),
        ("KEY.trading\u{a0}= true", "U+00A0"),
        (r#"state_dir = "C:\Users\me""#, "single quotes"),
        (r#"state_dir = "C:\data""#, "single quotes"),
        (r#"state_dir = "C:\temp\new""#, "single quotes"),
        ("state_dir = ' '", "state_dir: it is empty"),
        ("KEY.secret = \"abc\n\"", "line break"),
        ("KEY.secret = '''ab\nc'''", "secret: it holds"),
        ("KEY.secret = 'abc\u{200b}'", "secret: it holds"),
        ("KEY.secret = ''", "secret: it is empty"),
    ] {
        let secret = if line.contains("secret") { "" } else { "KEY.secret = '''\n s\n'''" };
        let toml =
            format!("KEY.key = ' k '\n{secret}\n{line}").replace("KEY", "venues.upbit.credentials.main");
        let found = problems(&toml);
        assert!(matches!(&found[..], [only] if only.contains(cause)), "{line}: {found:?}");
    }
}

#[test]
fn the_letter_case_of_a_choice_makes_no_difference() {
    let toml = "admin.listen = 'Localhost:1'\nalerts = { webhook = 'http://127.0.0.1:1', format = 'Slack' }\n\
                [venues.mine]\nkind = 'Custom'\nlimits.calls.max = 1\n[venues.mine.profile]\n\
                environments.Live.rest = 'http://127.0.0.1:1'\nunknown_call.Calls = 1\n\
                limits.Calls = { scope = 'ip', max = 2, per = '1s' }";
    assert_eq!(problems(toml), [""; 0]);
}
