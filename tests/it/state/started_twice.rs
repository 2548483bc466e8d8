//! A bot that is started twice on one host.

use moorline::actix::{Actor, Handler, System};

use super::*;

fn start(market: &Market, settings: &str, diary: &Diary) -> Result<Running, moorline::Error> {
    diary.attach(market.runtime(settings), |_, _| {}).start()
}

#[test]
fn the_second_fails_before_any_callback_and_names_the_first() {
    let market = Market::new(Venue::Upbit);
    let first = start(&market, &market.settings(""), &Diary::default()).unwrap();
    let diary = Diary::default();
    let error = start(&market, &market.settings(""), &diary).err().unwrap().to_string();
    assert!(
        error.contains(&format!("process {}", std::process::id())) && error.contains("scripted"),
        "{error}"
    );
    assert_eq!(diary.lines(), [""; 0]);
    assert_eq!(market.run(&market.buy_command(98)).0, 0);

    first.stop();
    let _second = start(&market, &market.settings(""), &diary).unwrap();
    diary.until("started");
}

#[test]
fn dry_runs_strategies_that_cannot_trade_other_files_and_other_keys_may_run_twice() {
    let market = Market::new(Venue::Upbit);
    let _trading = start(&market, &market.settings(""), &Diary::default()).unwrap();
    let other_file = market.folder().join("other.toml");
    fs::copy(market.folder().join("moorline.toml"), &other_file).unwrap();
    let diary = Diary::default();
    let _other = diary.attach(Runtime::from_file(other_file).unwrap(), |_, _| {}).start().unwrap();
    diary.until("started");

    market.sim.add_key(Venue::Upbit, "second", "second-key", sim::SECRET);
    let diary = Diary::default();
    let _other_key = start(&market, &market.settings("").replace(sim::KEY, "second-key"), &diary).unwrap();
    diary.until("started");

    let read_only = market.settings("").replace("trading = true", "trading = false");
    for settings in [market.settings("dry_run = true"), read_only] {
        let diaries = [Diary::default(), Diary::default()];
        let _both = diaries.each_ref().map(|diary| start(&market, &settings, diary).unwrap());
        diaries.iter().for_each(|diary| diary.until("started"));
    }
}

#[test]
fn a_successor_waits_for_a_slow_stop_and_takes_over_the_orders() {
    let market = Market::new(Venue::Upbit);
    let order = market.resting();
    market.sim.fault_next_order(Venue::Upbit, OrderFault::ExecutedThenLate(secs(6)));
    market.sim.refuse_private_handshakes(Venue::Upbit, true);
    let settings = market.settings("timeout = '20s'");
    let first = Diary::default().attach(market.runtime(&settings), move |lines, cx| {
        if lines == ["started"] {
            cx.place("upbit", order.clone());
        }
    });
    let first = first.start().unwrap();
    eventually("its order is on its way", || market.open() == 1);

    let stop = std::thread::spawn(move || first.stop());
    let diary = Diary::default();
    let _second = start(&market, &settings, &diary).unwrap();
    diary.until("started");
    assert_eq!(diary.lines(), ["open 0", "started"]);
    stop.join().unwrap();
}

struct Listener;

impl Actor for Listener {
    type Context = moorline::actix::Context<Self>;
}

impl Handler<Event> for Listener {
    type Result = ();

    fn handle(&mut self, _: Event, _: &mut Self::Context) {}
}

#[test]
fn a_second_port_places_nothing_and_ends_its_program() {
    let market = Market::new(Venue::Upbit);
    let [first, second] = [(); 2].map(|()| market.start(&market.settings("")));
    System::new().block_on(async {
        let place = async |running: &Running| {
            let port = running.port("quoter", Listener.start().recipient());
            port.send(moorline::port::Place("upbit".into(), market.resting())).await
        };
        place(&first).await.unwrap();
        place(&second).await.unwrap_err();
        let error = second.until_stopped().await.unwrap_err().to_string();
        assert!(error.contains(&format!("process {}", std::process::id())), "{error}");
    });
    eventually("the first one's order is open", || market.open() == 1);
}
