//! The one table of which code reads and writes each type.

use fearless_simd::Simd;

use super::quantizer::Quantizer;
use super::scalar::{self, Tiled, mxfp4};
use super::scales::Scales;
use super::{CodecError, Rows, TensorType, float, lattice};

/// An encoder may report any value that it cannot store as `Overflow`: `encode` finds the cause.
type Encoder<S> = fn(S, Rows, &mut [u8]) -> Result<(), CodecError>;
type Decoder<S> = fn(S, &[u8], &mut [f32]);
/// Makes blocks of scales and codes.
pub type Packer = fn(&[Scales], &[u8], &mut [u8]);

pub struct Codec<S> {
    pub encode: Option<Encoder<S>>,
    pub decode: Option<Decoder<S>>,
    /// The stages of `encode`, if they can be taken apart.
    pub stages: Option<(&'static Quantizer, Packer)>,
    pub codebook: Option<&'static lattice::Format>,
}

impl<S: Simd> Codec<S> {
    const NONE: Self = Self {
        encode: None,
        decode: None,
        stages: None,
        codebook: None,
    };

    pub fn of(_: S, ty: TensorType) -> Self {
        use TensorType::*;
        macro_rules! codebook {
            ($format:ident) => {
                Self {
                    codebook: Some(&lattice::$format),
                    ..Self::new(
                        |simd, rows, out| lattice::encode(simd, &lattice::$format, rows, out),
                        |_, bytes, out| lattice::$format.decode(bytes, out),
                    )
                }
            };
        }
        macro_rules! read_only {
            ($number:ty) => {
                Self {
                    decode: Some(|_, bytes, out| {
                        float::widen(bytes, out, |one| <$number>::from_le_bytes(one) as f32)
                    }),
                    ..Self::NONE
                }
            };
        }
        macro_rules! whole {
            ($number:ty) => {
                Self {
                    encode: Some(|_, rows, out| {
                        let slots = out.chunks_exact_mut(size_of::<$number>());
                        for (slot, &value) in slots.zip(rows.values) {
                            slot.copy_from_slice(&(value as $number).to_le_bytes());
                        }
                        Ok(())
                    }),
                    ..read_only!($number)
                }
            };
        }
        match ty {
            F32 => Self::new(float::encode_f32, float::decode_f32),
            F16 => Self::new(float::encode_f16, float::decode_f16),
            BF16 => Self::new(float::encode_bf16, float::decode_bf16),
            Q4_0 => Self::tiled::<scalar::q4_0_q5_0::Q4_0>(),
            Q4_1 => Self::tiled::<scalar::q4_1_q5_1::Q4_1>(),
            Q5_0 => Self::tiled::<scalar::q4_0_q5_0::Q5_0>(),
            Q5_1 => Self::tiled::<scalar::q4_1_q5_1::Q5_1>(),
            Q8_0 => Self::tiled::<scalar::q8_0::Block>(),
            Q2_K => Self::tiled::<scalar::q2_k::Block>(),
            Q3_K => Self::tiled::<scalar::q3_k::Block>(),
            Q4_K => Self::tiled::<scalar::q4_k_q5_k::Q4K>(),
            Q5_K => Self::tiled::<scalar::q4_k_q5_k::Q5K>(),
            Q6_K => Self::tiled::<scalar::q6_k::Block>(),
            IQ4_NL => Self::tiled::<scalar::iq4_nl::Block>(),
            IQ4_XS => Self::tiled::<scalar::iq4_xs::Block>(),
            TQ1_0 => Self::tiled::<scalar::tq1_0::Block>(),
            TQ2_0 => Self::tiled::<scalar::tq2_0::Block>(),
            Q1_0 => Self::tiled::<scalar::q1_0::Block>(),
            Q2_0 => Self::tiled::<scalar::q2_0::Block>(),
            MXFP4 => Self::new(mxfp4::encode, scalar::decode::<S, mxfp4::Block>),
            IQ1_S => codebook!(IQ1_S),
            IQ1_M => codebook!(IQ1_M),
            IQ2_XXS => codebook!(IQ2_XXS),
            IQ2_XS => codebook!(IQ2_XS),
            IQ2_S => codebook!(IQ2_S),
            IQ3_XXS => codebook!(IQ3_XXS),
            IQ3_S => codebook!(IQ3_S),
            F64 => read_only!(f64),
            I8 => read_only!(i8),
            I16 => read_only!(i16),
            I32 => whole!(i32),
            I64 => whole!(i64),
            Q8_1 | Q8_K | NVFP4 => Self::NONE,
        }
    }

    fn new(encode: Encoder<S>, decode: Decoder<S>) -> Self {
        Self {
            encode: Some(encode),
            decode: Some(decode),
            ..Self::NONE
        }
    }

    fn tiled<B: Tiled>() -> Self {
        Self {
            stages: Some((&B::QUANTIZER, scalar::pack_blocks::<B>)),
            ..Self::new(scalar::encode::<S, B>, scalar::decode::<S, B>)
        }
    }
}
