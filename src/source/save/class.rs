//! The class of a model, from what its config says.
//!
//! transformers chooses a model's code by `model_type`, and writes whatever Python class held the
//! weights into `architectures`. So that name is often a wrapper's, or a subclass's.

use super::Rules;
use crate::source::Checkpoint;

/// PyTorch makes these subclasses as it shards or parametrizes a model. They compute the same.
const TRAINING_PREFIXES: &[&str] = &["FSDP", "Parametrized"];

/// Classes that stand for any model, as `spelling` gives them.
const GENERIC_STEMS: &[&str] = &[
    "",
    "auto",
    "automodel",
    "peft",
    "peftmodel",
    "pretrained",
    "optimizedmodule",
    "dataparallel",
    "distributeddataparallel",
    "fullyshardeddataparallel",
    "deepspeedengine",
];

/// The endings of classes that have a language model's head, or no head.
const USUAL_ENDINGS: &[&str] = &[
    "ForCausalLM",
    "ForConditionalGeneration",
    "ForImageTextToText",
    "ForMultimodalLM",
    "ForVision2Seq",
    "ForSeq2SeqLM",
    "ForFeatureExtraction",
    "WithLMHeadModel",
    "LMHeadModel",
    "Model",
];
const CLASSIFIER_ENDING: &str = "ForSequenceClassification";

/// Multimodal models that run an ordinary text model on text, with that model's default type.
const CONTAINERS: &[(&str, &str)] = &[
    ("NemotronH_Nano_Omni_Reasoning_V3", "nemotron_h"),
    ("NemotronH_Nano_VL_V2", "nemotron_h"),
    ("audioflamingo3", "qwen2"),
    ("aya_vision", "cohere2"),
    ("cohere2_vision", "cohere2"),
    ("fast_vlm", "qwen2"),
    ("glm5v", "glm_moe_dsa"),
    ("glmasr", "llama"),
    ("got_ocr2", "qwen2"),
    ("granite_speech", "granite"),
    ("granite_speech_plus", "granite"),
    ("idefics2", "mistral"),
    ("idefics3", "llama"),
    ("internvl", "qwen2"),
    ("internvl_chat", "qwen2"),
    ("janus", "llama"),
    ("kimi_k25", "deepseek_v3"),
    ("kimi_vl", "deepseek_v3"),
    ("lighton_ocr", "qwen3"),
    ("llava", "llama"),
    ("llava_next", "llama"),
    ("llava_next_video", "llama"),
    ("llava_onevision", "qwen2"),
    ("meralion2", "gemma2"),
    ("minicpmv4_6", "qwen3_5_text"),
    ("nemotron_h_omni", "nemotron_h"),
    ("qwen2_audio", "qwen2"),
    ("smolvlm", "llama"),
    ("step_robotics", "qwen3"),
    ("video_llava", "llama"),
    ("vipllava", "llama"),
    ("voxtral", "llama"),
];

/// What such models hold beside the text model, as the patterns of drop rules.
pub const MEDIA_PARTS: &[&str] = &[
    "audio_tower.*",
    "connector.*",
    "image_newline",
    "image_tower.*",
    "mm_projector.*",
    "multi_modal_projector.*",
    "video_tower.*",
    "vision_encoder.*",
    "vision_model.*",
    "vision_projection.*",
    "vision_tower.*",
];

/// What Idefics and SmolVLM put before the names of the text model's tensors.
pub const TEXT_MODEL_PREFIX: &str = "text_model.";

/// The text model's default type, if `model_type` is a multimodal model that leaves it as it is.
pub fn contained_text_type(model_type: &str) -> Option<&'static str> {
    let found = CONTAINERS.iter().find(|(outer, _)| *outer == model_type);
    found.map(|(_, inner)| *inner)
}

/// transformers saves Kimi-K2.5's text layers under the name that its vision layers have.
pub(super) fn restore_text_layers(checkpoint: &mut Checkpoint, rules: &Rules) {
    const SAVED: &str = "language_model.model.blocks.";
    let reads = rules.reads();
    for name in checkpoint.names_where(|name| name.starts_with(SAVED) && !reads(name)) {
        let usual = name.replacen(SAVED, "language_model.model.layers.", 1);
        if !checkpoint.has(&usual) {
            checkpoint.rename(&name, usual);
        }
    }
}

/// What a class computes from the last layer's output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Head {
    /// The next token's logits, or nothing.
    Usual,
    Classifier,
    Other,
}

/// A class's name, taken apart.
pub struct Class<'a> {
    /// Without what training put before it.
    pub name: &'a str,
    /// The part that names the head, such as `ForCausalLM`.
    pub ending: &'a str,
    /// The part that names the family, as `spelling` gives it.
    stem: String,
}

impl<'a> Class<'a> {
    pub fn parse(mut name: &'a str) -> Self {
        while let Some(rest) = (TRAINING_PREFIXES.iter()).find_map(|p| name.strip_prefix(p)) {
            name = rest;
        }
        let starts_a_word = |at: &usize| name[at + "For".len()..].starts_with(char::is_uppercase);
        let task = (name.match_indices("For").map(|(at, _)| at)).find(starts_a_word);
        let bare = || (USUAL_ENDINGS.iter()).find_map(|ending| name.rfind(ending));
        let (stem, ending) = name.split_at(task.or_else(bare).unwrap_or(name.len()));
        // `Gemma3TextModel` is the text model of `Gemma3ForCausalLM`.
        let stem = spelling(stem.strip_suffix("Text").unwrap_or(stem));
        Self { name, ending, stem }
    }

    pub fn head(&self) -> Head {
        let is = |ending: &&str| self.ending.starts_with(ending);
        if self.ending.is_empty() || USUAL_ENDINGS.iter().any(is) {
            Head::Usual
        } else if is(&CLASSIFIER_ENDING) {
            Head::Classifier
        } else {
            Head::Other
        }
    }

    /// Whether it is `other`'s family under any head, or stands for any model.
    pub fn is_form_of(&self, other: &Class) -> bool {
        self.stem == other.stem || GENERIC_STEMS.contains(&self.stem.as_str())
    }

    /// Whether it is named after `other`'s family, as `MyLlama3ForCausalLM` is. A word after the
    /// family's name, as in `LlamaBidirectionalModel`, tends to say what it computes differently.
    pub fn is_named_after(&self, other: &Class) -> bool {
        let unnumbered = |(at, found): (usize, &str)| {
            (self.stem[at + found.len()..].chars()).all(|c| c.is_ascii_digit())
        };
        !other.stem.is_empty() && self.stem.match_indices(&other.stem).any(unnumbered)
    }

    /// Whether the ending has more than a head's name, as `ForCausalLMWithAdapters` has.
    pub fn has_suffix(&self) -> bool {
        // TRL's value head is used only in training.
        let ending = self.ending.trim_end_matches("WithValueHead");
        let is_plain = ["", CLASSIFIER_ENDING].contains(&ending) || USUAL_ENDINGS.contains(&ending);
        !is_plain && self.head() != Head::Other
    }
}

/// Lower-case letters and digits.
fn spelling(name: &str) -> String {
    let kept = name.chars().filter(char::is_ascii_alphanumeric);
    kept.map(|c| c.to_ascii_lowercase()).collect()
}
