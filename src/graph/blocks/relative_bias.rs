//! Positions as a bias on each score, by how far the key lies from the query.

use super::Scope;
use crate::error::Result;

/// Keys at least this far away share the last bucket. No key of the file holds it.
const MAX_DISTANCE: usize = 128;

pub enum RelativeBias {
    /// T5's. For each head, the bias at each distance from `-MAX_DISTANCE` to `MAX_DISTANCE`.
    Learned(Vec<Vec<f32>>),
    /// It falls with the distance, by a slope that is `2^-max_bias` in the flattest head.
    Alibi { heads: usize, max_bias: f32 },
}

impl RelativeBias {
    pub fn add_to(&self, scores: &mut [f32], head: usize, first_distance: isize) {
        let scores = scores.iter_mut().zip(first_distance..);
        match *self {
            Self::Learned(ref by_distance) => {
                let reach = MAX_DISTANCE as isize;
                for (score, distance) in scores {
                    *score += by_distance[head][(distance.clamp(-reach, reach) + reach) as usize];
                }
            }
            Self::Alibi { heads, max_bias } => {
                let slope = (-max_bias * alibi_rank(head, heads)).exp2();
                scores.for_each(|(score, distance)| *score -= slope * distance.abs() as f32);
            }
        }
    }
}

/// Between 0 and 1. The heads past the last power of two lie halfway between the earlier ones.
fn alibi_rank(head: usize, heads: usize) -> f32 {
    let regular = 1usize << heads.ilog2();
    let steps = match head.checked_sub(regular) {
        None => head as f32 + 1.0,
        Some(further) => further as f32 + 0.5,
    };
    steps / regular as f32
}

impl Scope<'_> {
    /// The layer's own, or else that of the first layer.
    pub fn relative_bias(&self, head_count: usize) -> Result<RelativeBias> {
        const BUCKETS: &str = "attention.relative_buckets_count";
        let count = (self.keys.count(BUCKETS).filter(|&count| count >= 4))
            .ok_or_else(|| self.keys.bad(BUCKETS))?;
        let first_layer = format!("{}.0.", self.graph.layer_prefix);
        let owner = match self.has("attn_rel_b") {
            true => *self,
            false => self.within(&first_layer),
        };
        let table = owner.values("attn_rel_b.weight", &[count, head_count])?;
        let bucket_at = |distance: isize| match self.is_causal() {
            true => bucket(distance.min(0).unsigned_abs(), count),
            false => {
                usize::from(distance > 0) * (count / 2) + bucket(distance.unsigned_abs(), count / 2)
            }
        };
        let reach = MAX_DISTANCE as isize;
        let buckets = Vec::from_iter((-reach..=reach).map(bucket_at));
        let of_head = |head| Vec::from_iter(buckets.iter().map(|at| table[at * head_count + head]));
        Ok(RelativeBias::Learned(
            (0..head_count).map(of_head).collect(),
        ))
    }
}

/// Half of the buckets hold one distance each, and the others grow logarithmically.
fn bucket(distance: usize, count: usize) -> usize {
    let exact = count / 2;
    if distance < exact {
        return distance;
    }
    let growth = |distance: usize| (distance as f64 / exact as f64).ln();
    let share = growth(distance) / growth(MAX_DISTANCE);
    // Rounding must not put a distance that lies on an edge into the bucket below.
    (exact + (share * (count - exact) as f64 + 1e-9) as usize).min(count - 1)
}
