//! The app keys that bots show at a broker's gateway and that are not in the settings.

use std::sync::Arc;

use moorline_actors::hub::KeySetup;
use moorline_actors::relay::Passage;
use moorline_actors::venue::intern;
use parking_lot::Mutex;

/// How many are served at once.
const PLACES: usize = 64;

/// Whoever shows the same key and secret shares one place, and with it one token and one socket.
#[derive(Default)]
pub(super) struct Guests(Mutex<Vec<Arc<KeySetup>>>);

impl Guests {
    /// The key with this one's hash, if it has a place.
    pub fn find(&self, shown: &KeySetup) -> Option<Arc<KeySetup>> {
        self.0.lock().iter().find(|guest| guest.unlisted == shown.unlisted).cloned()
    }

    /// Gives a new key a place. A key keeps its place only while it has a token or is in use, so a wrong
    /// secret keeps none.
    pub fn admit(&self, key: KeySetup, passage: &Passage) -> Option<Arc<KeySetup>> {
        let mut guests = self.0.lock();
        let is_idle = |guest: &Arc<KeySetup>| Arc::strong_count(guest) == 1 && !passage.has_token(guest);
        let place = if guests.len() < PLACES { guests.len() } else { guests.iter().position(is_idle)? };
        // A name is kept for good, so it belongs to the place.
        let key = Arc::new(KeySetup { name: intern(&format!("(guest-{place})")), ..key });
        match guests.get_mut(place) {
            Some(idle) => passage.forget_tokens(std::mem::replace(idle, key.clone())),
            None => guests.push(key.clone()),
        }
        Some(key)
    }
}
