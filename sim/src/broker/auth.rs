//! Who is calling, and who may hold a socket.

use super::Dialect;
use crate::Environment;
use crate::core::accounts::Secret;
use crate::core::exchange::Exchange;
use crate::core::http::Request;
use crate::core::sockets::SocketId;
use crate::core::tokens::{BadToken, Token};

#[derive(Clone)]
pub struct Caller {
    pub key: String,
    pub account: usize,
    pub paper: bool,
    /// The address stands for the other service.
    pub misplaced: bool,
}

impl Caller {
    /// Whoever owns an app key, with nothing proved.
    pub fn claimed(exchange: &Exchange, key: &str) -> Option<Self> {
        let account = exchange.desk.accounts.keys.get(key)?.account;
        let environment = exchange.desk.accounts.all[account].environment;
        let misplaced = exchange.rules.address.is_some_and(|address| address != environment);
        Some(Self { key: key.to_owned(), account, paper: environment == Environment::Paper, misplaced })
    }

    /// Whoever was given a request's token, dead or alive.
    pub fn claimed_by_token(exchange: &Exchange, request: &Request) -> Option<Self> {
        Self::claimed(exchange, &exchange.tokens.find(bearer(request)?)?.key)
    }

    pub fn with_secret(exchange: &Exchange, key: &str, secret: &str) -> Option<Self> {
        let known = &exchange.desk.accounts.keys.get(key)?.secret;
        Self::claimed(exchange, key).filter(|_| matches!(known, Secret::Shared(known) if known == secret))
    }

    pub fn with_token(exchange: &mut Exchange, token: &str) -> Result<Self, BadToken> {
        let key = exchange.tokens.check(token, exchange.now().millis);
        let caller = key.and_then(|key| Self::claimed(exchange, key).ok_or(BadToken::Invalid));
        exchange.score.bad_tokens += u64::from(caller.is_err());
        caller
    }

    pub fn token(&self, exchange: &mut Exchange) -> Token {
        let now = exchange.now().millis;
        let (token, new) = exchange.tokens.issue(&self.key, &exchange.rules, now);
        exchange.score.tokens_issued += u64::from(new);
        token
    }

    /// Returns whether the token was this caller's.
    pub fn revoke(&self, exchange: &mut Exchange, text: &str) -> bool {
        exchange.tokens.kill(|token| token.key == self.key && token.text == text)
    }

    /// Gives a socket this key, unless others hold it and keep it.
    pub fn take_socket<D: Dialect>(
        &self,
        exchange: &mut Exchange,
        id: SocketId,
        token: Option<&str>,
    ) -> bool {
        let (hub, rules) = (&mut exchange.hub, &exchange.rules);
        let holders = hub.holding(&self.key);
        let lingering = hub.dropped.get(&self.key).is_some_and(|at| at.elapsed() < rules.key_held_for);
        if !holders.contains(&id) && holders.len() + usize::from(lingering) >= rules.sockets_per_key {
            exchange.score.socket_conflicts += 1;
            if !rules.newest_socket_wins {
                return false;
            }
            if let Some(&oldest) = holders.first() {
                D::eviction().into_iter().for_each(|notice| hub.say(oldest, notice));
                hub.close(oldest, 1000, "Bye");
            }
        }
        hub.open.entry(id).and_modify(|socket| {
            socket.session.key = Some(self.key.clone());
            socket.session.token = token.map(str::to_owned);
            socket.session.accounts = vec![(0, self.account)];
        });
        true
    }
}

pub fn bearer(request: &Request) -> Option<&str> {
    let (scheme, token) = request.header("authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
