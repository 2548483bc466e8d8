//! The upgrade of a state directory from format 1.

use std::fs::File;

use rusqlite::Connection;

use super::*;

const DATABASES: [&str; 2] = ["limits.db", "orders.db"];

fn formats(rig: &Rig) -> [u32; 2] {
    DATABASES.map(|name| {
        let database = Connection::open(rig.folder().join("state").join(name)).unwrap();
        database.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
    })
}

#[test]
fn nothing_is_upgraded_while_a_process_of_the_older_release_runs() {
    let rig = Rig::new(Sim::builder().quiet());
    let state = rig.folder().join("state");
    std::fs::create_dir_all(state.join("processes")).unwrap();
    let older = File::create(state.join("processes/4242-0badcafe")).unwrap();
    older.lock().unwrap();

    let error = rig.runtime(&rig.public(Venue::Upbit, "")).start().err().unwrap().to_string();
    assert!(error.contains("an older Moorline still uses it (process 4242)"), "{error}");
    assert_eq!(formats(&rig), [0, 0]);

    drop(older);
    rig.start(&rig.public(Venue::Upbit, "")).stop();
    assert_eq!(formats(&rig), [2, 2]);
}
