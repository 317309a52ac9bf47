//! The codebook types, IQ1 to IQ3: each four or eight weights are one point of a fixed set.
//!
//! `docs/codebook-encoders.md` explains the method.

mod alternatives;
mod beam;
mod codebook;
mod correlated;
#[cfg(test)]
mod correlated_tests;
mod encoder;
mod fields;
mod fit;
mod format;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod members;
mod metric;
mod nearest;
mod search_table;
mod shortlist;
mod target;
#[cfg(test)]
mod tests;

pub(super) use correlated::encode_correlated;
pub(super) use encoder::encode;
pub(super) use format::Format;
pub use iq1_m::IQ1_M;
pub use iq1_s::IQ1_S;
pub use iq2_s::IQ2_S;
pub use iq2_xs::IQ2_XS;
pub use iq2_xxs::IQ2_XXS;
pub use iq3_s::IQ3_S;
pub use iq3_xxs::IQ3_XXS;
pub use metric::Metric;
