//! Bare permits, for a caller that makes the call itself.

use tokio::sync::oneshot;

use crate::error::{CallError, NotSent};
use crate::limit::Outcome;
use crate::pipeline::{Rest, Sender};
use crate::request::{Request, Response};

#[derive(Debug)]
enum Use {
    Answered(Response),
    Unused,
}

/// Leave to make one call, at once, by other means. Report how it went.
///
/// A permit that is dropped, or kept for twice the venue's timeout, counts as a call whose reply was lost.
#[derive(Debug)]
#[must_use]
pub struct Permit(oneshot::Sender<Use>);

impl Permit {
    /// The call was answered. Its status and headers correct the count, and a 429 pauses everyone.
    pub fn report(self, response: Response) {
        let _ = self.0.send(Use::Answered(response));
    }

    /// The call was not made, so its cost is given back.
    pub fn give_back(self) {
        let _ = self.0.send(Use::Unused);
    }
}

impl Rest {
    pub(crate) async fn permit(&self, request: Request) -> Result<Permit, CallError> {
        let (_, call) = self.prepare(&request)?;
        let mut grant = self.acquire(&call).await?;
        grant.sending();
        let (permit, used) = oneshot::channel();
        let pipeline = self.pipeline.clone();
        let raw_call = self.raw_call.clone().inspect(|raw_call| raw_call.handle_sending());
        let observer = self.observe_permit();
        let is_guest = self.key.as_ref().is_some_and(|key| key.is_guest());
        let sender = Sender { is_guest, has_own_clock: true };
        crate::task::spawn("a permit", async move {
            let result = match tokio::time::timeout(2 * pipeline.setup.profile.timeout, used).await {
                Ok(Ok(Use::Answered(response))) => {
                    let result = pipeline.settle_for(sender, grant, response, &request.path, &[]);
                    observer.ended(&request, &result);
                    result.map_err(|setback| setback.error)
                }
                Ok(Ok(Use::Unused)) => {
                    grant.settle(&Outcome::NotSent);
                    Err(NotSent::Withdrawn.into())
                }
                _ => {
                    observer.unreported(&request);
                    Err(CallError::Unknown("the permit was not reported".into()))
                }
            };
            if let Some(raw_call) = raw_call {
                raw_call.handle_reply(result.as_ref());
            }
        });
        Ok(Permit(permit))
    }
}
