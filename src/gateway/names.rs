//! The names that bots' shares of the quota and their telemetry go by.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use moorline_actors::hub::KeySetup;
use moorline_actors::venue::intern;
use parking_lot::Mutex;

/// A name is kept for good and becomes a series of the metrics, so bots beyond this many share one.
const MOST_NAMES: usize = 128;
const OTHERS: &str = "(other bots)";

/// What a call shows of its sender, apart from its key.
#[derive(Clone)]
pub(super) struct Badge {
    /// From its port, its path or its header.
    pub name: Option<String>,
    pub peer: IpAddr,
}

pub(crate) fn is_usable(name: &str) -> bool {
    (1..=40).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_')
}

pub(super) struct Names(Mutex<HashSet<&'static str>>);

impl Names {
    /// The names that the file gives to ports and to keys always have their place.
    pub fn new<'a>(ports: impl Iterator<Item = &'a str>, keys: &[Arc<KeySetup>]) -> Names {
        let keys = keys.iter().map(|key| intern(&name_of_key(key)));
        Names(Mutex::new(ports.map(intern).chain(keys).collect()))
    }

    pub fn of(&self, badge: &Badge, key: Option<&KeySetup>) -> &'static str {
        let (name, most) = match (&badge.name, key) {
            (Some(name), _) => (name.to_ascii_lowercase(), MOST_NAMES),
            (None, None) => (format!("from-{}", badge.peer), MOST_NAMES),
            // Each mistyped key and each new token makes a name, and these must leave room for the others.
            (None, Some(key)) => (name_of_key(key), MOST_NAMES / 2),
        };
        let mut names = self.0.lock();
        match names.get(name.as_str()) {
            Some(known) => known,
            None if names.len() >= most => OTHERS,
            None => {
                let name = intern(&name);
                names.insert(name);
                name
            }
        }
    }
}

fn name_of_key(key: &KeySetup) -> String {
    format!("key-{}", key.unlisted.as_ref().map_or(key.name, |hash| &hash[..8]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_bounded_and_never_show_a_key() {
        let main = Arc::new(KeySetup { name: "main", unlisted: None, ..KeySetup::guest("") });
        let names = Names::new(["listed"].into_iter(), std::slice::from_ref(&main));
        let badge = |name: Option<&str>| Badge { name: name.map(Into::into), peer: [127, 0, 0, 1].into() };
        let by_key = |number| names.of(&badge(None), Some(&KeySetup::guest(&format!("private-{number}"))));
        let mut seen: HashSet<_> = (0..1000).map(by_key).collect();
        assert!(seen.contains(OTHERS) && seen.iter().all(|name| !name.contains("private")));
        assert_ne!(by_key(0), OTHERS);
        assert_eq!(names.of(&badge(Some("late")), None), "late");
        seen.extend((0..1000).map(|number| names.of(&badge(Some(&format!("bot{number}"))), None)));
        assert_eq!(seen.len(), MOST_NAMES - 2);
        assert_eq!(names.of(&badge(Some("Listed")), None), "listed");
        assert_eq!(names.of(&badge(None), Some(&main)), "key-main");
    }
}
