//! What each way of packing weights provides.

use super::parts::{Fault, Parts};
use crate::source::Tensor;
use crate::source::checkpoint::entry::Entry;

/// A scheme, or else the name of what is not read.
pub type Choice = Result<Box<dyn Scheme>, String>;

pub trait Scheme: Sync {
    /// What messages call it.
    fn name(&self) -> &'static str;

    /// If `entry` holds the codes of a weight, that weight's name.
    fn weight_of(&self, entry: &Entry) -> Option<String>;

    /// Describes a weight, taking each of its other parts from `parts`.
    fn unpack(&self, weight: &str, codes: &Entry, parts: &mut Parts) -> Result<Tensor, Fault>;
}
