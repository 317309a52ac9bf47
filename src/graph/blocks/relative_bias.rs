//! T5's positions: a learned bias on each score, by how far the key lies from the query.

use super::Scope;
use crate::error::Result;

/// Keys at least this far away share the last bucket. No key of the file holds it.
const MAX_DISTANCE: usize = 128;

pub struct RelativeBias {
    /// For each head, the bias at each distance from `-MAX_DISTANCE` to `MAX_DISTANCE`.
    by_distance: Vec<Vec<f32>>,
}

impl RelativeBias {
    pub fn add_to(&self, scores: &mut [f32], head: usize, first_distance: isize) {
        let reach = MAX_DISTANCE as isize;
        for (score, distance) in scores.iter_mut().zip(first_distance..) {
            *score += self.by_distance[head][(distance.clamp(-reach, reach) + reach) as usize];
        }
    }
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
        Ok(RelativeBias {
            by_distance: (0..head_count).map(of_head).collect(),
        })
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
