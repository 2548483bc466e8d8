//! Telling a dry run from real trading.

use std::sync::OnceLock;

use super::Client;

/// The first venue at which a client placed a real order, and the first at which it placed a pretend one.
#[derive(Default)]
pub(super) struct PlacedKinds {
    real: OnceLock<&'static str>,
    pretend: OnceLock<&'static str>,
}

impl Client {
    /// Whether orders at this venue fill locally, in a pretend account. False for a venue that is not in the settings.
    pub fn is_dry_run(&self, venue: &str) -> bool {
        self.site(venue).is_ok_and(|(site, _)| site.setup.dry_run)
    }

    /// A real order that hedges a pretend one is an open position, so the first such mix is logged.
    pub(super) fn warn_of_mixed_orders(&self, venue: &str) {
        let Ok((site, _)) = self.site(venue) else { return };
        let PlacedKinds { real, pretend } = &self.0.placed;
        let kind = if site.setup.dry_run { pretend } else { real };
        if kind.set(site.setup.name).is_ok()
            && let (Some(real), Some(dry_run)) = (real.get(), pretend.get())
        {
            tracing::warn!(
                event = "dry_run_mixed",
                strategy = self.name(),
                real,
                dry_run,
                "it places real orders at one venue, and pretend orders at another that is a dry run"
            );
        }
    }
}
