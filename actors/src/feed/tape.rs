//! Messages without ids, which can neither be compared nor fetched again: every break is a gap.

use crate::event::Event;

#[derive(Debug)]
pub(super) struct Tape {
    gap: Event,
    /// The newest socket that has spoken. An older one would repeat it.
    socket: Option<u64>,
    /// Whether a gap has yet to be told, and whether one has been since the last message.
    owed: bool,
    told: bool,
}

impl Tape {
    pub fn new(gap: Event) -> Tape {
        Tape { gap, socket: None, owed: false, told: false }
    }

    /// Something may have been missed.
    pub fn doubt(&mut self) {
        self.owed = !self.told;
    }

    pub fn tell_gap(&mut self, out: &mut Vec<Event>) {
        if std::mem::take(&mut self.owed) {
            self.told = true;
            out.push(self.gap.clone());
        }
    }

    pub fn streamed(&mut self, event: Event, socket: u64, out: &mut Vec<Event>) {
        match self.socket {
            Some(newest) if socket < newest => return,
            Some(newest) if socket > newest => self.doubt(),
            _ => {}
        }
        self.tell_gap(out);
        (self.socket, self.told) = (Some(socket), false);
        out.push(event);
    }
}
