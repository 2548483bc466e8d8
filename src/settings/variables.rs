//! `${NAME}` in the settings, from the environment or a `.env` file.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::document::read_text;

/// Stands in for `$`, since dotenvy would read `pa$word` as `pa` and an empty variable. It comes through whole
/// only where `$` is plain text: in single quotes, or after a `\`.
const DOLLAR: &str = "\\n\0";

/// A `.env` file's values. `None` is one that tools read in different ways.
type Entries = HashMap<String, Option<String>>;

/// The `.env` files, in order of precedence. Each is read when a variable is first sought in it.
pub(super) struct Variables([(PathBuf, OnceCell<Result<Entries, String>>); 2]);

impl Variables {
    pub fn from_files(files: [PathBuf; 2]) -> Variables {
        Variables(files.map(|file| (file, OnceCell::new())))
    }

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
        for (file, entries) in &self.0 {
            let (entries, file) = (entries.get_or_init(|| read(file)), file.display());
            let entries = entries.as_ref().map_err(|problem| format!("{file}: {problem}"))?;
            if let Some(value) = entries.get(name) {
                return value.clone().ok_or_else(|| {
                    format!("{file}: {name} holds a `$`, which may mean a variable; put its value in single quotes")
                });
            }
            if let Some(other) = entries.keys().find(|key| key.eq_ignore_ascii_case(name)) {
                return Err(format!("{name} is not set, but {file} has {other}; use the same letter case"));
            }
        }
        Err(format!("the variable {name} is not set; export it, or add {name}=... to .env beside this file"))
    }
}

fn read(file: &Path) -> Result<Entries, String> {
    if !file.is_file() {
        return Ok(Entries::new());
    }
    // dotenvy refuses a last line that ends in a space, hence the line break.
    let text = read_text(file)?.replace('$', DOLLAR) + "\n";
    let entries = dotenvy::from_read_iter(text.as_bytes()).map(|entry| {
        let (name, value) = entry.map_err(|error| malformed(&text, &error))?;
        Ok((name, Some(value.replace(DOLLAR, "$")).filter(|value| !value.contains('\0'))))
    });
    entries.collect()
}

/// dotenvy's own message quotes the line, which may hold a secret.
fn malformed(text: &str, error: &dotenvy::Error) -> String {
    let start = match error {
        dotenvy::Error::LineParse(part, _) => text.rfind(part.as_str()),
        _ => None,
    };
    let line = start.map_or("a line".into(), |start| format!("line {}", text[..start].split('\n').count()));
    format!("{line} is not NAME=value; a value with spaces, `\\` or line breaks goes in single quotes")
}
