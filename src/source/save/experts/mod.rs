//! Gives routed experts a layout that the architecture file reads, whichever they were saved in:
//! one tensor for each expert, a stack for each projection, or the gate and up projection fused.

mod name;
mod stacks;

use std::collections::{BTreeMap, BTreeSet};

use self::name::{ExpertName, Part, Projection};
use self::stacks::Stacks;
use super::Rules;
use super::rules::{EXPERT, LAYER};
use crate::error::{Error, Result};
use crate::report::Reporter;
use crate::source::{Checkpoint, ShapeError, Tensor};

/// transformers stores these architectures' stacks with the inputs before the outputs.
const TRANSPOSED: &[&str] = &["llama4", "gpt-oss"];
/// The publisher stores them that way too, but transformers does not, and keeps the names.
const EITHER_WAY: &[&str] = &["qwen3vlmoe"];
const INTERLEAVED: &[&str] = &["gpt-oss"];
/// Unsloth wraps gpt-oss's router when it splits the experts.
const WRAPPED_ROUTER: [&str; 2] = [".router.linear.", ".router."];
/// Each costs memory at planning, however small it is.
const MAX_EXPERTS: u64 = 4096;

/// The names of one layer's tensors: for each part, by expert.
type Saved = BTreeMap<Part, BTreeMap<Option<u64>, String>>;
/// A name in a rule, and what it stands for.
type Target<'a> = (&'a str, ExpertName);

struct Layout {
    /// The tensors under their new names.
    made: Vec<(String, Tensor)>,
    /// The saved parts that went into them.
    used: BTreeSet<Part>,
}

pub fn rearrange(
    checkpoint: &mut Checkpoint,
    rules: &Rules,
    reporter: &dyn Reporter,
) -> Result<()> {
    let targets = targets(rules);
    let Some((_, usual)) = targets.first() else {
        return Ok(());
    };
    unwrap_routers(checkpoint, rules);
    if EITHER_WAY.contains(&rules.architecture) {
        orient_square_stacks(checkpoint, rules)?;
    }
    let mut example = None;
    for (layer, saved) in foreign_layers(checkpoint, rules, &usual.stack) {
        let Layout { made, used } = lay_out(checkpoint, rules, layer, &saved, &targets)?;
        let used = BTreeSet::from_iter(used.iter().flat_map(|part| saved[part].values()));
        // With two sets of experts, the one that is left over is refused by its name.
        if (made.iter()).any(|(name, _)| checkpoint.has(name) && !used.contains(name)) {
            continue;
        }
        example = example.or(used.first().map(|&name| name.clone()));
        used.iter().for_each(|name| checkpoint.remove(name));
        for (name, tensor) in made {
            checkpoint.set(&name, tensor);
        }
    }
    if let Some(name) = example {
        reporter.note(&format!(
            "the experts were saved in another layout, such as {name}; rearranging them"
        ));
    }
    Ok(())
}

fn unwrap_routers(checkpoint: &mut Checkpoint, rules: &Rules) {
    let ([wrapped, plain], reads) = (WRAPPED_ROUTER, rules.reads());
    for name in checkpoint.names_where(|name| name.contains(wrapped) && !reads(name)) {
        let router = name.replace(wrapped, plain);
        if reads(&router) && !checkpoint.has(&router) {
            checkpoint.rename(&name, router);
        }
    }
}

/// A rule goes by one stack's shape, and takes a square one to have its outputs first. The other
/// stack of the layer shows whether it has.
fn orient_square_stacks(checkpoint: &mut Checkpoint, rules: &Rules) -> Result<()> {
    let reads = rules.reads();
    for fused in checkpoint.names_where(|name| name.ends_with(".gate_up_proj") && reads(name)) {
        let down = fused.replace(".gate_up_proj", ".down_proj");
        if checkpoint.has(&down)
            && let (&[_, a, b], &[_, c, d]) = (checkpoint.shape(&fused), checkpoint.shape(&down))
            && [a, b] == [d, 2 * c]
            && (a == b || c == d)
        {
            for name in [fused, down] {
                checkpoint.set(&name, checkpoint.tensor(&name)?.transposed());
            }
        }
    }
    Ok(())
}

/// The layers in which some experts have a name that no rule reads. Their numbers follow `stack`.
fn foreign_layers(checkpoint: &Checkpoint, rules: &Rules, stack: &str) -> BTreeMap<u64, Saved> {
    let reads = rules.reads();
    let (mut layers, mut foreign) = (BTreeMap::<u64, Saved>::new(), BTreeSet::new());
    for name in checkpoint.names() {
        let Some(found) = ExpertName::parse(&rules.bare(name)).filter(|f| f.stack == stack) else {
            continue;
        };
        if !reads(name) {
            foreign.insert(found.layer);
        } else if found.expert.is_none() {
            // Only its rule knows which way round this stack lies.
            continue;
        }
        let by_expert = layers.entry(found.layer).or_default().entry(found.part);
        by_expert.or_default().insert(found.expert, name.into());
    }
    layers.retain(|layer, saved| foreign.contains(layer) && has_both_ends(saved));
    layers
}

/// One name for each part. One tensor for each expert is preferred, as it has only one orientation.
fn targets<'a>(rules: &Rules<'a>) -> Vec<Target<'a>> {
    let parse = |&pattern: &&'a str| {
        let name = pattern.replace(LAYER, "0").replace(EXPERT, "0");
        Some((pattern, ExpertName::parse(&rules.bare(&name))?))
    };
    let mut targets = Vec::from_iter(rules.sources.iter().filter_map(parse));
    // A rule for one fixed expert reads a dense layer.
    targets.retain(|(pattern, name)| name.expert.is_none() || pattern.contains(EXPERT));
    let is_by_expert = targets.iter().any(|(_, name)| name.expert.is_some());
    let mut seen = BTreeSet::new();
    targets.retain(|(_, name)| name.expert.is_some() == is_by_expert && seen.insert(name.part));
    targets
}

/// Without both, a stack's orientation cannot be known.
fn has_both_ends(saved: &Saved) -> bool {
    let has =
        |projection| (saved.keys()).any(|part| part.projection == projection && !part.is_bias);
    has(Projection::Down) && (has(Projection::Up) || has(Projection::GateUp))
}

fn lay_out(
    checkpoint: &Checkpoint,
    rules: &Rules,
    layer: u64,
    saved: &Saved,
    targets: &[Target],
) -> Result<Layout> {
    let misfit = |cause: ShapeError| misfit(checkpoint, layer, cause);
    let mut stacks = Stacks {
        by_part: BTreeMap::new(),
        is_interleaved: INTERLEAVED.contains(&rules.architecture),
    };
    for (&part, names) in saved {
        let tensors = names.values().map(|name| checkpoint.tensor(name));
        let stack = stack(part, names, tensors.collect::<Result<_>>()?).map_err(misfit)?;
        stacks.by_part.insert(part, stack);
    }
    stacks.put_outputs_first().map_err(misfit)?;

    let (mut made, mut used) = (Vec::new(), BTreeSet::new());
    for (pattern, target) in targets {
        let Some((stack, parts)) = stacks.get(target.part).map_err(misfit)? else {
            continue;
        };
        used.extend(parts);
        let name = pattern.replace(LAYER, &layer.to_string());
        if target.expert.is_some() {
            for expert in 0..stack.shape()[0] {
                let own = (stack.slice(0, expert, expert + 1))
                    .and_then(|own| own.reshape(stack.shape()[1..].to_vec()));
                made.push((
                    name.replace(EXPERT, &expert.to_string()),
                    own.map_err(misfit)?,
                ));
            }
        } else if !target.part.is_bias && TRANSPOSED.contains(&rules.architecture) {
            made.push((name, stack.transposed()));
        } else {
            made.push((name, stack));
        }
    }
    Ok(Layout { made, used })
}

/// `tensors` are those of `names`: one stack, or one tensor for each expert.
fn stack(
    part: Part,
    names: &BTreeMap<Option<u64>, String>,
    tensors: Vec<Tensor>,
) -> Result<Tensor, ShapeError> {
    let mut places = (0..).zip(names);
    let stack = match places.find(|&(expected, (&expert, _))| expert != Some(expected)) {
        None => Tensor::stack(&tensors)?,
        Some((_, (None, _))) if tensors.len() == 1 => tensors[0].clone(),
        Some((_, (None, name))) => return Err(format!("{name} holds them a second time")),
        Some((absent, (_, name))) => {
            return Err(format!(
                "{name} is there, but the same of expert {absent} is missing"
            ));
        }
    };
    let (shape, rank) = (stack.shape(), if part.is_bias { 2 } else { 3 });
    let name = names.values().next().map_or("", String::as_str);
    match shape.len() == rank {
        true if shape[0] <= MAX_EXPERTS => Ok(stack),
        true => Err(format!("{name} is past the limit of {MAX_EXPERTS} experts")),
        false => Err(format!("{name} gives a stack of the shape {shape:?}")),
    }
}

fn misfit(checkpoint: &Checkpoint, layer: u64, cause: ShapeError) -> Error {
    Error::invalid(
        checkpoint.label(),
        format!("the experts of layer {layer} do not fit together: {cause}"),
        "Check that every shard is there, and that all are from one save of the model.",
    )
}
