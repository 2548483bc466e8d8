//! Tasks and attempts that outlive a panic. The panic is logged, and costs no more than the work that it was in.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use actix_rt::task::JoinHandle;

use crate::error::CallError;
use crate::supervisor::catching;

/// Runs `code`. A panic is logged, and given as its message and place. `what` names the work in the log.
pub(crate) fn guard<T>(what: &str, code: impl FnOnce() -> T) -> Result<T, String> {
    catching(code)
        .inspect_err(|cause| tracing::error!(event = "panic", what, cause, "the attempt counts as failed"))
}

/// Runs a future. A panic is logged under the name `what`, and given as its message and place.
pub async fn guarded<T>(what: &str, work: impl Future<Output = T>) -> Result<T, String> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        guard(what, || work.as_mut().poll(cx).map(Ok)).unwrap_or_else(|cause| Poll::Ready(Err(cause)))
    })
    .await
}

/// One attempt at a venue. A call may have left before a panic, so the outcome is then unknown.
pub(crate) async fn attempt<T>(
    what: &str,
    work: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    guarded(what, work).await.unwrap_or_else(|cause| Err(CallError::Unknown(cause)))
}

/// Runs `work` on this thread, detached. The task's result is an error if it panics.
pub(crate) fn spawn<T: 'static>(
    what: &'static str,
    work: impl Future<Output = T> + 'static,
) -> JoinHandle<Result<T, String>> {
    // A future that is passed down by value takes its room once more at each level.
    actix_rt::spawn(guarded(what, Box::pin(work)))
}
