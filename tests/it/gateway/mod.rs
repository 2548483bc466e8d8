//! Other bots, through the gateway.
