//! Who may be served: whoever has the key, or with no key, anything but a web page from elsewhere.

use std::net::IpAddr;

use anyhow::ensure;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::error::{ApiError, Result};

pub enum Access {
    /// The key's digest, so that comparing takes the same time whatever the key's length.
    Key([u8; 32]),
    ThisMachine,
    /// The operator has waived the key.
    AnyMachine,
}

impl Access {
    pub fn new(address: IpAddr, key: Option<String>, waives_key: bool) -> anyhow::Result<Self> {
        let Some(key) = key else {
            ensure!(
                waives_key || address.to_canonical().is_loopback(),
                "{address} can be reached from other machines; set TRIEAGE_API_KEY, or add --no-api-key to serve anyone"
            );
            return Ok(if waives_key { Self::AnyMachine } else { Self::ThisMachine });
        };
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "TRIEAGE_API_KEY is empty, or holds a space or a character that is not ASCII; set another key, or unset it"
        );
        Ok(Self::Key(Sha256::digest(key).into()))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if let Self::Key(key) = self {
            let (scheme, given) = header(AUTHORIZATION).and_then(|value| value.split_once(' ')).unwrap_or_default();
            let is_right = scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(given.trim())[..].ct_eq(key).into();
            let message = "the API key is missing or wrong; send `Authorization: Bearer KEY`";
            return if is_right { Ok(()) } else { Err(ApiError::new(StatusCode::UNAUTHORIZED, message)) };
        }

        // A browser names the page's origin in every POST. A page can also point its own domain at this machine and
        // so be of the same origin, which shows only in the host's name.
        let (host, origin) = (header(HOST), header(ORIGIN));
        let is_other_page = origin.is_some_and(|origin| origin.split_once("://").map(|(_, host)| host) != host);
        let names_matter = origin.is_some() || matches!(self, Self::ThisMachine);
        let message = if is_other_page {
            "a server with no key answers no page of another origin; set TRIEAGE_API_KEY and call it from a program"
        } else if names_matter && host.is_some_and(is_domain) {
            "a server with no key answers only as localhost or by IP address; use one of those, or set TRIEAGE_API_KEY"
        } else {
            return Ok(());
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, message))
    }
}

/// Whether someone else could own this host's name.
fn is_domain(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return true };
    let name = authority.host();
    !name.eq_ignore_ascii_case("localhost") && name.trim_matches(['[', ']']).parse::<IpAddr>().is_err()
}
