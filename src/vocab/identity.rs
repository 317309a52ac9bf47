//! The kind and the pre-tokenizer name under which a source is written, and how they were found.

use super::encoder::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// The kind has no split rule to choose.
    NotNeeded,
    Hash,
    /// The table names a rule that the loader cannot try.
    HashAlone,
    Structure,
    Ids,
    Architecture,
    Forced,
}

pub struct Identity {
    pub kind: Kind,
    pub name: String,
    evidence: Evidence,
    /// The probes that llama.cpp splits otherwise under this name, if it was tried.
    misses: usize,
}

impl Identity {
    pub(super) fn new(kind: Kind, name: &str, evidence: Evidence) -> Self {
        let name = name.to_owned();
        Self {
            kind,
            name,
            evidence,
            misses: 0,
        }
    }

    pub(super) fn with_misses(self, misses: usize) -> Self {
        Self { misses, ..self }
    }

    /// What to tell the user.
    pub(super) fn note(&self) -> Option<String> {
        let how = match self.evidence {
            Evidence::NotNeeded => return None,
            Evidence::Hash if self.misses > 0 => "found by its hash, but some ids differ",
            Evidence::Structure if self.misses > 0 => "found by its structure, but some ids differ",
            Evidence::Hash => "found by its hash and confirmed by comparing ids",
            Evidence::HashAlone => "found by its hash; its ids cannot be predicted here",
            Evidence::Structure => "found by its structure and confirmed by comparing ids",
            Evidence::Ids => "found by trying known names for one that gives the source's ids",
            Evidence::Architecture => "which this architecture uses",
            Evidence::Forced if self.kind.has_merges() => "given with --pre",
            Evidence::Forced => "given with --pre; runtimes ignore it for this kind of tokenizer",
        };
        Some(format!("pre-tokenizer `{}`, {how}", self.name))
    }
}
