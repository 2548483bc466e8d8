//! Two accounts whose keys share one journal, as two tables of one kind do.

use rand::Rng;

use super::world::{OWNERS, World};
use crate::orders::ownership::{Claim, claim};
use crate::orders::saved::Saved;
use crate::orders::tracker::Finding;
use crate::orders::{OrderId, OrderState};
use crate::setup::KeyName;

struct Accounts {
    worlds: [World; 2],
    keys: [KeyName; 2],
    handovers: usize,
}

impl Accounts {
    fn new(seed: u64) -> Accounts {
        let worlds = [0, 1].map(|account| {
            let mut world = World::new(2 * seed + account as u64);
            world.account = account;
            world.is_alone = false;
            world.is_odd = true;
            world
        });
        let key = |venue: &'static str| KeyName {
            venue,
            credential: "main",
            account: String::new(),
            fingerprint: venue.into(),
        };
        Accounts { worlds, keys: ["first", "second"].map(key), handovers: 0 }
    }

    /// Stops the process, and lets either key be the first to ask for each entry. Some are as format 1 has them.
    fn restart(&mut self) {
        let mut entries = Vec::new();
        for (account, world) in self.worlds.iter_mut().enumerate() {
            world.stop_between_steps();
            world.end_process();
            for (id, (owner, entry)) in std::mem::take(&mut world.journal) {
                let mut saved = Saved::read(&entry.body, entry.open).unwrap();
                let was_placed_here = world.placed_by.contains_key(&id);
                saved.key = None;
                if was_placed_here && (saved.end.is_some() || world.rng.random()) {
                    saved.belong_to(&self.keys[account]);
                }
                entries.push((id, owner, entry, saved));
            }
        }
        let mut adopted: [[Vec<(OrderId, Saved)>; OWNERS]; 2] = Default::default();
        for (id, owner, entry, mut saved) in entries {
            let mut taker = self.worlds[0].rng.random_range(0..2);
            match claim(&saved, &self.keys[taker], &self.keys, true) {
                Claim::Ours => {}
                Claim::Unproven(unproven) => saved.unproven = Some(unproven.into()),
                Claim::Theirs => taker = 1 - taker,
                Claim::Nobodys => panic!("{id} is nobody's"),
            }
            self.worlds[taker].journal.insert(id.clone(), (owner, entry));
            adopted[taker][owner].push((id, saved));
        }
        for (world, adopted) in self.worlds.iter_mut().zip(adopted) {
            adopted.into_iter().enumerate().for_each(|(owner, orders)| world.restart(owner, orders));
        }
    }

    /// Asks with each key for the orders that are unproven, as a desk does.
    fn tick(&mut self) {
        self.worlds.iter_mut().for_each(World::tick);
        for account in 0..2 {
            let [own, other] = self.worlds.get_disjoint_mut([account, 1 - account]).unwrap();
            for (id, asked) in std::mem::take(&mut own.unproven_queries) {
                if other.visible(&id).is_none() {
                    let finding = Finding::from(own.row(&id));
                    own.send(move |tracker, now| tracker.handle_queried(&id, Ok(finding), asked, now));
                    continue;
                }
                own.sync();
                let (owner, entry) = own.journal.remove(&id).unwrap();
                let mut saved = own.tracker.orders[&id].saved.clone();
                saved.belong_to(&self.keys[1 - account]);
                other.journal.insert(id.clone(), (owner, entry));
                other.tracker.handle_adopted(owner, id.clone(), saved, other.now);
                own.tracker.handle_handed_over(&id);
                self.handovers += 1;
            }
        }
    }

    fn settle(&mut self) {
        (0..1800).for_each(|_| self.tick());
    }
}

#[test]
fn each_accounts_orders_end_truly_whichever_key_takes_their_entries() {
    let mut handovers = 0;
    for seed in 0..30 {
        println!("seed {seed}");
        let mut accounts = Accounts::new(seed);
        for _ in 0..400 {
            accounts.worlds.iter_mut().for_each(World::act);
            accounts.tick();
            if accounts.worlds[0].rng.random_ratio(1, 80) {
                accounts.restart();
            }
        }
        accounts.settle();
        for world in &mut accounts.worlds {
            world.placed_by.keys().for_each(|id| world.tracker.handle_cancel(id, world.now));
        }
        accounts.settle();
        for world in &accounts.worlds {
            for id in world.placed_by.keys() {
                let truth = world.truth(id).map_or(OrderState::NotSent, |report| report.state);
                let told: Vec<_> = accounts.worlds.iter().filter_map(|world| world.ends.get(id)).collect();
                assert!(
                    !told.is_empty() && told.iter().all(|end| **end == truth),
                    "{id} is {truth}: {told:?}"
                );
            }
            assert!(world.journal.is_empty());
        }
        handovers += accounts.handovers;
    }
    assert!(handovers > 100, "{handovers}");
}
