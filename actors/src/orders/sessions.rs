//! Sending an order to a venue whose sessions take different calls.

use tokio::sync::Notify;

use crate::error::CallError;
use crate::limit::Call;
use crate::pipeline::Rest;
use crate::request::{Request, Response};

impl Rest {
    /// Sends an order for the session that the venue's clock says is open. If the venue refuses it for naming the
    /// wrong session, no order exists yet, and it is sent once for the other.
    pub(super) async fn write_order(
        &self,
        request: Request,
        call: &Call,
        withdrawn: &Notify,
    ) -> Result<Response, CallError> {
        let venue = &self.pipeline.setup.venue;
        let request = venue.for_session(request, self.time_by_replies());
        let reply = self.write(request.clone(), true, call, withdrawn.notified()).await;
        let Err(CallError::Rejected(refusal)) = &reply else { return reply };
        match venue.for_other_session(&request, refusal) {
            Some(request) => self.write(request, true, call, withdrawn.notified()).await,
            None => reply,
        }
    }
}
