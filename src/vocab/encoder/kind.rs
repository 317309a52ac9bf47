//! Which of a GGUF file's algorithms a tokenizer is.

use tokenizers::{Model, ModelWrapper};

use super::assembly::{Algorithm, MergeList};
use crate::vocab::files::SPACE_MARK;

/// How byte-level BPE spells a space.
pub(super) const BYTE_LEVEL_SPACE: char = 'Ġ';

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
    /// Merges within words of raw text. No token stands for a space.
    WhitespaceBpe,
    /// The longest token at each step.
    Rwkv,
    /// Unigram over raw text, with byte fallback.
    Plamo,
}

impl Kind {
    /// Goes by what the pipeline does, since one behaviour can be written in many ways.
    /// `spelling` is what it makes of two words with a space between.
    pub(super) fn of(
        model: &ModelWrapper,
        spelling: &str,
        merges: &MergeList,
        algorithm: &Algorithm,
        drops_whitespace: bool,
        has_sentencepiece_model: bool,
    ) -> Option<Self> {
        let unigram = match algorithm {
            Algorithm::Engine => None,
            Algorithm::Unigram(model) => Some(model),
            Algorithm::Rwkv(_) => return Some(Self::Rwkv),
            Algorithm::Plamo(_) => return Some(Self::Plamo),
        };
        let has_space = model.token_to_id(&BYTE_LEVEL_SPACE.to_string()).is_some();
        Some(match model {
            ModelWrapper::WordPiece(_) => Self::WordPiece,
            ModelWrapper::BPE(_) if spelling.contains(BYTE_LEVEL_SPACE) => Self::ByteLevelBpe,
            ModelWrapper::BPE(_) if drops_whitespace && spelling == "ab" && !has_space => {
                Self::WhitespaceBpe
            }
            _ if !spelling.contains(SPACE_MARK) => return None,
            // llama.cpp's Unigram has no byte fallback, so it would lose every line break.
            _ if unigram.is_some_and(|model| model.byte_fallback) => Self::SentencePiece,
            _ if unigram.is_some() => Self::Unigram,
            // Older runtimes put a space before the text only for this kind.
            _ if spelling.starts_with(SPACE_MARK) => Self::SentencePiece,
            _ if has_sentencepiece_model || comes_from_scores(merges) => Self::SentencePiece,
            _ => Self::SentencePieceBpe,
        })
    }

    /// The value of `tokenizer.ggml.model`.
    pub fn model_name(self) -> &'static str {
        match self {
            Self::ByteLevelBpe | Self::SentencePieceBpe => "gpt2",
            Self::SentencePiece => "llama",
            Self::WordPiece => "bert",
            Self::Unigram => "t5",
            Self::WhitespaceBpe => "whitespace",
            Self::Rwkv => "rwkv",
            Self::Plamo => "plamo2",
        }
    }

    /// Whether its tokens spell a space `▁`.
    pub fn marks_spaces(self) -> bool {
        matches!(
            self,
            Self::SentencePieceBpe | Self::SentencePiece | Self::Unigram
        )
    }

    /// Whether a file has merges, and with them a choice of split rules that go by name.
    pub fn has_merges(self) -> bool {
        matches!(self, Self::ByteLevelBpe | Self::SentencePieceBpe)
    }
}

/// Merges derived from SentencePiece's scores list every way to make a token. Trained merges
/// have one way, with rare exceptions.
fn comes_from_scores(merges: &MergeList) -> bool {
    let repeats = merges.ids.windows(2).filter(|two| two[0][2] == two[1][2]);
    repeats.count() * 20 > merges.ids.len()
}
