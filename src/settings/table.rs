//! Reads one TOML table strictly, and collects every problem instead of stopping at the first.
//!
//! The `config` crate's own accessors coerce between types, so its values are read here by their kind.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Map, Value, ValueKind};
use rust_decimal::Decimal;
use secrecy::SecretString;

use super::variables::Variables;

pub(super) const TENTH: Duration = Duration::from_millis(100);
pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const DAY: Duration = Duration::from_secs(86_400);

/// What all the tables of a file share.
pub(super) struct Reading {
    pub variables: Variables,
    /// Where relative paths begin.
    pub folder: PathBuf,
    pub problems: RefCell<Vec<String>>,
}

/// Whatever has not been taken from it when it is dropped is reported as unknown.
pub(super) struct Table<'a> {
    path: String,
    entries: Vec<(String, Value)>,
    known: Vec<&'static str>,
    reading: &'a Reading,
}

fn describe(kind: &ValueKind) -> &'static str {
    match kind {
        ValueKind::Boolean(_) => "true or false",
        ValueKind::Float(_) => "a fraction",
        ValueKind::String(_) => "text in quotes",
        ValueKind::Table(_) => "a table",
        ValueKind::Array(_) => "a list",
        _ => "a whole number",
    }
}

/// A bound as one would write it in the file.
fn in_one_unit(span: &Duration) -> String {
    let millis = span.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let whole = units.into_iter().find(|(unit, _)| millis.is_multiple_of(*unit) && millis >= *unit);
    let (unit, name) = whole.unwrap_or((1, "ms"));
    format!("{}{name}", millis / unit)
}

/// Says which of `choices` was probably meant, or else lists them.
pub(super) fn hint(given: &str, choices: &[&str]) -> String {
    let scored =
        choices.iter().map(|choice| (strsim::damerau_levenshtein(&given.to_lowercase(), choice), choice));
    match scored.min().filter(|(distance, _)| *distance <= 2) {
        Some((_, choice)) => format!("did you mean `{choice}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

impl<'a> Table<'a> {
    pub fn new(path: String, entries: Map<String, Value>, reading: &'a Reading) -> Table<'a> {
        let mut entries: Vec<_> =
            entries.into_iter().map(|(key, value)| (key.trim().to_owned(), value)).collect();
        entries.sort_by_key(|(key, _)| key.to_lowercase());
        let mut table = Table { path, entries: Vec::new(), known: Vec::new(), reading };
        entries.dedup_by(|(key, _), (earlier, _)| {
            let twice = key.eq_ignore_ascii_case(earlier);
            if twice {
                table.problem(key, "it is given twice, in different letter case; keep one");
            }
            twice
        });
        table.entries = entries;
        table
    }

    pub fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    pub fn problem(&self, key: &str, what: impl Display) {
        self.reading.problems.borrow_mut().push(format!("{}: {what}", self.path_to(key).escape_debug()));
    }

    /// Checks the name that the user gave this table, and blames `key`.
    pub fn check_name(&self, key: &str, name: &str) {
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') {
            self.problem(
                key,
                format_args!("{name:?} is not a usable name; use letters, digits, `-` and `_`"),
            );
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| name.eq_ignore_ascii_case(key))
    }

    /// The rest of the table cannot be judged, so it is not reported.
    pub fn abandon(&mut self) {
        self.entries.clear();
    }

    fn take(&mut self, key: &'static str) -> Option<ValueKind> {
        self.known.push(key);
        let index = self.entries.iter().position(|(name, _)| name.eq_ignore_ascii_case(key))?;
        Some(self.entries.remove(index).1.kind)
    }

    /// The value itself is never quoted, since it may be a secret.
    fn wrong<T>(&self, key: &str, found: &ValueKind, wanted: &str) -> Option<T> {
        self.problem(key, format_args!("found {}; write {wanted}", describe(found)));
        None
    }

    fn expand(&self, key: &str, text: &str) -> Option<String> {
        self.reading.variables.expand(text).map_err(|problem| self.problem(key, problem)).ok()
    }

    pub fn text(&mut self, key: &'static str) -> Option<String> {
        match self.take(key)? {
            ValueKind::String(text) => Some(self.expand(key, &text)?.trim().to_owned()),
            other => self.wrong(key, &other, "text in quotes"),
        }
    }

    /// Text for which an empty value, as from a variable that was left blank, would pass unnoticed.
    pub fn filled_text(&mut self, key: &'static str) -> Option<String> {
        let text = self.text(key)?;
        if text.is_empty() {
            self.problem(key, "it is empty; give it a value");
        }
        Some(text).filter(|text| !text.is_empty())
    }

    pub fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        let text = self.filled_text(key)?;
        self.resolve(&text).map_err(|problem| self.problem(key, problem)).ok()
    }

    /// A path begins at the settings file, or with `~` at the user's home.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, &'static str> {
        // In double quotes, "C:\temp\new" holds a tab and a line break.
        if path.contains(char::is_control) {
            return Err("it holds a tab or a line break; a path with `\\` goes in single quotes");
        }
        Ok(match Path::new(path).strip_prefix("~").ok().zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => self.reading.folder.join(path),
        })
    }

    /// Refuses a key that this build cannot honour. True if it is there.
    #[cfg(not(all(feature = "gateway", feature = "redis")))]
    pub fn needs_feature(&mut self, key: &'static str, feature: &str) -> bool {
        let given = self.take(key).is_some();
        if given {
            self.problem(key, format_args!("build with the cargo feature `{feature}` for this"));
        }
        given
    }

    /// A list of texts; empty if there is none.
    pub fn texts(&mut self, key: &'static str) -> Vec<String> {
        const WANTED: &str = "a list of texts in quotes, such as [\"a\", \"b\"]";
        let text = |table: &Table<'_>, item: Value| match item.kind {
            ValueKind::String(text) => Some(table.expand(key, &text)?.trim().to_owned()),
            other => table.wrong(key, &other, WANTED),
        };
        match self.take(key) {
            Some(ValueKind::Array(items)) => items.into_iter().filter_map(|item| text(self, item)).collect(),
            Some(other) => self.wrong(key, &other, WANTED).unwrap_or_default(),
            None => Vec::new(),
        }
    }

    pub fn secret(&mut self, key: &'static str) -> Option<SecretString> {
        if !self.has(key) {
            self.problem(
                key,
                format_args!("missing; add {key} = \"${{NAME}}\" and put NAME in the environment or in .env"),
            );
        }
        let text = self.filled_text(key)?;
        // A private key in PEM has spaces and lines of its own.
        if !text.contains("-----BEGIN") && !text.chars().all(|c| c.is_ascii_graphic()) {
            self.problem(
                key,
                "it holds a space, a line break or a character that no key has; paste it again",
            );
        }
        Some(text.into())
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        match self.take(key)? {
            ValueKind::Boolean(value) => Some(value),
            other => self.wrong(key, &other, "true or false, without quotes"),
        }
    }

    fn within<T: PartialOrd, D: Display>(
        &self,
        key: &str,
        value: T,
        range: &RangeInclusive<T>,
        show: impl Fn(&T) -> D,
    ) -> Option<T> {
        if !range.contains(&value) {
            self.problem(
                key,
                format_args!(
                    "{} is out of range; use {} to {}",
                    show(&value),
                    show(range.start()),
                    show(range.end())
                ),
            );
        }
        Some(value).filter(|value| range.contains(value))
    }

    pub fn integer(&mut self, key: &'static str, range: RangeInclusive<i64>) -> Option<u64> {
        match self.take(key)? {
            ValueKind::I64(value) => self.within(key, value, &range, i64::clone).map(i64::unsigned_abs),
            other => self.wrong(key, &other, "a whole number, without quotes"),
        }
    }

    fn number_from(&self, key: &str, kind: ValueKind, range: &RangeInclusive<f64>) -> Option<f64> {
        match kind {
            ValueKind::I64(value) => self.within(key, value as f64, range, f64::clone),
            ValueKind::Float(value) => self.within(key, value, range, f64::clone),
            other => self.wrong(key, &other, "a number, without quotes"),
        }
    }

    pub fn number(&mut self, key: &'static str, range: RangeInclusive<f64>) -> Option<f64> {
        let kind = self.take(key)?;
        self.number_from(key, kind, &range)
    }

    pub fn duration(&mut self, key: &'static str, range: RangeInclusive<Duration>) -> Option<Duration> {
        const WANTED: &str = "a duration with its unit, in quotes, such as \"500ms\", \"5s\" or \"2m\"";
        let text = match self.take(key)? {
            ValueKind::String(text) => self.expand(key, &text)?,
            other => return self.wrong(key, &other, WANTED),
        };
        let parsed = humantime::parse_duration(&text.trim().to_lowercase());
        let value = parsed
            .map_err(|_| self.problem(key, format_args!("{text:?} is not a duration; write {WANTED}")))
            .ok()?;
        self.within(key, value, &range, in_one_unit)
    }

    pub fn table_from(&self, key: &str, kind: Option<ValueKind>) -> Table<'a> {
        let entries = match kind {
            Some(ValueKind::Table(entries)) => Some(entries),
            Some(other) => self.wrong(key, &other, &format!("a table, [{}]", self.path_to(key))),
            None => None,
        };
        Table::new(self.path_to(key), entries.unwrap_or_default(), self.reading)
    }

    /// An empty table if there is none.
    pub fn table(&mut self, key: &'static str) -> Table<'a> {
        let kind = self.take(key);
        self.table_from(key, kind)
    }

    fn each<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&Table<'a>, &str, ValueKind) -> Option<T>,
    ) -> Vec<(String, T)> {
        let mut table = self.table(key);
        let entries = std::mem::take(&mut table.entries).into_iter();
        entries
            .filter_map(|(name, value)| read(&table, &name, value.kind).map(|value| (name, value)))
            .collect()
    }

    /// A table of tables, whose names are the user's.
    pub fn tables(&mut self, key: &'static str) -> Vec<(String, Table<'a>)> {
        self.each(key, |table, name, kind| Some(table.table_from(name, Some(kind))))
    }

    /// A table of texts, whose names are the user's.
    #[cfg(feature = "gateway")]
    pub fn named_texts(&mut self, key: &'static str) -> Vec<(String, String)> {
        self.each(key, |table, name, kind| match kind {
            ValueKind::String(text) => table.expand(name, text.trim()),
            other => table.wrong(name, &other, "text in quotes"),
        })
    }

    pub fn numbers(&mut self, key: &'static str, range: RangeInclusive<f64>) -> Vec<(String, f64)> {
        self.each(key, |table, name, kind| table.number_from(name, kind, &range))
    }

    /// Sums of money by currency, such as `{ USDT = "100.5" }`.
    pub fn sums(&mut self, key: &'static str) -> Vec<(String, Decimal)> {
        const WANTED: &str = "a sum in quotes, such as \"100.5\", so that it stays exact";
        if self
            .entries
            .iter()
            .any(|(name, value)| name.eq_ignore_ascii_case(key) && !matches!(value.kind, ValueKind::Table(_)))
        {
            let found = self.take(key).unwrap_or_default();
            return self.wrong(key, &found, "it by currency, such as { USDT = \"100\" }").unwrap_or_default();
        }
        let sums = self.each(key, |table, name, kind| {
            let sum = match &kind {
                ValueKind::I64(value) => Some(Decimal::from(*value)),
                ValueKind::String(text) => Decimal::from_str_exact(table.expand(name, text)?.trim()).ok(),
                other => return table.wrong(name, other, WANTED),
            };
            let sum = sum.filter(|sum| *sum >= Decimal::ZERO);
            sum.or_else(|| {
                table.problem(name, format_args!("it is not a sum of zero or more; write {WANTED}"));
                None
            })
        });
        sums.into_iter().map(|(currency, sum)| (currency.to_ascii_uppercase(), sum)).collect()
    }

    /// A value whose shape is not ours to judge, with its variables filled in.
    pub fn free(&mut self, key: &'static str) -> Option<serde_json::Value> {
        let kind = self.take(key)?;
        Some(self.json(key, kind))
    }

    /// Tables whose keys are not ours to judge, with their variables filled in and their types kept.
    pub fn free_tables(&mut self, key: &'static str) -> Vec<(String, serde_json::Value)> {
        self.each(key, |table, name, kind| match kind {
            ValueKind::Table(_) => Some(table.json(name, kind)),
            other => table.wrong(name, &other, &format!("a table, [{}]", table.path_to(name))),
        })
    }

    fn json(&self, key: &str, kind: ValueKind) -> serde_json::Value {
        match kind {
            ValueKind::Boolean(value) => value.into(),
            ValueKind::I64(value) => value.into(),
            ValueKind::U64(value) => value.into(),
            ValueKind::Float(value) => value.into(),
            ValueKind::String(text) => self.expand(key, text.trim()).into(),
            ValueKind::Array(items) => items.into_iter().map(|item| self.json(key, item.kind)).collect(),
            ValueKind::Table(entries) => entries
                .into_iter()
                .map(|(name, value)| (name.clone(), self.json(&format!("{key}.{name}"), value.kind)))
                .collect(),
            _ => serde_json::Value::Null,
        }
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        for (key, _) in &self.entries {
            self.problem(key, format_args!("unknown key; {}", hint(key, &self.known)));
        }
    }
}
