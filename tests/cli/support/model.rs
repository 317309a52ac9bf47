//! Tiny seeded models, laid out as transformers saves them. A test changes one thing in them.

use std::collections::BTreeMap;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

const MERGES: &[(&str, &str)] = &[
    ("Ġ", "t"),
    ("h", "e"),
    ("Ġt", "he"),
    ("i", "n"),
    ("Ġ", "a"),
    ("e", "r"),
    ("1", "2"),
    ("12", "3"),
    ("Ġ", "Ġ"),
    ("Ċ", "Ċ"),
    ("'", "s"),
    ("'", "d"),
    ("d", "a"),
];
const MARKERS: &[&str] = &["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
const VOCABULARY_SIZE: usize = 256 + MERGES.len() + MARKERS.len();
const TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

#[derive(Clone)]
pub struct Weights {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Weights {
    /// The name is the seed. Values are exact in bf16 and f16 alike.
    pub fn random(name: &str, shape: &[usize]) -> Self {
        let seed = name
            .bytes()
            .fold(0u64, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut value = |_| f32::from(random.i8(-60..=60) + random.i8(-60..=60)) / 1024.0;
        Self {
            shape: shape.to_vec(),
            values: (0..shape.iter().product()).map(&mut value).collect(),
        }
    }
}

#[derive(Clone)]
pub struct TinyModel {
    pub config: Value,
    pub tokenizer: Value,
    pub tokenizer_config: Value,
    pub tensors: BTreeMap<String, Weights>,
    pub dtype: Dtype,
    /// With more than one, an index is written too.
    pub shards: usize,
}

impl TinyModel {
    /// Two layers, with rows too short for K-quants.
    pub fn llama() -> Self {
        Self::llama_sized(64, 2)
    }

    pub fn llama_sized(hidden: usize, layers: usize) -> Self {
        let mut model = Self::decoder("LlamaForCausalLM", "llama", hidden, layers);
        model.add_layers(&[("post_attention_layernorm", &[hidden])]);
        model.add("lm_head.weight", &[VOCABULARY_SIZE, hidden]);
        model
    }

    /// Four layers, of which the last has full attention, and a tied head.
    pub fn cohere2() -> Self {
        let mut model = Self::decoder("Cohere2ForCausalLM", "cohere2", 64, 4);
        model.config["sliding_window"] = json!(16);
        model.config["logit_scale"] = json!(1.0);
        model
    }

    /// A dense layer, then one with four experts.
    pub fn sarvam() -> Self {
        let mut model = Self::empty("SarvamMoEForCausalLM", "sarvam_moe", 64, 2);
        model.config["head_dim"] = json!(16);
        model.config["num_experts"] = json!(4);
        model.config["num_experts_per_tok"] = json!(2);
        model.config["moe_intermediate_size"] = json!(32);
        model.add("model.word_embeddings.weight", &[VOCABULARY_SIZE, 64]);
        model.add("lm_head.weight", &[VOCABULARY_SIZE, 64]);
        model.add_layers(&[
            ("post_attention_layernorm", &[64]),
            ("attention.query_key_value", &[128, 64]),
            ("attention.dense", &[64, 64]),
            ("attention.query_layernorm", &[16]),
            ("attention.key_layernorm", &[16]),
        ]);
        model.add_mlp("model.layers.0.mlp", 64, 64);
        model.add("model.layers.1.mlp.gate.weight", &[4, 64]);
        model.add("model.layers.1.mlp.gate.expert_bias", &[4]);
        for part in [
            "experts.0",
            "experts.1",
            "experts.2",
            "experts.3",
            "shared_experts",
        ] {
            model.add_mlp(&format!("model.layers.1.mlp.{part}"), 64, 32);
        }
        model
    }

    fn decoder(class: &str, model_type: &str, hidden: usize, layers: usize) -> Self {
        let mut model = Self::empty(class, model_type, hidden, layers);
        model.add("model.embed_tokens.weight", &[VOCABULARY_SIZE, hidden]);
        model.add_layers(&[
            ("self_attn.q_proj", &[hidden, hidden]),
            ("self_attn.k_proj", &[hidden / 2, hidden]),
            ("self_attn.v_proj", &[hidden / 2, hidden]),
            ("self_attn.o_proj", &[hidden, hidden]),
        ]);
        for layer in 0..layers {
            model.add_mlp(&format!("model.layers.{layer}.mlp"), hidden, hidden);
        }
        model
    }

    fn empty(class: &str, model_type: &str, hidden: usize, layers: usize) -> Self {
        let mut model = Self {
            config: json!({
                "architectures": [class],
                "model_type": model_type,
                "vocab_size": VOCABULARY_SIZE,
                "hidden_size": hidden,
                "intermediate_size": hidden,
                "num_hidden_layers": layers,
                "num_attention_heads": 4,
                "num_key_value_heads": 2,
                "max_position_embeddings": 128,
                "rope_theta": 50000,
                "bos_token_id": VOCABULARY_SIZE - 3,
                "eos_token_id": VOCABULARY_SIZE - 1,
            }),
            tokenizer: byte_level_tokenizer(),
            tokenizer_config: json!({
                "bos_token": "<|endoftext|>",
                "eos_token": "<|im_end|>",
                "chat_template": TEMPLATE,
            }),
            tensors: BTreeMap::new(),
            dtype: Dtype::BF16,
            shards: 1,
        };
        model.add("model.norm.weight", &[hidden]);
        model.add_layers(&[("input_layernorm", &[hidden])]);
        model
    }

    pub fn add(&mut self, name: &str, shape: &[usize]) {
        self.tensors
            .insert(name.into(), Weights::random(name, shape));
    }

    pub fn values(&mut self, name: &str) -> &mut Vec<f32> {
        &mut self.tensors.get_mut(name).unwrap().values
    }

    fn add_layers(&mut self, parts: &[(&str, &[usize])]) {
        for layer in 0..self.config["num_hidden_layers"].as_u64().unwrap() {
            for (part, shape) in parts {
                self.add(&format!("model.layers.{layer}.{part}.weight"), shape);
            }
        }
    }

    pub fn add_mlp(&mut self, prefix: &str, outer: usize, inner: usize) {
        self.add(&format!("{prefix}.gate_proj.weight"), &[inner, outer]);
        self.add(&format!("{prefix}.up_proj.weight"), &[inner, outer]);
        self.add(&format!("{prefix}.down_proj.weight"), &[outer, inner]);
    }

    /// The name and bytes of each file.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let pretty = |json: &Value| serde_json::to_vec_pretty(json).unwrap();
        let mut files = BTreeMap::from([
            ("config.json".into(), pretty(&self.config)),
            ("tokenizer.json".into(), pretty(&self.tokenizer)),
            (
                "tokenizer_config.json".into(),
                pretty(&self.tokenizer_config),
            ),
        ]);
        let mut index = json!({});
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".into(),
                count => format!("model-{:05}-of-{count:05}.safetensors", shard + 1),
            };
            let tensors = Vec::from_iter(self.tensors.iter().skip(shard).step_by(self.shards));
            tensors
                .iter()
                .for_each(|(name, _)| index[name] = json!(file));
            files.insert(file, self.serialize(&tensors));
        }
        if self.shards > 1 {
            let index = json!({ "weight_map": index });
            files.insert("model.safetensors.index.json".into(), pretty(&index));
        }
        files
    }

    fn serialize(&self, tensors: &[(&String, &Weights)]) -> Vec<u8> {
        let encode = |weights: &Weights| -> Vec<u8> {
            let values = weights.values.iter().copied();
            match self.dtype {
                Dtype::F32 => values.flat_map(f32::to_le_bytes).collect(),
                Dtype::F16 => values
                    .flat_map(|v| f16::from_f32(v).to_le_bytes())
                    .collect(),
                Dtype::BF16 => values
                    .flat_map(|v| bf16::from_f32(v).to_le_bytes())
                    .collect(),
                _ => values.map(|value| value as u8).collect(),
            }
        };
        let bytes: Vec<Vec<u8>> = tensors.iter().map(|(_, weights)| encode(weights)).collect();
        let views = tensors.iter().zip(&bytes).map(|((name, weights), bytes)| {
            (
                name.as_str(),
                TensorView::new(self.dtype, weights.shape.clone(), bytes).unwrap(),
            )
        });
        safetensors::serialize(views, None).unwrap()
    }
}

/// GPT-2's pipeline over a vocabulary that no table has seen.
fn byte_level_tokenizer() -> Value {
    let alphabet = (b'!'..=b'~')
        .chain(0xA1..=0xAC)
        .chain(0xAE..=0xFF)
        .map(char::from);
    let alphabet = alphabet.chain('\u{100}'..='\u{143}').map(String::from);
    let tokens = alphabet.chain(MERGES.iter().map(|(left, right)| format!("{left}{right}")));
    let vocabulary: serde_json::Map<_, _> = tokens.zip((0..).map(|id| json!(id))).collect();
    let markers = MARKERS.iter().zip(vocabulary.len()..).map(|(content, id)| {
        json!({
            "id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let byte_level = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true,
    });
    json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter(markers),
        "normalizer": null,
        "pre_tokenizer": byte_level,
        "post_processor": null,
        "decoder": byte_level,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": MERGES },
    })
}
