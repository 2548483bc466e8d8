//! The signals that ask a program to stop.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll, poll_fn};

use crate::error::Error;

/// Signals that come after this is made are kept until they are awaited.
pub(crate) struct Signals(SelectAll<BoxStream<'static, ()>>);

#[cfg(unix)]
fn sources() -> std::io::Result<Vec<BoxStream<'static, ()>>> {
    use std::io::{IsTerminal, stderr, stdout};

    use tokio::signal::unix::{SignalKind, signal};

    // Listening for a hangup would undo `nohup`, which takes both outputs off the terminal.
    let hangup = (stdout().is_terminal() || stderr().is_terminal()).then_some(SignalKind::hangup());
    let listen = |kind| signal(kind).map(|mut signal| poll_fn(move |cx| signal.poll_recv(cx)).boxed());
    [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup).map(listen).collect()
}

#[cfg(windows)]
fn sources() -> std::io::Result<Vec<BoxStream<'static, ()>>> {
    let (mut interrupt, mut close) =
        (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_close()?);
    Ok(vec![
        poll_fn(move |cx| interrupt.poll_recv(cx)).boxed(),
        poll_fn(move |cx| close.poll_recv(cx)).boxed(),
    ])
}

impl Signals {
    pub fn listen() -> Result<Signals, Error> {
        Ok(Signals(sources().map_err(Error::Signals)?.into_iter().collect()))
    }

    pub async fn next(&mut self) {
        self.0.next().await;
    }
}
