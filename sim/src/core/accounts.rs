//! Accounts, their keys and their money.

use std::collections::{BTreeMap, HashMap};

use ring::signature::{ED25519, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey, VerificationAlgorithm};
use rust_decimal::Decimal;
use spki::{Document, ObjectIdentifier, SubjectPublicKeyInfoRef};

use super::market::Market;
use crate::{ACCOUNT_NUMBER, Environment, HTS_ID, SimError};

/// An account's holding of one asset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    /// What can be spent.
    pub free: Decimal,
    /// What open orders hold.
    pub locked: Decimal,
}

pub enum Secret {
    Shared(String),
    Public(UnparsedPublicKey<Vec<u8>>),
}

impl Secret {
    pub fn from_public_pem(pem: &str) -> Result<Self, SimError> {
        const ED25519_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
        const RSA_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
        let parse = || {
            let (_, document) = Document::from_pem(pem.trim()).ok()?;
            let info: SubjectPublicKeyInfoRef = document.decode_msg().ok()?;
            let algorithm: &'static dyn VerificationAlgorithm = match info.algorithm.oid {
                ED25519_ID => &ED25519,
                RSA_ID => &RSA_PKCS1_2048_8192_SHA256,
                _ => return None,
            };
            Some(Secret::Public(UnparsedPublicKey::new(
                algorithm,
                info.subject_public_key.as_bytes()?.to_vec(),
            )))
        };
        parse()
            .ok_or_else(|| SimError::Invalid("give an Ed25519 or RSA key as `BEGIN PUBLIC KEY` PEM".into()))
    }
}

pub struct Key {
    pub account: usize,
    pub secret: Secret,
}

pub struct Account {
    pub name: String,
    pub balances: BTreeMap<String, Balance>,
    pub environment: Environment,
    /// Ten digits.
    pub number: String,
    pub hts_id: String,
}

#[derive(Default)]
pub struct Accounts {
    pub all: Vec<Account>,
    pub keys: HashMap<String, Key>,
}

impl Accounts {
    pub fn named(&self, name: &str) -> Result<usize, SimError> {
        let found = self.all.iter().position(|account| account.name == name);
        found.ok_or_else(|| SimError::unknown("account", name, "`Sim::add_key` opens one"))
    }

    /// Adds a key, and opens its account with ample funds if it is new.
    pub fn add_key(&mut self, account: &str, key: &str, secret: Secret, market: &Market) {
        let account = self.named(account).unwrap_or_else(|_| {
            let assets =
                market.symbols.iter().flat_map(|symbol| [&symbol.listing.base, &symbol.listing.quote]);
            let funds = |asset: &String| {
                let free: i64 = match asset.as_str() {
                    "KRW" => 100_000_000_000,
                    "USDT" => 100_000_000,
                    _ => 100_000,
                };
                (asset.clone(), Balance { free: free.into(), locked: Decimal::ZERO })
            };
            self.all.push(Account {
                name: account.to_owned(),
                balances: assets.map(funds).collect(),
                environment: Environment::Live,
                number: ACCOUNT_NUMBER.replace('-', ""),
                hts_id: HTS_ID.to_owned(),
            });
            self.all.len() - 1
        });
        self.keys.insert(key.to_owned(), Key { account, secret });
    }

    pub fn balance(&mut self, account: usize, asset: &str) -> &mut Balance {
        self.all[account].balances.entry(asset.to_owned()).or_default()
    }
}
