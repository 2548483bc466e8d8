//! The front of a venue whose calls the gateway cannot make. It serves permits alone.

use jiff::Timestamp;
use serde_json::json;

use super::front::{Claim, Conversation, Front, Incoming, Reply, Snag};

pub(crate) struct PermitsOnly;

impl PermitsOnly {
    fn unserved(&self) -> Reply {
        self.refuse(Snag::Invalid, "this kind of venue is served by permits alone; POST to /moorline/permits")
    }
}

impl Front for PermitsOnly {
    fn headers(&self) -> &'static [&'static str] {
        &[]
    }

    fn read(&self, _: &Incoming, _: Timestamp) -> Result<Claim, Reply> {
        Err(self.unserved())
    }

    fn word(&self, _: Snag, message: &str) -> Reply {
        Reply::json(400, json!({ "error": message }))
    }

    fn converse(&self, _: &Incoming) -> Result<Box<dyn Conversation>, Reply> {
        Err(self.unserved())
    }
}
