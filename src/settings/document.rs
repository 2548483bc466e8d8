//! A settings file's text and place, and its reading as TOML.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use config::{File, FileFormat, Map, Source, Value};

use super::SettingsError;
use super::table::{Reading, Table};
use super::variables::Variables;

const LARGEST_FILE: u64 = 4 << 20;

/// What the parser says of a mistake that people often make, and what to do about it.
const ADVICE: [(&str, &str); 6] = [
    ("leading zero", "a code such as \"005930\" goes in quotes"),
    ("invalid date", "an account's number, such as \"12345678-01\", goes in quotes"),
    ("escaped value", WINDOWS_PATH),
    ("unicode value", WINDOWS_PATH),
    ("no value", "write key = value on one line, without a pasted line break"),
    ("literal string", "text goes between two straight quotes, on one line"),
];
const WINDOWS_PATH: &str = "a path with `\\` goes in single quotes";

/// Reads a small text file. Windows PowerShell's `>` writes UTF-16, which its byte order mark shows.
pub(super) fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)) {
        Ok(length) if length as u64 > LARGEST_FILE => {
            Err("it is larger than 4 MiB, which no settings file needs".into())
        }
        Ok(_) => match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
            _ => Err("it is not UTF-8 text; save it as UTF-8".into()),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err("it does not exist".into()),
        Err(error) => Err(format!("it cannot be read: {error}")),
    }
}

/// Parses TOML. The error gives the place and the cause, but not the line, which may hold a secret.
pub(super) fn parse_toml(text: &str) -> Result<Map<String, Value>, String> {
    File::from_str(text, FileFormat::Toml).collect().map_err(|error| {
        let message = error.to_string();
        let is_quoted =
            |line: &&str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
        let (quoted, said): (Vec<_>, Vec<_>) =
            message.lines().filter(|line| !line.is_empty()).partition(is_quoted);
        let said = said.join(": ");
        let is_pasted = |c: char| !c.is_ascii() && (c.is_whitespace() || "\u{200b}\u{feff}“”‘’".contains(c));
        let advice = match quoted.concat().chars().find(|c| is_pasted(*c)) {
            Some(c) => Some(format!(
                "the line holds U+{:04X}, a curly quote or a special space; retype it",
                c as u32
            )),
            None => {
                ADVICE.iter().find(|(cause, _)| said.contains(cause)).map(|(_, advice)| advice.to_string())
            }
        };
        advice.into_iter().fold(said, |said, advice| format!("{said}; {advice}"))
    })
}

pub(super) struct Document {
    text: String,
    /// Its name in messages.
    pub file: String,
    /// Its name in the order journal.
    pub identity: String,
    /// What tells the file from any other, wherever it is moved to.
    pub file_id: Option<String>,
    /// Where its relative paths begin.
    folder: PathBuf,
}

/// A move within a file system keeps a file's inode and its time of birth. A copy has neither.
fn file_id(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    let born = metadata.created().or_else(|_| metadata.modified()).ok()?;
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
    #[cfg(not(unix))]
    let inode = 0;
    Some(format!("{inode} {}", born.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos()))
}

impl Document {
    pub fn open(path: &Path) -> Result<Document, SettingsError> {
        let file = path.display().to_string();
        let text = read_text(path).map_err(|problem| {
            let advice =
                if path.exists() { "" } else { "; `moorline init VENUE` or `moorline init sim` writes one" };
            SettingsError { file: file.clone(), problems: vec![problem + advice] }
        })?;
        // One file must have one identity, by whichever path it is reached.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let identity = path.canonicalize().unwrap_or_else(|_| absolute.clone()).display().to_string();
        let folder = absolute.parent().map(Path::to_owned).unwrap_or_default();
        Ok(Document { text, file, identity, file_id: file_id(path), folder })
    }

    pub fn from_text(text: &str) -> Document {
        Document {
            text: text.into(),
            file: "the settings text".into(),
            identity: "(text)".into(),
            file_id: None,
            folder: ".".into(),
        }
    }

    /// Gives `read` the top-level table, and fails if that found any problem.
    pub fn read<T>(&self, read: impl FnOnce(&mut Table<'_>) -> T) -> Result<T, SettingsError> {
        let failure = |problems| SettingsError { file: self.file.clone(), problems };
        let entries = parse_toml(&self.text).map_err(|problem| failure(vec![problem]))?;
        let variables = Variables::from_files([self.folder.join(".env"), ".env".into()]);
        let reading = Reading { variables, folder: self.folder.clone(), problems: Default::default() };
        let value = read(&mut Table::new(String::new(), entries, &reading));
        let problems = reading.problems.into_inner();
        if problems.is_empty() { Ok(value) } else { Err(failure(problems)) }
    }
}
