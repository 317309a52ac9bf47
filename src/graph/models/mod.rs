//! One graph for each GGUF architecture. They follow what llama.cpp does with a file, and know
//! nothing of the architecture files that wrote it.

mod afmoe;
mod altup;
mod apertus;
mod arcee;
mod baichuan;
mod bailingmoe2;
mod bert;
mod bitnet;
mod chameleon;
mod cogvlm;
mod cohere;
mod deci;
mod deepseek;
mod deepseek2;
mod deepseek2_ocr;
mod deepseek4;
mod ernie;
mod eurobert;
mod exaone4;
mod exaone_moe;
mod falcon;
mod falcon_h1;
mod gemma;
mod gemma3n;
mod gemma4;
mod glm;
mod gpt2;
mod gpt_oss;
mod gptneox;
mod granite;
mod hunyuan;
mod hy_v3;
mod hyper_connections;
mod jamba;
mod jina_bert_v2;
mod kimi_linear;
mod laguna;
mod lfm2;
mod llada;
mod llama;
mod llama4;
mod maincoder;
mod mamba;
mod mellum;
mod mimo2;
mod minicpm;
mod minicpm3;
mod minimax;
mod modern_bert;
mod mpt;
mod nemotron;
mod nemotron_h;
mod neo_bert;
mod olmo;
mod phi;
mod plm;
mod pre_norm;
mod qwen;
mod qwen35;
mod seed_oss;
mod stablelm;
mod step35;
mod t5;

use super::blocks::{Layer, Scope};
use crate::error::Result;
use crate::matrix::Matrix;

pub const GRAPHS: &[(&str, &Graph)] = &[
    ("afmoe", &afmoe::AFMOE),
    ("apertus", &apertus::APERTUS),
    ("arcee", &arcee::ARCEE),
    ("baichuan", &baichuan::BAICHUAN),
    ("bailingmoe", &deepseek::DEEPSEEK),
    ("bailingmoe2", &bailingmoe2::BAILINGMOE2),
    ("bert", &bert::BERT),
    ("bitnet", &bitnet::BITNET),
    ("bloom", &mpt::BLOOM),
    ("chameleon", &chameleon::CHAMELEON),
    ("chatglm", &glm::CHATGLM),
    ("codeshell", &gpt2::STARCODER2),
    ("cogvlm", &cogvlm::COGVLM),
    ("cohere2", &cohere::COHERE2),
    ("cohere2moe", &cohere::COHERE2MOE),
    ("command-r", &cohere::COMMAND_R),
    ("dbrx", &mpt::DBRX),
    ("deci", &deci::DECI),
    ("deepseek", &deepseek::DEEPSEEK),
    ("deepseek2", &deepseek2::DEEPSEEK2),
    ("deepseek2-ocr", &deepseek2_ocr::DEEPSEEK2_OCR),
    ("deepseek32", &deepseek2::DEEPSEEK32),
    ("deepseek4", &deepseek4::DEEPSEEK4),
    ("dots1", &bailingmoe2::BAILINGMOE2),
    ("dream", &qwen::QWEN2),
    ("ernie4_5", &llama::LLAMA),
    ("ernie4_5-moe", &ernie::ERNIE4_5_MOE),
    ("eurobert", &eurobert::EUROBERT),
    ("exaone", &qwen::QWEN2),
    ("exaone-moe", &exaone_moe::EXAONE_MOE),
    ("exaone4", &exaone4::EXAONE4),
    ("falcon", &falcon::FALCON),
    ("falcon-h1", &falcon_h1::FALCON_H1),
    ("gemma", &gemma::GEMMA),
    ("gemma-embedding", &gemma::GEMMA_EMBEDDING),
    ("gemma2", &gemma::GEMMA2),
    ("gemma3", &gemma::GEMMA3),
    ("gemma3n", &gemma3n::GEMMA3N),
    ("gemma4", &gemma4::GEMMA4),
    ("glm-dsa", &deepseek2::GLM_DSA),
    ("glm4", &glm::GLM4),
    ("glm4moe", &glm::GLM4MOE),
    ("gpt-oss", &gpt_oss::GPT_OSS),
    ("gpt2", &gpt2::GPT2),
    ("gptneox", &gptneox::GPTNEOX),
    ("granite", &granite::GRANITE),
    ("granitehybrid", &granite::GRANITE),
    ("granitemoe", &granite::GRANITE),
    ("hunyuan-dense", &hunyuan::HUNYUAN),
    ("hunyuan-moe", &hunyuan::HUNYUAN),
    ("hunyuan_vl", &hunyuan::HUNYUAN_VL),
    ("hy_v3", &hy_v3::HY_V3),
    ("internlm2", &llama::LLAMA),
    ("jais2", &nemotron::NEMOTRON),
    ("jamba", &jamba::JAMBA),
    ("jina-bert-v2", &jina_bert_v2::JINA_BERT_V2),
    ("jina-bert-v3", &bert::JINA_BERT_V3),
    ("kimi-linear", &kimi_linear::KIMI_LINEAR),
    ("laguna", &laguna::LAGUNA),
    ("lfm2", &lfm2::LFM2),
    ("lfm2moe", &lfm2::LFM2MOE),
    ("llada", &llama::LLAMA),
    ("llada-moe", &llada::LLADA_MOE),
    ("llama", &llama::LLAMA),
    ("llama4", &llama4::LLAMA4),
    ("maincoder", &maincoder::MAINCODER),
    ("mamba", &mamba::MAMBA),
    ("mamba2", &mamba::MAMBA2),
    ("mellum", &mellum::MELLUM),
    ("mimo2", &mimo2::MIMO2),
    ("minicpm", &minicpm::MINICPM),
    ("minicpm3", &minicpm3::MINICPM3),
    ("minimax-m2", &minimax::MINIMAX_M2),
    ("minimax-m3", &minimax::MINIMAX_M3),
    ("mistral3", &llama::MISTRAL3),
    ("mistral4", &deepseek2::MISTRAL4),
    ("modern-bert", &modern_bert::MODERN_BERT),
    ("mpt", &mpt::MPT),
    ("nemotron", &nemotron::NEMOTRON),
    ("nemotron_h", &nemotron_h::NEMOTRON_H),
    ("nemotron_h_moe", &nemotron_h::NEMOTRON_H),
    ("neo-bert", &neo_bert::NEO_BERT),
    ("nomic-bert", &bert::NOMIC_BERT),
    ("olmo", &olmo::OLMO),
    ("olmo2", &olmo::OLMO2),
    ("olmoe", &olmo::OLMOE),
    ("orion", &stablelm::STABLELM),
    ("paddleocr", &qwen::QWEN2VL),
    ("pangu-embedded", &qwen::QWEN2),
    ("phi2", &phi::PHI2),
    ("phi3", &phi::PHI3),
    ("phimoe", &phi::PHIMOE),
    ("plm", &plm::PLM),
    ("qwen", &qwen::QWEN2),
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
    ("refact", &baichuan::REFACT),
    ("rnd1", &qwen::QWEN3),
    ("seed_oss", &seed_oss::SEED_OSS),
    ("smollm3", &llama::SMOLLM3),
    ("stablelm", &stablelm::STABLELM),
    ("starcoder", &gpt2::GPT2),
    ("starcoder2", &gpt2::STARCODER2),
    ("step35", &step35::STEP35),
    ("t5", &t5::T5),
    ("t5encoder", &t5::T5_ENCODER),
    ("xverse", &llama::LLAMA),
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

/// In these architectures, a layer without key and value heads is of another kind.
pub const HYBRIDS: &[&str] = &[
    "deci",
    "granitehybrid",
    "jamba",
    "kimi-linear",
    "lfm2",
    "lfm2moe",
    "nemotron_h",
    "nemotron_h_moe",
];

pub fn has_graph(architecture: &str) -> bool {
    named(architecture).is_some()
}

pub fn named(architecture: &str) -> Option<&'static Graph> {
    let found = GRAPHS.iter().find(|(name, _)| *name == architecture);
    found.map(|&(_, graph)| graph)
}
