//! Compares a hash with the one that the Hub lists.

use super::failure::Failure;

pub fn check_digest(kind: &str, found: &[u8], listed: &str) -> Result<(), Failure> {
    let found = hex::encode(found);
    match found.eq_ignore_ascii_case(listed) {
        true => Ok(()),
        false => Err(Failure::Unexpected(format!(
            "the download has {kind} {found}, but the Hub lists {listed}"
        ))),
    }
}
