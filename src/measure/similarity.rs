//! How near the embeddings of a model lie to a reference's.

use super::estimate::{Estimate, Mean};
use crate::matrix::Matrix;
use crate::vector::dot;

/// The mean cosine between the two models' vectors for a token.
#[derive(Default)]
pub struct Similarity(Mean);

impl Similarity {
    /// Each matrix has a row for each token.
    pub fn add(&mut self, own: &Matrix, reference: &Matrix) {
        for (own, wanted) in own.rows().zip(reference.rows()) {
            let lengths = (dot(own, own) * dot(wanted, wanted)).sqrt();
            self.0
                .add(dot(own, wanted) / lengths.max(f64::MIN_POSITIVE));
        }
    }

    pub fn estimate(&self) -> Estimate {
        self.0.estimate()
    }
}
