//! `${NAME}` in the settings, from the environment or a `.env` file.

use std::collections::HashMap;
use std::path::PathBuf;

use super::read_text;

/// The `.env` files are read only if a variable is not in the environment.
pub(super) struct Variables {
    /// In order of precedence.
    pub files: Vec<PathBuf>,
}

impl Variables {
    pub fn expand(&self, mut text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            let (name, after) = rest.split_once('}').ok_or("a `${` has no closing `}`")?;
            expanded.extend([before, self.value(name.trim())?.trim()]);
            text = after;
        }
        Ok(expanded + text)
    }

    fn value(&self, name: &str) -> Result<String, String> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(
                "what is between `${` and `}` must be a variable's name: letters, digits and `_`".into()
            );
        }
        if let Ok(value) = std::env::var(name) {
            return Ok(value);
        }
        for file in self.files.iter().filter(|file| file.is_file()) {
            let text = read_text(file).map_err(|problem| format!("{}: {problem}", file.display()))?;
            let mut values = HashMap::new();
            for entry in dotenvy::from_read_iter(text.as_bytes()) {
                // dotenvy's error quotes the line, which may hold a secret.
                let (key, value) = entry.map_err(|_| {
                    let after = if values.is_empty() {
                        "the first entry".into()
                    } else {
                        format!("the entry after the first {}", values.len())
                    };
                    format!(
                        "{}: {after} is not NAME=value; put quotes around a value with spaces",
                        file.display()
                    )
                })?;
                values.insert(key, value);
            }
            if let Some(value) = values.remove(name) {
                return Ok(value);
            }
            if let Some(other) = values.keys().find(|key| key.eq_ignore_ascii_case(name)) {
                return Err(format!(
                    "{name} is not set, but {} has {other}; use the same letter case",
                    file.display()
                ));
            }
        }
        Err(format!("the variable {name} is not set; export it, or add {name}=... to .env beside this file"))
    }
}
