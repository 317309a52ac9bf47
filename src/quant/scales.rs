//! What passes from the first step of encoding a tile, choosing scales, to the second, choosing codes.

use super::lanes::LANES;

/// The scales of a tile, with one entry for each group. What a type does not use stays zero.
#[derive(Clone, Default)]
#[repr(C, align(64))]
pub struct Scales {
    /// The value at level zero.
    pub origin: [f32; LANES],
    /// Levels for each unit of value.
    pub inverse_step: [f32; LANES],
    /// The f16 scale of the group's block.
    pub scale: [[u8; 2]; LANES],
    /// The f16 minimum of the group's block, or the unit in which its groups' minimums are counted.
    pub min: [[u8; 2]; LANES],
    /// In a block of several groups: the group's step in units of `scale`, counted from the least
    /// that the type allows.
    pub group_scale: [u8; LANES],
    /// In a block of several groups: the group's negated minimum in units of `min`.
    pub group_min: [u8; LANES],
    /// A bit for each group for which ggml's arithmetic overflows and leaves every code zero.
    pub underflowed: u16,
}
