//! `[prefixes]`: the modules that hold a projector's weights, whose names differ between saves.

use super::names::SourceNames;
use super::schema::Architecture;
use crate::source::save::class::MEDIA_PARTS;

impl Architecture {
    /// The patterns of the tensors that lie under any spelling of a prefix.
    pub(super) fn prefixed_tensors(&self) -> Vec<String> {
        let spellings = self.prefixes.values().flat_map(|spellings| &spellings.0);
        let patterns = spellings.flat_map(|prefix| [prefix.clone(), format!("{prefix}.*")]);
        patterns.collect()
    }

    /// The patterns of the tensors that a projector's file must use or drop.
    pub(super) fn projector_tensors(&self) -> Vec<String> {
        let usual = MEDIA_PARTS.iter().map(|part| part.to_string());
        usual.chain(self.prefixed_tensors()).collect()
    }

    /// Replaces each `{prefix}` in the rules by the first spelling that the checkpoint has.
    pub(super) fn spell_prefixes(&mut self, names: &SourceNames) {
        for (prefix, spellings) in &self.prefixes {
            let is_used = |it: &&String| names.has(it) || names.has_any(&format!("{it}.*"));
            let Some(spelling) = spellings.0.iter().find(is_used).or(spellings.0.first()) else {
                continue;
            };
            let placeholder = format!("{{{prefix}}}");
            let spelt = |name: &str| name.replace(&placeholder, spelling);
            let rules = self.tensors.values_mut().flat_map(|rules| &mut rules.0);
            let sources = rules.flat_map(|rule| &mut rule.from.0);
            let twins = self.drop.values_mut().flat_map(|rule| &mut rule.if_equal);
            sources.chain(twins).for_each(|name| *name = spelt(name));
            let drops = std::mem::take(&mut self.drop).into_iter();
            self.drop = drops.map(|(name, rule)| (spelt(&name), rule)).collect();
        }
    }
}
