//! The pre-tokenizer names that llama.cpp knows, read from `pre_tokenizers.toml`.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use super::split::Split;
use super::{Result, TokenizerError};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    names: IndexMap<String, PreTokenizer>,
    splits: HashMap<String, Split>,
}

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let parsed = toml::from_str(include_str!("pre_tokenizers.toml"));
    let mut rules: Rules = parsed.expect("a test parses the embedded rules");
    for (name, rule) in &mut rules.names {
        rule.name.clone_from(name);
    }
    rules
});

/// What one value of `tokenizer.ggml.pre` means to llama.cpp. Only BPE vocabularies have one.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PreTokenizer {
    #[serde(skip)]
    pub name: String,
    pub support: Support,
    /// The hand-written behaviour that we do not model. It completes "llama.cpp ...".
    unmodelled: Option<String>,
    splits: Vec<String>,
    flags: Vec<Flag>,
    /// Further spellings at which generation stops.
    pub(super) stops: Vec<String>,
}

/// Which runtimes know a name. llama.cpp build 9222, of May 2026, stands for the older ones.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Support {
    #[default]
    Established,
    /// Build 9222 loads it, but gives other ids for some text. We model the newer behaviour.
    Changed,
    /// Build 9222 refuses it.
    Recent,
    /// Every runtime refuses it in a BPE vocabulary.
    Refused,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Flag {
    /// SentencePiece-style BPE: tokens are plain UTF-8 with `▁` for a space, not GPT-2's bytes.
    RawText,
    /// A piece that is a token becomes that token, whatever the merges say.
    IgnoreMerges,
    /// The same, for runs of newlines only.
    WholeNewlines,
    /// The file need not have merges.
    MergesOptional,
    /// BOS is added unless the file says otherwise.
    AddBos,
    /// BOS is added whatever the file says.
    ForceBos,
    /// There is no BOS unless the file names one.
    NoDefaultBos,
    /// `<mask>` swallows the whitespace before it.
    MaskStripsLeft,
    /// Decoding drops the space before punctuation and some English contractions.
    CleanSpaces,
}

impl PreTokenizer {
    /// In order of preference, which is oldest first. Includes `default`, and the names that are
    /// not [modelled](Self::is_modelled).
    pub fn all() -> impl Iterator<Item = &'static Self> {
        RULES.names.values()
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        RULES.names.get(name)
    }

    /// Whether a runtime loads the name and we predict its ids.
    pub fn is_modelled(&self) -> bool {
        self.unmodelled.is_none() && self.support != Support::Refused
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    /// As a `tokenizer.json` spells them, in the order in which they apply.
    pub fn source_regexes(&self) -> Vec<&'static str> {
        self.splits().map(Split::source_regex).collect()
    }

    fn splits(&self) -> impl Iterator<Item = &'static Split> {
        self.splits.iter().map(|name| &RULES.splits[name])
    }

    /// The pieces within which merges run. None is empty, and together they are the text.
    pub fn split<'a>(&self, text: &'a str) -> Result<Vec<&'a str>> {
        self.require_modelled()?;
        (self.splits()).try_fold(vec![text], |pieces, split| split.apply(&pieces))
    }

    pub(super) fn require_modelled(&self) -> Result<()> {
        if self.is_modelled() {
            return Ok(());
        }
        let behaviour = self.unmodelled.as_deref().unwrap_or("refuses the file");
        Err(TokenizerError::NotModelled(format!(
            "the pre-tokenizer {:?} is not modelled: with it, llama.cpp {behaviour}",
            self.name
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_modelled_name_cuts_text_without_losing_any() {
        let text = "It's  12345 çay\u{3000}中文\r\n\n~\u{1}नमस्ते ";
        for rule in PreTokenizer::all().filter(|rule| rule.is_modelled()) {
            let pieces = rule.split(text).unwrap();
            assert!(pieces.len() > 1, "{}", rule.name);
            assert_eq!(pieces.concat(), text, "{}", rule.name);
        }
    }

    #[test]
    fn the_order_of_the_file_is_the_order_of_preference() {
        let place = |name: &str| {
            PreTokenizer::all()
                .position(|rule| rule.name == name)
                .unwrap()
        };
        assert!(place("llama-bpe") < place("falcon3"));
        assert!(place("qwen2") < place("deepseek-r1-qwen"));
        assert!(place("tiny_aya") < place("cohere2moe"));
    }
}
