//! The task on a venue's thread that copies out its actors' figures.

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{Note, SAMPLE_EVERY, Sample};
use crate::site::Site;

/// Time for the store to say what other processes have spent. A slower answer shows in the next sample.
const STORE_ANSWERS_IN: Duration = Duration::from_millis(20);

pub(crate) async fn keep_sampling(site: Rc<Site>) {
    let (ledger, reporter) = (&site.pipeline.ledger, &site.pipeline.reporter);
    let mut ticks = interval(SAMPLE_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        if reporter.is_watched() {
            ledger.limiter.borrow_mut().refresh(ledger.clock.now());
            ledger.pump();
            sleep(STORE_ANSWERS_IN).await;
        }
        let now = ledger.clock.now();
        let mut sample = Box::new(Sample {
            clock_offset: ledger.venue_time().duration_since(Timestamp::now()),
            dry_run: site.pipeline.setup.dry_run,
            read_only: site.pipeline.setup.is_read_only(),
            ..Sample::default()
        });
        ledger.log_store();
        sample.quota = ledger.limiter.borrow_mut().sample(now, Timestamp::now());
        sample.problems.extend(ledger.distance_problem());
        sample.quota.halted_since = site.halt.since();
        sample.quota.halted = sample.quota.halted_since.is_some();
        site.pipeline.report_settled(site.pipeline.tally.borrow_mut().sample(&mut sample, now));
        sample.feeds = site.feed.rules.lock().sample(now);
        site.desks.values().for_each(|desk| desk.sample(&mut sample));
        sample.problems.extend(site.desks.values().flat_map(|desk| desk.held_up_owners()));
        reporter.send(Note::Sample { venue: ledger.venue, sample });
    }
}
