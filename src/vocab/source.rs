//! A model's tokenizer, as its own files define it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde_json::Value;
use sha2::{Digest, Sha256};
use tokenizers::{
    AddedToken, ModelWrapper, NormalizedString, Normalizer, OffsetReferential, OffsetType,
    PreTokenizedString, PreTokenizer, Tokenizer,
};

use super::compare::Sample;
use super::engine::{self, MergeList};
use super::files::{self, Definition, Frame, SPACE_MARK};
use super::identify::Identity;
use super::panics::catching;
use super::probes;
use super::settings::Settings;
use super::templates::Templates;
use super::tokens::TokenList;
use super::unigram::PieceScores;
use crate::error::Result;
use crate::source::{Config, Repository};
use crate::text::JsonObject;

/// The text whose ids llama.cpp hashes, byte for byte.
const FINGERPRINT_PROBE: &str = include_str!("fingerprint_probe.txt");

/// How byte-level BPE spells a space.
const BYTE_LEVEL_SPACE: char = 'Ġ';

/// The algorithms that a GGUF file can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    ByteLevelBpe,
    /// Merges over raw text, with `▁` for a space.
    SentencePieceBpe,
    /// The same tokens, joined by score instead of by a list of merges.
    SentencePiece,
    WordPiece,
    Unigram,
}

impl Kind {
    /// The value of `tokenizer.ggml.model`.
    pub fn model_name(self) -> &'static str {
        match self {
            Self::ByteLevelBpe | Self::SentencePieceBpe => "gpt2",
            Self::SentencePiece => "llama",
            Self::WordPiece => "bert",
            Self::Unigram => "t5",
        }
    }

    /// Whether a file has merges, and with them a split rule that goes by name.
    pub fn has_merges(self) -> bool {
        matches!(self, Self::ByteLevelBpe | Self::SentencePieceBpe)
    }
}

pub struct SourceTokenizer {
    /// What messages call the file with the vocabulary.
    pub(super) file: String,
    pub(super) engine: Tokenizer,
    unigram: Option<PieceScores>,
    /// The kind to write, unless a pre-tokenizer name calls for merges.
    pub(super) kind: Kind,
    pub(super) tokens: TokenList,
    pub(super) merges: MergeList,
    pub(super) scores: Option<Vec<f32>>,
    pub(super) unknown_id: Option<u32>,
    pub(super) added_tokens: BTreeMap<u32, AddedToken>,
    /// One more than the last id.
    pub(super) token_count: usize,
    pub(super) normalizer: Vec<Value>,
    pub(super) pre_tokenizer: Vec<Value>,
    /// What the post-processor alone adds.
    processor_frame: Frame,
    frame: Frame,
    frame_is_disputed: bool,
    pub(super) settings: Settings,
    pub(super) has_sentencepiece_model: bool,
    /// `config.json`, with `text_config` merged over it.
    pub(super) config: JsonObject,
    pub(super) generation_config: JsonObject,
    pub(super) templates: Templates,
    // The conversion and its check both need these.
    pub(super) identity: OnceLock<Identity>,
    samples: OnceLock<Vec<Sample>>,
}

impl SourceTokenizer {
    /// Reads only tokenizer files and small configuration files.
    pub fn open(repository: &dyn Repository) -> Result<Self> {
        let mut source = Self::open_for_encoding(repository)?;
        source.tokens = TokenList::new(&source);
        source.templates = Templates::read(repository, &source.settings)?;
        let generation_config = repository.json_object("generation_config.json")?;
        source.generation_config = generation_config.unwrap_or_default();
        if repository.has("config.json") {
            source.config = Config::read(repository)?.settings;
        }
        Ok(source)
    }

    /// Reads no more than it takes to turn text into ids.
    pub(super) fn open_for_encoding(repository: &dyn Repository) -> Result<Self> {
        let settings = Settings::read(repository)?;
        let Definition {
            file,
            model,
            normalizer,
            pre_tokenizer,
            added_tokens,
            frame,
            scores,
        } = files::read(repository, &settings)?;
        let unknown = model.unknown_token().map(str::to_owned);
        let named = settings.special_tokens().into_iter();
        let added_tokens =
            (added_tokens.into_iter()).chain(named.map(|text| AddedToken::from(text, true)));
        let (engine, merges, unigram) =
            catching(|| engine::assemble(model, &normalizer, &pre_tokenizer, added_tokens))
                .map_err(|cause| files::damaged(&file, cause))?;
        let has_model = files::has_sentencepiece_model(repository);
        let kind = catching(|| Ok(kind(&engine, &merges, unigram.as_ref(), has_model)));
        let Some(kind) = kind.map_err(|cause| files::damaged(&file, cause))? else {
            let what = "it spells a space neither as `Ġ` nor as `▁`";
            return Err(files::unsupported(&file, what));
        };
        let added_tokens = engine.get_added_tokens_decoder().into_iter().collect();
        let mut source = Self {
            file,
            kind,
            merges,
            scores,
            unknown_id: unknown.and_then(|text| engine.token_to_id(&text)),
            token_count: token_count(&engine, &added_tokens),
            added_tokens,
            engine,
            unigram,
            normalizer,
            pre_tokenizer,
            processor_frame: frame,
            settings,
            frame: Frame::default(),
            frame_is_disputed: false,
            tokens: TokenList::default(),
            templates: Templates::default(),
            has_sentencepiece_model: has_model,
            config: JsonObject::new(),
            generation_config: JsonObject::new(),
            identity: OnceLock::new(),
            samples: OnceLock::new(),
        };
        let has_processor = repository.has("tokenizer.json");
        source.frame = source.frame_with_flags(!has_processor);
        source.frame_is_disputed =
            has_processor && source.frame_with_flags(true) != source.processor_frame;
        Ok(source)
    }

    /// The ids of `text` alone, with markers read as markers.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = catching(|| match &self.unigram {
            Some(unigram) => unigram.encode(&self.engine, text),
            None => (self.engine.encode_fast(text, false)).map(|found| found.get_ids().to_vec()),
        });
        ids.map_err(|cause| files::damaged(&self.file, format!("cannot encode: {cause}")))
    }

    /// The token as the source spells it.
    pub fn token(&self, id: u32) -> Option<String> {
        self.engine.id_to_token(id)
    }

    /// The ids that are put around a prompt.
    pub fn frame(&self) -> &Frame {
        &self.frame
    }

    /// Whether the flags and the post-processor disagree, so that transformers' versions do too.
    pub fn frame_is_disputed(&self) -> bool {
        self.frame_is_disputed
    }

    /// `vocab_size` in `config.json`.
    pub fn declared_size(&self) -> Option<u64> {
        self.config.get("vocab_size")?.as_u64()
    }

    /// One more than the last id.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    pub fn chat_template(&self) -> Option<&str> {
        self.templates.default_template()
    }

    /// The probes, with the source's ids.
    pub fn samples(&self) -> Result<&[Sample]> {
        if let Some(samples) = self.samples.get() {
            return Ok(samples);
        }
        let samples = probes::strings(self)
            .into_iter()
            .map(|text| Sample::new(self, text));
        let samples = samples.collect::<Result<_>>()?;
        Ok(self.samples.get_or_init(|| samples))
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

    /// `add_bos_token` and `add_eos_token` add what the post-processor does not: models were
    /// trained so, although transformers 5 no longer reads these flags beside a `tokenizer.json`.
    /// They take a token away only if `flags_decide`.
    fn frame_with_flags(&self, flags_decide: bool) -> Frame {
        let side = |ids: &[u32], role: &str| match self.settings.flag(&format!("add_{role}_token"))
        {
            Some(true) if ids.is_empty() => Vec::from_iter(self.role_id(role)),
            Some(false) if flags_decide => Vec::new(),
            _ => ids.to_vec(),
        };
        Frame {
            before: side(&self.processor_frame.before, "bos"),
            after: side(&self.processor_frame.after, "eos"),
        }
    }

    /// llama.cpp's `chkhsh`.
    pub fn fingerprint(&self) -> Result<String> {
        Ok(hash(&self.frame.around(&self.encode(FINGERPRINT_PROBE)?)))
    }

    /// The fingerprint, and what it is by the post-processor alone, as transformers 5 has it.
    pub(super) fn fingerprints(&self) -> Result<[String; 2]> {
        let ids = self.encode(FINGERPRINT_PROBE)?;
        Ok([&self.frame, &self.processor_frame].map(|frame| hash(&frame.around(&ids))))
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

/// Python prints a list of ids as Rust does.
fn hash(ids: &[u32]) -> String {
    let digest = Sha256::digest(format!("{ids:?}"));
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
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

/// Goes by what the pipeline does, since one behaviour can be written in many ways.
fn kind(
    engine: &Tokenizer,
    merges: &MergeList,
    unigram: Option<&PieceScores>,
    has_sentencepiece_model: bool,
) -> Option<Kind> {
    let spelling = spell(engine, "a b");
    Some(match engine.get_model() {
        ModelWrapper::WordPiece(_) => Kind::WordPiece,
        ModelWrapper::BPE(_) if spelling.contains(BYTE_LEVEL_SPACE) => Kind::ByteLevelBpe,
        _ if !spelling.contains(SPACE_MARK) => return None,
        // llama.cpp's Unigram has no byte fallback, so it would lose every line break.
        _ if unigram.is_some_and(|model| model.byte_fallback) => Kind::SentencePiece,
        _ if unigram.is_some() => Kind::Unigram,
        // Older runtimes put a space before the text only for this kind.
        _ if spelling.starts_with(SPACE_MARK) => Kind::SentencePiece,
        _ if has_sentencepiece_model || comes_from_scores(merges) => Kind::SentencePiece,
        _ => Kind::SentencePieceBpe,
    })
}

/// Merges derived from SentencePiece's scores list every way to make a token. Trained merges
/// have one way, with rare exceptions.
fn comes_from_scores(merges: &MergeList) -> bool {
    let repeats = merges.ids.windows(2).filter(|two| two[0][2] == two[1][2]);
    repeats.count() * 20 > merges.ids.len()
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
