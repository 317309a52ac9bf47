//! Tests that run the program as a user does, on tiny seeded models.

#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod hub_faults;
mod support;
#[cfg(feature = "hub")]
mod update_hashes;
