//! Tests that run the program as a user does, on tiny seeded models.

mod adapters;
mod arch_fields;
mod arch_files;
mod convert;
mod encoder_settings;
#[cfg(feature = "hub")]
mod hub;
#[cfg(feature = "hub")]
mod hub_faults;
mod importance;
mod inputs;
mod quantize;
#[cfg(feature = "hub")]
mod remote;
mod support;
mod tokenize;
#[cfg(feature = "hub")]
mod update_hashes;
mod verify;
mod vocab;
