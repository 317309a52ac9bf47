//! The errors for a model that no file matches, which name the nearest families.

use std::cmp::Reverse;

use super::Chooser;
use crate::arch::library::Entry;
use crate::arch::resemblance::mismatches;
use crate::error::{Error, abridged};

/// A family that differs in more kinds of tensor is not worth naming.
const MOST_MISMATCHES: usize = 2;

impl<'a> Chooser<'a> {
    pub(super) fn unknown_head(&self) -> Error {
        Error::invalid(
            &self.config.label,
            format!(
                "the architecture {} is unknown: llama.cpp runs its family, but not with this head",
                self.class.name
            ),
            "To get embeddings from the model without its head, load it with \
             sentence-transformers and save it again.",
        )
    }

    pub(super) fn unknown(&self) -> Error {
        let config = self.config;
        let types = [config.outer_type.as_deref(), config.model_type()];
        let Some(wanted) = config.class().or(types[0]).or(types[1]) else {
            return Error::invalid(
                &config.label,
                "it has neither \"architectures\" nor \"model_type\"",
                "Add the one that the model's publisher gives.",
            );
        };
        let of_its_type = Vec::from_iter(types.into_iter().flat_map(|own| self.of_type(own)));
        let (sign, near) = match of_its_type.is_empty() {
            false => ("its model_type", of_its_type),
            true => ("the names of its tensors", self.with_similar_tensors()),
        };
        let classes = near.iter().filter_map(|entry| entry.file().classes.first());
        let hint = match abridged(classes) {
            none if none.is_empty() => "no known family has its model_type or its tensors".into(),
            classes => format!("by {sign}, the nearest are {classes}"),
        };
        Error::invalid(
            &config.label,
            format!("the architecture {wanted} is unknown; {hint}"),
            "`convert archs` lists the known ones. If it computes the same as one, list it in \
             a file that extends that one, and pass the file's folder with --arch-dir. \
             See docs/architectures.md.",
        )
    }

    /// The families that suit the tensors best, first those that most others build on, then the
    /// simplest.
    fn with_similar_tensors(&self) -> Vec<Entry<'a>> {
        let Some(names) = self.tensor_names.as_deref() else {
            return Vec::new();
        };
        let families = (self.library.entries()).filter(|e| !e.file().model_types.is_empty());
        let mut scored = Vec::from_iter(families.filter_map(|entry| {
            let file = entry.resolve().ok()?;
            let complexity = file.keys.len() + file.checks.len() + file.drop.len();
            let rank = (Reverse(entry.child_count()), complexity);
            Some((mismatches(&file, names), rank, entry))
        }));
        scored.sort_by_key(|&(mismatches, rank, _)| (mismatches, rank));
        let fewest = scored.first().map_or(0, |best| best.0).min(MOST_MISMATCHES);
        let best = scored.into_iter().filter(|scored| scored.0 == fewest);
        best.map(|(.., entry)| entry).collect()
    }
}
