//! The page has Korean for what the runtime says.

use std::path::Path;

const CAUSES: &str = include_str!("../../../src/admin/page/causes.js");
const WORDS: &str = include_str!("../../../src/admin/page/words.js");

/// All the Rust under a folder.
fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|kind| kind == "rs") => std::fs::read_to_string(path).unwrap(),
        Err(_) => String::new(),
    }
}

fn product() -> String {
    ["src", "actors/src"].map(|folder| source(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder))).concat()
}

#[test]
fn each_phrase_that_the_page_translates_is_still_said() {
    let product = product();
    let ours = CAUSES.split_once("const OTHERS").unwrap().0;
    let phrases: Vec<_> =
        ours.lines().filter_map(|line| line.strip_prefix("  [\"")?.split('"').next()).collect();
    assert!(phrases.len() > 30);
    let is_gone = |phrase: &&str| phrase.split("{}").any(|piece| !product.contains(piece));
    let gone: Vec<_> = phrases.into_iter().filter(is_gone).collect();
    assert!(gone.is_empty(), "reword these in src/admin/page/causes.js too: {gone:#?}");
}

#[test]
fn each_kind_of_problem_has_words_on_the_page_and_a_row_in_the_manual() {
    let product = product();
    let names = product.split_once("named!(Trouble {").unwrap().1.split_once("});").unwrap().0;
    let kinds: Vec<_> = names.split('"').skip(1).step_by(2).collect();
    assert!(kinds.len() > 20);
    for kind in kinds {
        assert!(WORDS.contains(&format!("    {kind}: [")), "src/admin/page/words.js lacks {kind}");
        assert!(include_str!("../../../docs/monitoring.md").contains(&format!("`{kind}`")), "{kind}");
    }
}
