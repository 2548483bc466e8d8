//! The manual against the code. The settings reference has its own tests, beside the settings.

#[rustfmt::skip]
mod snippets;

use std::path::{Path, PathBuf};

use moorline::Settings;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The files with this ending in these folders, and their text.
fn files(folders: &[&str], ending: &str) -> Vec<(PathBuf, String)> {
    let entries = folders.iter().flat_map(|folder| std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap());
    let paths =
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some(ending.as_ref()));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn pages() -> Vec<(PathBuf, String)> {
    files(&["", "docs", "docs/venues"], "md")
}

/// Every fenced block in this language, and its page.
fn blocks(language: &str) -> Vec<(PathBuf, String)> {
    let mut blocks = Vec::new();
    for (page, text) in pages() {
        let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        blocks.extend(
            fenced.filter(|(tag, _)| tag.starts_with(language)).map(|(_, code)| (page.clone(), code.into())),
        );
    }
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn every_rust_snippet_is_part_of_a_file_that_is_compiled() {
    let squeezed = |code: &str| code.split_whitespace().collect::<String>();
    let sources = files(&["examples", "tests/it/runtime/docs"], "rs");
    for (page, code) in blocks("rust") {
        let compiled = sources.iter().any(|(_, source)| squeezed(source).contains(&squeezed(&code)));
        assert!(compiled, "put this, from {}, in an example or in docs/snippets.rs:\n{code}", page.display());
    }
}

#[test]
fn every_toml_snippet_parses_and_has_only_keys_that_exist() {
    for (page, toml) in blocks("toml") {
        // The others are a manifest, or part of a table or of a profile.
        let tables = ["[venues.", "[access]", "[admin]", "[alerts]", "[shared]", "[shares]"];
        let is_settings = tables.iter().any(|table| toml.contains(table));
        for problem in Settings::parse(&toml).err().into_iter().flat_map(|error| error.problems) {
            let wrong = ["unknown key", "found ", "out of range"].iter().any(|words| problem.contains(words));
            assert!(
                !(problem.contains("parse error") || (is_settings && wrong)),
                "{}: {problem}",
                page.display()
            );
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_that_exist() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    for (page, text) in pages() {
        let prose: String = text.split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            let exists = target.exists()
                && (wanted.is_empty() || std::fs::read_to_string(target).is_ok_and(has_heading));
            assert!(exists, "{link} in {}", page.display());
        }
    }
}
