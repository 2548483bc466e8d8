//! The signals that ask a program to stop.

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, SelectAll, poll_fn};

use crate::error::Error;

/// Signals that come after this is made are kept until they are awaited.
pub(crate) struct Signals(SelectAll<BoxStream<'static, ()>>);

/// Whether the program was started to outlive its terminal, as by `nohup`. Listening would undo that.
#[cfg(unix)]
#[expect(unsafe_code, reason = "neither std nor tokio reads a signal's action")]
fn ignores_hangups() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes to this one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(unix)]
fn sources() -> std::io::Result<Vec<BoxStream<'static, ()>>> {
    use tokio::signal::unix::{SignalKind, signal};

    let hangup = (!ignores_hangups()).then_some(SignalKind::hangup());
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
