//! Takes an adapter's factors for routed experts apart, into a pair for each expert's matrix.

use std::collections::BTreeMap;

use super::expert_weights::{ExpertWeights, Projection};
use super::parts::{Parts, Role};
use super::settings::Settings;
use super::sum::{Term, matrices, nth_matrix};
use crate::error::Result;
use crate::source::{ShapeError, Tensor};

/// Which of a layer's expert matrices a module of an adapter stands for.
#[derive(Clone, Copy)]
pub enum Target {
    /// peft's `target_parameters`: a projection of every expert, which the name does not tell.
    Wrapped,
    /// mlx-lm's stack of factors.
    Stacked(Projection),
    /// A module for each expert, as in transformers 4.
    Single(Projection, u64),
}

/// The name that transformers gives the experts that `module` belongs to, if it does.
pub fn experts_of(module: &str, settings: &Settings) -> Option<(String, Target)> {
    if module.ends_with(".experts") {
        return Some((module.into(), Target::Wrapped));
    }
    let (parent, name) = module.rsplit_once('.')?;
    let projection = Projection::named(name)?;
    let (outer, inner) = parent.rsplit_once('.')?;
    let stacked = Target::Stacked(projection);
    Some(match inner {
        _ if !settings.is_mlx => (
            outer.into(),
            Target::Single(projection, inner.parse().ok()?),
        ),
        "switch_mlp" | "experts" => (format!("{outer}.experts"), stacked),
        "switch_glu" => (outer.into(), stacked),
        // mlx-lm splits the dense layer of Granite 4, which is stored as one fused expert is.
        "mlp" => (format!("{outer}.shared_mlp"), Target::Single(projection, 0)),
        _ => return None,
    })
}

/// The terms for each of the base model's weights. `wrappers` is keyed by depth.
pub fn spread<'a>(
    weights: &ExpertWeights,
    target: Target,
    wrappers: &BTreeMap<usize, Parts<'a>>,
) -> Result<Vec<(String, u64, Term)>> {
    let mut spread = Vec::new();
    for (&depth, parts) in wrappers {
        let [a, b] = pair(parts)?;
        let mut parts = parts.clone();
        let (projection, first, [lefts, rights]) = match target {
            Target::Single(projection, expert) => {
                parts.expect_shape("lora_A", &a, &[parts.rank(), a.row_len()])?;
                parts.expect_shape("lora_B", &b, &[matrices(&b)[1], parts.rank()])?;
                (projection, expert, [b, a])
            }
            Target::Stacked(projection) => {
                let (count, rank) = (weights.count, parts.rank());
                parts.expect_shape("lora_a", &a, &[count, rank, a.row_len()])?;
                parts.expect_shape("lora_b", &b, &[count, matrices(&b)[1], rank])?;
                (projection, 0, [b, a])
            }
            Target::Wrapped => {
                let projections = wrapped_projections(weights, &parts, wrappers)?;
                let projection = projections[depth];
                let is_flipped = is_flipped(weights, &projections, wrappers, &parts);
                parts.module += &format!(".{}", projection.spellings()[0]);
                let [lefts, rights] = unstack(&parts, weights.count, [a, b])?;
                let factors = match is_flipped {
                    true => [rights.transposed(), lefts.transposed()],
                    false => [lefts, rights],
                };
                (projection, 0, factors)
            }
        };
        let [lefts, rights] = [lefts, rights].map(|all| parts.adapter.recent.read_whole(&all));
        let usual = parts.term(lefts.clone(), rights.clone());
        let mut place = |index: u64| -> Result<(), ShapeError> {
            let (left, right) = (nth_matrix(&lefts, index)?, nth_matrix(&rights, index)?);
            for placed in weights.place(projection, first + index, left, right)? {
                let mut term = usual.clone();
                (term.left, term.right) = (placed.left, placed.right);
                spread.push((placed.weight, placed.matrix, term));
            }
            Ok(())
        };
        ((0..matrices(&lefts)[0]).try_for_each(&mut place))
            .map_err(|cause| parts.misfit(&format!("does not fit the base model: {cause}")))?;
    }
    Ok(spread)
}

fn pair(parts: &Parts) -> Result<[Tensor; 2]> {
    match (parts.get(Role::A), parts.get(Role::B)) {
        (Some(a), Some(b)) => Ok([a.clone(), b.clone()]),
        _ => Err(parts.misfit("lacks lora_A or lora_B")),
    }
}

/// By depth. peft wraps the parameters in the module's order, so the last one is outermost.
fn wrapped_projections(
    weights: &ExpertWeights,
    parts: &Parts,
    wrappers: &BTreeMap<usize, Parts>,
) -> Result<Vec<Projection>> {
    let first = match weights.has_gate() {
        true => Projection::GateUp,
        false => Projection::Up,
    };
    let mut projections = vec![Projection::Down, first];
    projections.retain(|projection| {
        let parameter = format!("{}.{}", parts.module, projection.spellings()[0]);
        parts.adapter.settings.targets(&parameter)
    });
    if wrappers.keys().copied().eq(0..projections.len()) {
        return Ok(projections);
    }
    Err(parts.misfit(&format!(
        "has factors for {} parameters, but target_parameters names {} of its projections",
        wrappers.len(),
        projections.len()
    )))
}

/// Whether `lora_B * lora_A` is inputs by outputs. That differs between releases of peft, which
/// only matters here if every adapted matrix is square.
fn is_flipped(
    weights: &ExpertWeights,
    projections: &[Projection],
    wrappers: &BTreeMap<usize, Parts>,
    parts: &Parts,
) -> bool {
    let by_shape = |(parts, &projection): (&Parts, &Projection)| {
        let (rows, columns) = (
            matrices(parts.get(Role::B)?)[1],
            parts.get(Role::A)?.row_len(),
        );
        (rows != columns)
            .then_some((rows == weights.hidden_size) != (projection == Projection::Down))
    };
    let by_release = || {
        // Both store inputs by outputs, but only gpt-oss tells peft so.
        let says_so = weights.architecture() == "gpt-oss";
        let is_transposed = says_so || weights.architecture() == "llama4" || weights.is_transposed;
        let has_stored_layout = match parts.adapter.settings.peft_version[..] {
            [] | [0, ..=18, ..] => false,
            [0, 19, 0, ..] => says_so,
            _ => !says_so,
        };
        has_stored_layout == is_transposed
    };
    let mut modules = wrappers.values().zip(projections);
    modules.find_map(by_shape).unwrap_or_else(by_release)
}

/// peft joins the experts' factors along the rank: expert after expert in `lora_A`, but with the
/// experts alternating in `lora_B`. This gives a stack of each, `lora_B`'s first.
fn unstack(parts: &Parts, count: u64, [a, b]: [Tensor; 2]) -> Result<[Tensor; 2]> {
    let (rank, rows, columns) = (parts.rank(), matrices(&b)[1], a.row_len());
    let joined_rank = count.saturating_mul(rank);
    parts.expect_shape("lora_A", &a, &[joined_rank, columns])?;
    parts.expect_shape("lora_B", &b, &[rows, joined_rank])?;
    let stacks = || -> Result<_, ShapeError> {
        let by_expert = b.reshape(vec![rows * rank, count])?.transposed();
        let lefts = by_expert.reshape(vec![count, rows, rank])?;
        Ok([lefts, a.reshape(vec![count, rank, columns])?])
    };
    stacks().map_err(|cause| parts.misfit(&cause))
}
