//! One graph for each GGUF architecture. They follow what llama.cpp does with a file, and know
//! nothing of the architecture files that wrote it.

mod afmoe;
mod altup;
mod arcee;
mod bailingmoe2;
mod bert;
mod cohere;
mod deepseek2;
mod eurobert;
mod exaone4;
mod falcon;
mod gemma;
mod gemma3n;
mod gemma4;
mod glm;
mod gpt2;
mod gpt_oss;
mod gptneox;
mod granite;
mod lfm2;
mod llama;
mod llama4;
mod mamba;
mod modern_bert;
mod nemotron_h;
mod olmo;
mod phi;
mod qwen;
mod qwen35;
mod stablelm;
mod t5;

use super::blocks::{Layer, Scope};
use crate::error::Result;
use crate::matrix::Matrix;

pub const GRAPHS: &[(&str, &Graph)] = &[
    ("afmoe", &afmoe::AFMOE),
    ("arcee", &arcee::ARCEE),
    ("bailingmoe2", &bailingmoe2::BAILINGMOE2),
    ("bert", &bert::BERT),
    ("chatglm", &glm::CHATGLM),
    ("cohere2", &cohere::COHERE2),
    ("cohere2moe", &cohere::COHERE2MOE),
    ("command-r", &cohere::COMMAND_R),
    ("deepseek2", &deepseek2::DEEPSEEK2),
    ("eurobert", &eurobert::EUROBERT),
    ("exaone4", &exaone4::EXAONE4),
    ("falcon", &falcon::FALCON),
    ("gemma", &gemma::GEMMA),
    ("gemma-embedding", &gemma::GEMMA_EMBEDDING),
    ("gemma2", &gemma::GEMMA2),
    ("gemma3", &gemma::GEMMA3),
    ("gemma3n", &gemma3n::GEMMA3N),
    ("gemma4", &gemma4::GEMMA4),
    ("glm4", &glm::GLM4),
    ("glm4moe", &glm::GLM4MOE),
    ("gpt-oss", &gpt_oss::GPT_OSS),
    ("gpt2", &gpt2::GPT2),
    ("gptneox", &gptneox::GPTNEOX),
    ("granite", &granite::GRANITE),
    ("granitehybrid", &granite::GRANITE),
    ("granitemoe", &granite::GRANITE),
    ("lfm2", &lfm2::LFM2),
    ("llama", &llama::LLAMA),
    ("llama4", &llama4::LLAMA4),
    ("mamba", &mamba::MAMBA),
    ("mamba2", &mamba::MAMBA2),
    ("mistral3", &llama::MISTRAL3),
    ("modern-bert", &modern_bert::MODERN_BERT),
    ("nemotron_h", &nemotron_h::NEMOTRON_H),
    ("nemotron_h_moe", &nemotron_h::NEMOTRON_H),
    ("nomic-bert", &bert::NOMIC_BERT),
    ("olmo2", &olmo::OLMO2),
    ("olmoe", &olmo::OLMOE),
    ("paddleocr", &qwen::QWEN2VL),
    ("phi2", &phi::PHI2),
    ("phi3", &phi::PHI3),
    ("qwen2", &qwen::QWEN2),
    ("qwen2moe", &qwen::QWEN2MOE),
    ("qwen2vl", &qwen::QWEN2VL),
    ("qwen3", &qwen::QWEN3),
    ("qwen35", &qwen35::QWEN35),
    ("qwen35moe", &qwen35::QWEN35),
    ("qwen3moe", &qwen::QWEN3),
    ("qwen3next", &qwen35::QWEN3NEXT),
    ("qwen3vl", &qwen::QWEN3VL),
    ("qwen3vlmoe", &qwen::QWEN3VL),
    ("smollm3", &llama::SMOLLM3),
    ("stablelm", &stablelm::STABLELM),
    ("starcoder2", &gpt2::STARCODER2),
    ("t5", &t5::T5),
    ("t5encoder", &t5::T5_ENCODER),
];

/// Changes the residual stream, which has a row for each token.
type Step = fn(&mut Layer, &mut Matrix) -> Result<()>;
type RowMap = fn(&Scope, &Matrix) -> Result<Matrix>;

pub struct Graph {
    /// Is given the tokens' embeddings.
    pub start: Step,
    pub layer: Step,
    /// From the last layer's states to those that the head or the pooling reads.
    pub finish: RowMap,
    pub adjust_logits: fn(&Scope, &mut Matrix),
    /// From one text's finished states to a classifier's scores.
    pub classify: Option<RowMap>,
    pub norm: NormKind,
    /// The stems that must have a bias. Any other may have one.
    pub biased: &'static [&'static str],
    /// If not, it attends in both directions and has no head.
    pub is_decoder: bool,
    /// Runs before it, and gives what its layers attend to.
    pub encoder: Option<&'static Graph>,
    pub layer_prefix: &'static str,
}

#[derive(Clone, Copy)]
pub enum NormKind {
    Rms,
    Layer,
    /// Whichever the file has an epsilon for.
    ByKey,
}

impl Graph {
    /// A decoder with RMS norms, a last norm and a plain head.
    const fn new(layer: Step) -> Self {
        Self {
            start: |_, _| Ok(()),
            layer,
            finish: |scope, x| scope.norm("output_norm", x),
            adjust_logits: |_, _| (),
            classify: None,
            norm: NormKind::Rms,
            biased: &[],
            is_decoder: true,
            encoder: None,
            layer_prefix: "blk",
        }
    }
}

pub fn has_graph(architecture: &str) -> bool {
    named(architecture).is_some()
}

pub fn named(architecture: &str) -> Option<&'static Graph> {
    let found = GRAPHS.iter().find(|(name, _)| *name == architecture);
    found.map(|&(_, graph)| graph)
}
