//! Supervision, the pipeline, the settings and the commands.

mod commands;
mod docs;
mod inline;
mod pipeline;
#[cfg(unix)]
mod pipes;
mod proxies;
mod settings;
mod strategies;
mod supervision;

use std::sync::{Arc, Mutex};

/// What strategies on other threads have done, in order.
#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<String>>>);

impl Diary {
    fn note(&self, what: impl ToString) {
        self.0.lock().unwrap().push(what.to_string());
    }

    fn notes(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn count(&self, start: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|note| note.starts_with(start)).count()
    }
}
