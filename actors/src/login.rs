//! What a key implements if it buys access tokens, in place of signing each call.

use jiff::Timestamp;
use secrecy::SecretString;

use crate::error::CallError;
use crate::request::{Request, Response, Wire};
use crate::venue::Protocol;

/// What a token is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// REST calls, which carry it as `authorization: Bearer`.
    Calls,
    /// The socket. Unless the profile has `tokens.socket`, that is the same token.
    Socket,
}

/// An access token.
#[derive(Debug, Clone)]
pub struct Token {
    /// The token itself.
    pub text: SecretString,
    /// When the venue will stop accepting it.
    pub expires: Timestamp,
}

/// A key that buys tokens. Its market data and its order notices share one socket.
pub trait Login: Send + Sync {
    /// A name for the key that gives nothing away. Processes with the same one share its tokens and its socket.
    fn fingerprint(&self) -> &str;

    /// What its stored tokens are encrypted under.
    fn secret(&self) -> &SecretString;

    /// The path and the contents of the `POST` that issues a token.
    fn token_call(&self, purpose: Purpose) -> (&'static str, Wire);

    /// Reads that call's reply.
    fn read_token(&self, purpose: Purpose, response: &Response, now: Timestamp) -> Result<Token, CallError>;

    /// The protocol for one new socket.
    fn stream(&self, token: &str) -> Box<dyn Protocol>;

    /// Whether that socket can tell of orders. If not, they are polled.
    fn streams_orders(&self) -> bool {
        true
    }

    /// A read whose reply must pass [`vet`](Self::vet) before the key is used for anything else.
    fn vetting_request(&self) -> Option<Request> {
        None
    }

    /// Says why the key must not be used, if that reply shows a reason.
    fn vet(&self, _response: &Response) -> Result<(), String> {
        Ok(())
    }
}
