//! A token's record is stored encrypted under its key's secret, so that Redis or a backup gives no token away.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::record::Record;

/// What the store holds: a nonce and the encrypted record.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sealed {
    sealed: String,
}

impl Sealed {
    pub fn is_empty(&self) -> bool {
        self.sealed.is_empty()
    }
}

pub(super) struct Seal(LessSafeKey);

impl Seal {
    pub fn new(secret: &SecretString) -> Seal {
        let source = Salt::new(HKDF_SHA256, b"moorline token").extract(secret.expose_secret().as_bytes());
        let key = source.expand(&[], &CHACHA20_POLY1305).expect("one key is within what HKDF can give");
        Seal(LessSafeKey::new(UnboundKey::from(key)))
    }

    /// Applies `change` to the record inside. One that cannot be opened is begun again, which costs one token.
    pub fn change<T>(&self, stored: &mut Sealed, change: impl FnOnce(&mut Record) -> T) -> T {
        let before = self.open(stored).unwrap_or_default();
        let mut record = serde_json::from_slice(&before).unwrap_or_default();
        let answer = change(&mut record);
        let mut after = serde_json::to_vec(&record).expect("a record is plain data");
        // The store writes only what has changed.
        if after != before {
            let nonce: [u8; NONCE_LEN] = rand::random();
            (self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut after))
                .expect("a record is far shorter than the cipher's limit");
            stored.sealed = BASE64_STANDARD.encode([&nonce[..], &after].concat());
        }
        answer
    }

    fn open(&self, stored: &Sealed) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(&stored.sealed).ok()?;
        let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), text).ok()?.to_vec())
    }
}
