//! What an architecture file reads, as far as unwrapping a save needs to know.

use std::collections::HashSet;

use super::wrappers::bare_name;

pub const LAYER: &str = "{layer}";
pub const EXPERT: &str = "{expert}";

pub struct Rules<'a> {
    /// `general.architecture`.
    pub architecture: &'a str,
    pub base_prefix: Option<&'a str>,
    /// The names in the tensor rules, with their placeholders.
    pub sources: Vec<&'a str>,
    /// The names that the token embedding may have.
    pub embedding: Vec<&'a str>,
    /// The names that the norm after the last layer may have.
    pub final_norm: Vec<&'a str>,
}

impl Rules<'_> {
    pub(super) fn bare(&self, name: &str) -> String {
        bare_name(name, self.base_prefix)
    }

    /// A test of whether some rule reads a tensor's name.
    pub(super) fn reads(&self) -> impl Fn(&str) -> bool {
        let sources = self.sources.iter().map(|name| self.without_numbers(name));
        let known: HashSet<String> = sources.collect();
        move |name| known.contains(&self.without_numbers(name))
    }

    /// The same for a name in any layer or expert, and for the pattern that stands for them all.
    pub(super) fn without_numbers(&self, name: &str) -> String {
        let bare = self.bare(name);
        let parts = bare.split('.').map(|part| match part {
            _ if part.starts_with('{') || part.parse::<u64>().is_ok() => "#",
            _ => part,
        });
        Vec::from_iter(parts).join(".")
    }
}
