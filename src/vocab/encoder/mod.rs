//! Turns text into ids as the source model does, from its tokenizer files alone.

mod assembly;
mod charsmap;
mod kind;
mod matching;
mod panics;
mod unigram;

use std::collections::BTreeMap;

use serde_json::Value;
use tokenizers::{
    AddedToken, NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString,
    PreTokenizer, Tokenizer,
};

pub use kind::Kind;
pub(super) use panics::catching;

use super::files::{self, Definition, Frame, SPACE_MARK, Settings};
use crate::error::Result;
use crate::source::Repository;
use assembly::{Algorithm, MergeList};
use kind::BYTE_LEVEL_SPACE;

pub struct Encoder {
    /// What messages call the file with the vocabulary.
    pub(super) file: String,
    pub(super) engine: Tokenizer,
    algorithm: Algorithm,
    /// The kind to write, unless a pre-tokenizer name calls for merges.
    pub(super) kind: Kind,
    pub(super) merges: MergeList,
    pub(super) scores: Option<Vec<f32>>,
    pub(super) unknown_id: Option<u32>,
    pub(super) added_tokens: BTreeMap<u32, AddedToken>,
    /// One more than the last id.
    pub token_count: usize,
    normalizer: Vec<Value>,
    pub(super) pre_tokenizer: Vec<Value>,
    /// What the post-processor alone adds.
    pub(super) processor_frame: Frame,
    pub(super) settings: Settings,
    pub(super) has_sentencepiece_model: bool,
    has_tokenizer_json: bool,
    /// The merges were derived from ranks, which other converters do in other ways.
    pub has_ranks: bool,
    pub(super) turn_end: Option<u32>,
    pub(super) mistral_version: Option<u32>,
}

impl Encoder {
    pub(super) fn open(repository: &dyn Repository) -> Result<Self> {
        let mut settings = Settings::read(repository)?;
        let Definition {
            file,
            model,
            normalizer,
            pre_tokenizer,
            added_tokens,
            frame,
            scores,
            has_ranks,
            turn_end,
            mistral_version,
        } = files::read(repository, &mut settings)?;
        let unknown = model.unknown_token().map(str::to_owned);
        let named = settings.special_tokens().into_iter();
        let added_tokens =
            (added_tokens.into_iter()).chain(named.map(|text| AddedToken::from(text, true)));
        let assemble = || {
            let scores = scores.as_deref().unwrap_or_default();
            assembly::assemble(model, scores, &normalizer, &pre_tokenizer, added_tokens)
        };
        let (engine, merges, algorithm) =
            catching(assemble).map_err(|cause| files::damaged(&file, cause))?;
        let has_sentencepiece_model = files::has_sentencepiece_model(repository);
        let spelling =
            catching(|| Ok(spell(&engine, "a b"))).map_err(|cause| files::damaged(&file, cause))?;
        let kind = Kind::of(
            engine.get_model(),
            &spelling,
            &merges,
            &algorithm,
            pre_tokenizer
                .iter()
                .any(|step| step["type"] == "Whitespace"),
            has_sentencepiece_model,
        )
        .ok_or_else(|| files::unsupported(&file, "it spells a space neither as `Ġ` nor as `▁`"))?;
        let added_tokens = engine.get_added_tokens_decoder().into_iter().collect();
        Ok(Self {
            file,
            kind,
            merges,
            scores,
            unknown_id: unknown.and_then(|text| engine.token_to_id(&text)),
            token_count: token_count(&engine, &added_tokens),
            added_tokens,
            engine,
            algorithm,
            normalizer,
            pre_tokenizer,
            processor_frame: frame,
            settings,
            has_sentencepiece_model,
            has_tokenizer_json: files::has_tokenizer_json(repository),
            has_ranks,
            turn_end,
            mistral_version,
        })
    }

    /// The ids of `text` alone, with markers read as markers.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = catching(|| match &self.algorithm {
            Algorithm::Unigram(unigram) => unigram.encode(&self.engine, text),
            Algorithm::Rwkv(matcher) | Algorithm::Plamo(matcher) => {
                matcher.encode(&self.engine, text)
            }
            Algorithm::Engine => {
                (self.engine.encode_fast(text, false)).map(|found| found.get_ids().to_vec())
            }
        });
        ids.map_err(|cause| files::damaged(&self.file, format!("cannot encode: {cause}")))
    }

    /// The token as the source spells it.
    pub fn token(&self, id: u32) -> Option<String> {
        self.engine.id_to_token(id)
    }

    pub(super) fn id(&self, token: &str) -> Option<u32> {
        self.engine.token_to_id(token)
    }

    pub fn is_added(&self, id: u32) -> bool {
        self.added_tokens.contains_key(&id)
    }

    pub(super) fn has_id(&self, id: u32) -> bool {
        (id as usize) < self.token_count
    }

    /// An id with its token, for messages.
    pub fn describe(&self, id: u32) -> String {
        format!("{:?} ({id})", self.token(id).unwrap_or_default())
    }

    /// The token that the tokenizer's own files name for a role, and give to chat templates.
    pub fn named_id(&self, role: &str) -> Option<u32> {
        let text = self.settings.token(&format!("{role}_token"))?;
        self.id(text)
    }

    /// The token for a role such as `bos`. The tokenizer's own files come first, because the
    /// `configured` ids of `config.json` are often left over from another model.
    pub(super) fn role_id(&self, role: &str, configured: &[u32]) -> Option<u32> {
        let configured = || configured.iter().copied().filter(|&id| self.has_id(id));
        let usual = usual_spellings(role)
            .iter()
            .filter_map(|text| self.id(text));
        (self.named_id(role))
            .or_else(|| configured().chain(usual).find(|&id| self.is_added(id)))
            .or_else(|| configured().next())
    }

    /// The ids that are put around a prompt.
    pub fn frame(&self) -> Frame {
        self.frame_with_flags(!self.has_tokenizer_json)
    }

    /// Whether the flags and the post-processor disagree, so that transformers' versions do too.
    pub fn frame_is_disputed(&self) -> bool {
        self.has_tokenizer_json && self.frame_with_flags(true) != self.processor_frame
    }

    /// `add_bos_token` and `add_eos_token` add what the post-processor does not: models were
    /// trained so, although transformers 5 no longer reads these flags beside a `tokenizer.json`.
    /// They take a token away only if `flags_decide`.
    fn frame_with_flags(&self, flags_decide: bool) -> Frame {
        let side = |ids: &[u32], role: &str| match self.settings.flag(&format!("add_{role}_token"))
        {
            Some(true) if ids.is_empty() => Vec::from_iter(self.role_id(role, &[])),
            Some(false) if flags_decide => Vec::new(),
            _ => ids.to_vec(),
        };
        Frame {
            before: side(&self.processor_frame.before, "bos"),
            after: side(&self.processor_frame.after, "eos"),
        }
    }

    /// The names of the steps that rewrite a text before it is split.
    pub fn preparation(&self) -> Vec<&str> {
        let names = self
            .normalizer
            .iter()
            .filter_map(|step| step["type"].as_str());
        names
            .chain(self.adds_space().then_some("a leading space"))
            .collect()
    }

    pub(super) fn charsmap(&self) -> Option<Vec<u8>> {
        charsmap::find(&self.normalizer)
    }

    /// Whether a space is put before the first word.
    pub(super) fn adds_space(&self) -> bool {
        let spelling = self.spell("a");
        spelling.starts_with(SPACE_MARK) || spelling.starts_with(BYTE_LEVEL_SPACE)
    }

    pub(super) fn normalize(&self, text: &str) -> String {
        catching(|| Ok(normalize(&self.engine, text).get().to_owned())).unwrap_or_default()
    }

    /// What the model is given of `text`, after the normalizer and the pre-tokenizer.
    pub(super) fn spell(&self, text: &str) -> String {
        catching(|| Ok(spell(&self.engine, text))).unwrap_or_default()
    }
}

/// What tokenizer classes assume for a role when no file names its token.
fn usual_spellings(role: &str) -> &'static [&'static str] {
    match role {
        "bos" => &["<s>", "<bos>", "[CLS]"],
        "eos" => &["</s>", "<eos>", "<|endoftext|>"],
        "unk" => &["<unk>", "[UNK]"],
        "sep" => &["[SEP]"],
        "pad" => &["<pad>", "[PAD]"],
        "mask" => &["<mask>", "[MASK]"],
        _ => &[],
    }
}

fn normalize(engine: &Tokenizer, text: &str) -> NormalizedString {
    let mut normalized = NormalizedString::from(text);
    if let Some(normalizer) = engine.get_normalizer() {
        // A step that fails does so again in `encode`, which reports it.
        normalizer.normalize(&mut normalized).ok();
    }
    normalized
}

fn spell(engine: &Tokenizer, text: &str) -> String {
    let mut words = PreTokenizedString::from(normalize(engine, text));
    if let Some(pre_tokenizer) = engine.get_pre_tokenizer() {
        pre_tokenizer.pre_tokenize(&mut words).ok();
    }
    let words = words.get_splits(OffsetReferential::Normalized, OffsetType::None);
    words.into_iter().map(|(word, ..)| word).collect()
}

fn token_count(engine: &Tokenizer, added_tokens: &BTreeMap<u32, AddedToken>) -> usize {
    let listed = engine.get_vocab_size(false);
    let is_dense = (0..listed as u32).all(|id| engine.id_to_token(id).is_some());
    let last = match is_dense {
        true => added_tokens.keys().copied().max(),
        false => engine.get_vocab(true).into_values().max(),
    };
    listed.max(last.map_or(0, |id| id as usize + 1))
}
