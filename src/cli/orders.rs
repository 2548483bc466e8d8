//! `moorline order` and `moorline balances`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use moorline_actors::venue::parse_decimal;
use tokio::time::timeout;

use super::output::{Lines, say};
use super::waiting::{Patience, explained};
use super::{Failure, Outcome, SettingsFile, note_dry_runs, start_in_any_state, unless_interrupted};
use crate::signals::Signals;
use crate::{
    Amount, CallError, Client, Decimal, Event, Events, NewOrder, Order, OrderId, OrderState, Settings, Side,
    TimeInForce, store,
};

/// The name that typed orders have in the journal. No strategy's orders are ever handed to it.
pub(super) const CALLER: &str = "(command line)";
/// Longer than the orders of earlier commands take to be accounted for.
const RECOVER_WITHIN: Duration = Duration::from_secs(60);
/// How long news that is already on its way is waited for.
const MOMENT: Duration = Duration::from_millis(200);

#[derive(Subcommand)]
pub(super) enum OrderCommand {
    /// Place one order and report what became of it
    #[command(
        after_help = "Exit codes: 0 open or filled, 3 not sent, 4 rejected, 5 cancelled or expired, 6 unknown"
    )]
    Place(Place),
    /// Cancel one order, and wait until it is closed
    Cancel {
        #[command(flatten)]
        at: At,
        /// The order's symbol
        symbol: String,
        /// The venue's id, as `order open` prints it
        id: String,
        #[command(flatten)]
        patience: Patience,
    },
    /// Cancel every open order of the account, and wait until they are closed
    CancelAll {
        #[command(flatten)]
        at: At,
        /// Only on this symbol
        symbol: Option<String>,
        #[command(flatten)]
        patience: Patience,
    },
    /// Drop an order's entry from the journal. Nothing is sent to the venue
    Forget {
        /// Moorline's own id for it, which begins with `ml`
        id: String,
    },
    /// List the account's open orders
    Open {
        #[command(flatten)]
        at: At,
        /// Only on this symbol
        symbol: Option<String>,
    },
}

#[derive(Args)]
pub(super) struct At {
    /// The venue's name in the settings, or VENUE/CREDENTIAL
    venue: String,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Direction {
    Buy,
    Sell,
}

#[derive(Args)]
pub(super) struct Place {
    #[command(flatten)]
    at: At,
    #[arg(ignore_case = true)]
    side: Direction,
    /// The venue's own symbol
    symbol: String,
    /// The size, in the base asset
    #[arg(value_parser = decimal, required_unless_present = "spend")]
    size: Option<Decimal>,
    /// The limit price; without it, the order is at market
    #[arg(long, value_parser = decimal, value_name = "P")]
    price: Option<Decimal>,
    /// Buy at market for this sum of money, in place of a size
    #[arg(long, value_parser = decimal, value_name = "AMOUNT", conflicts_with_all = ["size", "price"])]
    spend: Option<Decimal>,
    /// Never trade at once
    #[arg(long, group = "standing", requires = "price")]
    post_only: bool,
    /// Cancel what does not trade at once
    #[arg(long, group = "standing", requires = "price")]
    ioc: bool,
    /// Trade at once in full, or not at all
    #[arg(long, group = "standing", requires = "price")]
    fok: bool,
    /// Pass the halt and the caps, for this one order
    #[arg(long)]
    force: bool,
    /// How long to try to settle an unknown outcome
    #[arg(long, value_parser = humantime::parse_duration, default_value = "90s")]
    wait: Duration,
}

fn decimal(text: &str) -> Result<Decimal, &'static str> {
    parse_decimal(text.trim().as_bytes()).ok_or("write a plain number, such as 0.25, without separators")
}

impl At {
    /// Starts the venue, and prints the lines that `work` makes.
    async fn print(
        &self,
        file: &SettingsFile,
        mut signals: Signals,
        patience: Option<Patience>,
        work: impl AsyncFnOnce(&Client, &mut Lines) -> Result<(), CallError>,
    ) -> Outcome {
        let (running, mut lines) =
            (start_in_any_state(file.settings_for(&self.venue)?)?, Lines::new(self.json));
        let print = async {
            let client = running.client(CALLER).0;
            let work = work(&client, &mut lines);
            let done = match patience {
                Some(patience) => patience.bound(&running, work).await?,
                None => explained(&running, work).await,
            };
            done.map_err(|error| Failure::Other(format!("{}: {error}", self.venue.trim())))?;
            lines.flush()?;
            Ok(ExitCode::SUCCESS)
        };
        let outcome = unless_interrupted(&mut signals, print).await;
        if matches!(outcome, Err(Failure::GaveUp(_))) {
            // A stop in order would go on waiting for the cancels.
            std::mem::forget(running);
        }
        outcome
    }

    pub async fn balances(&self, file: &SettingsFile, signals: Signals) -> Outcome {
        self.print(file, signals, None, async |client, lines| {
            client
                .balances(&self.venue)
                .await
                .map(|balances| balances.iter().for_each(|held| lines.balance(&self.venue, held)))
        })
        .await
    }
}

impl OrderCommand {
    pub async fn run(self, file: &SettingsFile, signals: Signals) -> Outcome {
        match self {
            OrderCommand::Place(place) => place.run(file, signals).await,
            OrderCommand::Cancel { at, symbol, id, patience } => {
                at.print(file, signals, Some(patience), async |client, lines| {
                    client.cancel_by_venue_id(&at.venue, &symbol, &id).await.map(|order| lines.order(&order))
                })
                .await
            }
            OrderCommand::CancelAll { at, symbol, patience } => {
                at.print(file, signals, Some(patience), async |client, lines| {
                    client
                        .cancel_all(&at.venue, symbol.as_deref())
                        .await
                        .map(|count| lines.cancelled(&at.venue, count))
                })
                .await
            }
            OrderCommand::Forget { id } => forget(file, id.trim()),
            OrderCommand::Open { at, symbol } => {
                at.print(file, signals, None, async |client, lines| {
                    client
                        .open_orders(&at.venue, symbol.as_deref())
                        .await
                        .map(|open| open.iter().for_each(|order| lines.order(order)))
                })
                .await
            }
        }
    }
}

fn forget(file: &SettingsFile, id: &str) -> Outcome {
    store::forget_order(&Settings::state_dir_of(&file.path())?, id)?;
    say(format_args!("Order {id} is forgotten. If it is open at the venue, it stays so."))?;
    Ok(ExitCode::SUCCESS)
}

impl Place {
    fn order(&self) -> Result<NewOrder, Failure> {
        let side = if matches!(self.side, Direction::Buy) { Side::Buy } else { Side::Sell };
        let order = match (self.size, self.price, self.spend) {
            (Some(size), Some(price), _) => NewOrder::limit(side, &self.symbol, size, price),
            (Some(size), None, _) => NewOrder::market(side, &self.symbol, size),
            (None, _, Some(amount)) if side == Side::Buy => NewOrder::spend(&self.symbol, Amount(amount)),
            _ => return Err(Failure::Other("a sell needs a size; --spend is for buying".into())),
        };
        let chosen = [
            (self.post_only, TimeInForce::PostOnly),
            (self.ioc, TimeInForce::ImmediateOrCancel),
            (self.fok, TimeInForce::FillOrKill),
        ];
        Ok(order.time_in_force(
            chosen
                .into_iter()
                .find(|(chosen, _)| *chosen)
                .map_or(TimeInForce::UntilCancelled, |(_, standing)| standing),
        ))
    }

    async fn run(self, file: &SettingsFile, mut signals: Signals) -> Outcome {
        let (venue, order) = (&self.at.venue, self.order()?);
        let settings = file.settings_for(venue)?;
        note_dry_runs(&settings);
        let running = crate::Runtime::new(settings).start()?;
        let (client, mut events) = running.client(CALLER);
        // Neither of these should eat into the order's own deadline.
        let prepare = async {
            // With a journal that has stalled, the order then ends as not sent.
            let _ = timeout(RECOVER_WITHIN, client.recover()).await;
            let _ = client.instrument(venue, &order.symbol).await;
            Ok(ExitCode::SUCCESS)
        };
        unless_interrupted(&mut signals, explained(&running, prepare)).await?;

        let may_rest = order.can_rest();
        let id = if self.force { client.place_forced(venue, order) } else { client.place(venue, order) };
        let settled = tokio::select! {
            order = explained(&running, next_state(&mut events, &id, may_rest)) => order,
            () = tokio::time::sleep(self.wait) => None,
            () = signals.next() => None,
        };
        let order = match settled {
            Some(order) if order.state.is_final() => order,
            Some(open) => second_look(&client, &mut events, venue, open).await,
            None => give_up(&client, &mut events, venue, &id).await?,
        };
        let mut lines = Lines::new(self.at.json);
        lines.order(&order);
        // The exit code must tell the outcome even if nobody reads the line.
        if lines.flush().is_ok() {
            events.try_recv();
            client.release_orders();
        }
        Ok(ExitCode::from(match order.state {
            OrderState::Open | OrderState::Filled => 0,
            OrderState::NotSent => 3,
            OrderState::Rejected => 4,
            OrderState::Cancelled => 5,
            OrderState::Unknown => 6,
        }))
    }
}

/// Waits for the order's end, or for it to be open if that `is_enough`.
async fn next_state(events: &mut Events, id: &OrderId, is_enough: bool) -> Option<Order> {
    while let Some(event) = events.recv().await {
        match event {
            Event::Order(order) if order.id != *id => {
                eprintln!("An earlier typed order, {}, is {}.", order.id, order.state)
            }
            Event::Order(order)
                if order.state.is_final() || (is_enough && order.state == OrderState::Open) =>
            {
                return Some(Order::clone(&order));
            }
            _ => {}
        }
    }
    None
}

/// A venue calls an order open before it tells of the trades that it made on arrival.
async fn second_look(client: &Client, events: &mut Events, venue: &str, open: Order) -> Order {
    let ask = async {
        tokio::time::sleep(MOMENT).await;
        let asked = client.order_by_venue_id(venue, open.symbol, open.venue_id.as_deref()?);
        timeout(10 * MOMENT, asked).await.ok()?.ok()?
    };
    let latest = tokio::select! {
        ended = next_state(events, &open.id, false) => ended,
        found = ask => found,
    };
    match latest.filter(|latest| latest.filled_size >= open.filled_size) {
        Some(Order { state, filled_size, .. }) => {
            let mut order = open;
            (order.state, order.filled_size) = (state, filled_size);
            order
        }
        None => open,
    }
}

/// The order must not go out after the user has stopped waiting for it.
async fn give_up(client: &Client, events: &mut Events, venue: &str, id: &OrderId) -> Result<Order, Failure> {
    client.withdraw(id);
    let _ = timeout(MOMENT, next_state(events, id, false)).await;
    client.order(venue, id).await?.ok_or_else(|| Failure::Other(format!("order {id} was lost track of")))
}
