//! Sending an order to a venue whose sessions take different calls.

use tokio::sync::Notify;

use crate::error::CallError;
use crate::limit::Call;
use crate::pipeline::Rest;
use crate::request::{Request, Response};

impl Rest {
    /// Sends an order, once, for the session that seems to be open.
    pub(super) async fn write_order(
        &self,
        request: Request,
        call: &Call,
        withdrawn: &Notify,
    ) -> Result<Response, CallError> {
        let venue = &self.pipeline.setup.venue;
        let request = venue.for_session(request, self.time_by_replies());
        let reply = self.write(request.clone(), true, call, withdrawn.notified()).await;
        if let Err(CallError::Rejected(refusal)) = &reply {
            venue.note_order_refusal(&request, refusal, self.time_by_replies());
        }
        reply
    }
}
