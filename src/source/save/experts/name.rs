//! Reads the many names under which the weights of routed experts are saved.

/// The modules that hold the experts.
const CONTAINERS: &[&str] = &["experts", "switch_mlp", "switch_glu"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Projection {
    Gate,
    Up,
    Down,
    /// The gate and the up projection in one matrix.
    GateUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub projection: Projection,
    pub is_bias: bool,
}

#[derive(Debug, PartialEq)]
pub struct ExpertName {
    /// What comes before the layer's number.
    pub stack: String,
    pub layer: u64,
    /// `None` for a tensor that holds every expert.
    pub expert: Option<u64>,
    pub part: Part,
}

impl ExpertName {
    /// `bare` has no wrappers. An expert's number may come before or after its projection.
    pub fn parse(bare: &str) -> Option<Self> {
        let words = Vec::from_iter(bare.split('.'));
        let number = |word: &&str| word.parse::<u64>().ok();
        let layer_at = words.iter().position(|word| number(word).is_some())?;
        let container_at = words.iter().rposition(|word| CONTAINERS.contains(word))?;
        let (numbers, rest): (Vec<&str>, Vec<&str>) =
            (words[container_at + 1..].iter()).partition(|word| number(word).is_some());
        let (projection, is_bias) = match rest[..] {
            [both] if both.ends_with("_bias") => (both.strip_suffix("_bias")?, true),
            [projection] | [projection, "weight"] => (projection, false),
            [projection, "bias"] => (projection, true),
            _ => return None,
        };
        let projection = match projection {
            "gate_proj" | "gate_projs" | "w1" => Projection::Gate,
            "up_proj" | "up_projs" | "w3" | "fc1" => Projection::Up,
            "down_proj" | "down_projs" | "down" | "w2" | "fc2" => Projection::Down,
            "gate_up_proj" | "gate_up_projs" | "gate_up" => Projection::GateUp,
            _ => return None,
        };
        (layer_at < container_at && numbers.len() <= 1).then_some(Self {
            stack: words[..layer_at].join("."),
            layer: number(&words[layer_at])?,
            expert: numbers.first().and_then(number),
            part: Part {
                projection,
                is_bias,
            },
        })
    }
}
