//! The layers of which llama.cpp caches only a window.
//!
//! That is not every layer whose model slides: for an architecture that is not named here, such as
//! Mistral or Phi-3, llama.cpp keeps the whole context.

use super::Run;

const WINDOW: &str = "attention.sliding_window";
const PATTERN: &str = "attention.sliding_window_pattern";

pub struct Sliding {
    /// In tokens.
    pub window: u64,
    /// For each layer, whether it slides.
    pub layers: Vec<bool>,
}

/// Which layers see the whole context.
enum FullLayers {
    /// The last of every so many, unless the keys give another period.
    Last(usize),
    First(usize),
    /// The keys have a flag for each layer that slides.
    Listed,
    None,
}

impl Sliding {
    pub fn of(run: &Run) -> Option<Self> {
        let (keys, stated) = (&run.keys, run.keys.count(WINDOW));
        let is_listed = keys.item(PATTERN, 0).is_some();
        let (window, full) = match run.architecture {
            "gemma2" => (stated.unwrap_or(4096), FullLayers::Last(2)),
            "gpt-oss" => (stated?, FullLayers::Last(2)),
            "gemma3n" => (stated?, FullLayers::Last(5)),
            "gemma3" => (stated?, FullLayers::Last(6)),
            "plamo3" => (stated?, FullLayers::Last(8)),
            "gemma4" | "mimo2" | "step35" => (stated?, FullLayers::Listed),
            "cohere2moe" | "mellum" if is_listed => (stated?, FullLayers::Listed),
            "afmoe" | "cohere2" | "exaone-moe" | "mellum" | "olmo2" => {
                (stated?, FullLayers::Last(4))
            }
            "cohere2moe" | "laguna" => (stated?, FullLayers::First(4)),
            "exaone4" if keys.integer("block_count") == Some(64) => {
                (stated.unwrap_or(4096), FullLayers::Last(4))
            }
            // For these two, llama.cpp has a window of its own.
            "llama4" if keys.integer(WINDOW) != Some(0) => (8192, FullLayers::Last(4)),
            "smallthinker" if stated.is_some() => (4096, FullLayers::First(4)),
            "deepseek4" | "lfm2" => (stated?, FullLayers::None),
            _ => return None,
        };
        let place = |layer: usize, usual: usize| {
            let period = keys.integer(PATTERN).unwrap_or(usual);
            Some((layer.checked_rem(period)?, period))
        };
        let slides = |layer| match full {
            FullLayers::Last(usual) => place(layer, usual).is_none_or(|(at, of)| at + 1 < of),
            FullLayers::First(usual) => place(layer, usual).is_none_or(|(at, _)| at > 0),
            FullLayers::Listed => keys.in_layer(PATTERN, layer).is_some_and(|flag| flag != 0),
            FullLayers::None => true,
        };
        Some(Self {
            window: window as u64,
            layers: (0..run.layer_count).map(slides).collect(),
        })
    }
}
