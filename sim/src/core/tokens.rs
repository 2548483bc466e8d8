//! A broker's access tokens and approval keys.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use super::candles::{DAY, Interval, MINUTE};
use super::push_bounded;
use super::rules::BrokerRules;

const KEPT: usize = 1_000;

#[derive(Clone)]
pub struct Token {
    pub text: String,
    pub key: String,
    /// What its reply says.
    pub expires: i64,
    issued: i64,
    dies: i64,
    killed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BadToken {
    Invalid,
    Expired,
}

#[derive(Default)]
pub struct Tokens {
    all: VecDeque<Token>,
    last_reply: HashMap<String, i64>,
    /// Each app key's newest approval key, and when that expires.
    approvals: HashMap<String, (String, i64)>,
    made: u64,
}

fn millis(span: Duration) -> i64 {
    span.as_millis().min(3_650 * DAY as u128) as i64
}

impl Tokens {
    pub fn too_soon(&self, key: &str, rules: &BrokerRules, now: i64) -> bool {
        self.last_reply.get(key).is_some_and(|last| (0..millis(rules.token_interval)).contains(&(now - last)))
    }

    /// The key's token, and whether it is new.
    pub fn issue(&mut self, key: &str, rules: &BrokerRules, now: i64) -> (Token, bool) {
        self.last_reply.insert(key.to_owned(), now);
        let reusable = |token: &&Token| {
            !token.killed && now < token.dies && (now - token.issued).max(0) < millis(rules.same_token_for)
        };
        if let Some(token) = self.all.iter().rfind(|token| token.key == key).filter(reusable) {
            return (token.clone(), false);
        }
        self.kill(|token| rules.new_token_kills_old && token.key == key);
        self.made += 1;
        // Replies state whole seconds.
        let expires = (now + millis(rules.token_lifetime) + 999) / 1_000 * 1_000;
        let seven = Interval::SeoulDay.start_of(Interval::SeoulDay.period_at(now) + 1) + 420 * MINUTE;
        let dies = if rules.token_dies_at_seven { expires.min(seven) } else { expires };
        let text = format!("sim-token-{now:x}-{}", self.made);
        let token = Token { text, key: key.to_owned(), expires, issued: now, dies, killed: false };
        push_bounded(&mut self.all, KEPT, token.clone());
        (token, true)
    }

    pub fn find(&self, text: &str) -> Option<&Token> {
        self.all.iter().rfind(|token| token.text == text)
    }

    /// The app key of a token that is alive.
    pub fn check(&self, text: &str, now: i64) -> Result<&str, BadToken> {
        let token = self.find(text).filter(|token| !token.killed).ok_or(BadToken::Invalid)?;
        if now < token.dies { Ok(&token.key) } else { Err(BadToken::Expired) }
    }

    /// Returns whether any was hit.
    pub fn kill(&mut self, doomed: impl Fn(&Token) -> bool) -> bool {
        let hit = self.all.iter_mut().filter(|token| !token.killed && doomed(token));
        hit.map(|token| token.killed = true).count() > 0
    }

    pub fn expire_all(&mut self) {
        self.all.iter_mut().for_each(|token| token.dies = i64::MIN);
    }

    /// Makes an approval key, which voids the earlier ones.
    pub fn approve(&mut self, key: &str, now: i64) -> String {
        self.made += 1;
        let approval = format!("{:08x}-0000-4000-8000-{:012x}", now as u32, self.made);
        self.approvals.insert(key.to_owned(), (approval.clone(), now + DAY));
        approval
    }

    /// The app key of an approval key that is alive.
    pub fn approved(&self, approval: &str, now: i64) -> Option<&str> {
        let found = self.approvals.iter().find(|(_, (text, expires))| text == approval && now < *expires);
        found.map(|(key, _)| key.as_str())
    }

    pub fn void_approvals(&mut self) {
        self.approvals.clear();
    }
}
