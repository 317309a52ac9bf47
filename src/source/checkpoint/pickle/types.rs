//! PyTorch's names for the types of values.

use safetensors::Dtype;

/// The classes of storages, and the types that have no class of their own.
const TYPES: &[(&str, Dtype)] = &[
    ("BFloat16Storage", Dtype::BF16),
    ("BoolStorage", Dtype::BOOL),
    ("ByteStorage", Dtype::U8),
    ("CharStorage", Dtype::I8),
    ("ComplexFloatStorage", Dtype::C64),
    ("DoubleStorage", Dtype::F64),
    ("FloatStorage", Dtype::F32),
    ("HalfStorage", Dtype::F16),
    ("IntStorage", Dtype::I32),
    ("LongStorage", Dtype::I64),
    ("ShortStorage", Dtype::I16),
    ("UntypedStorage", Dtype::U8),
    ("float8_e4m3fn", Dtype::F8_E4M3),
    ("float8_e5m2", Dtype::F8_E5M2),
    ("float8_e8m0fnu", Dtype::F8_E8M0),
    ("uint16", Dtype::U16),
    ("uint32", Dtype::U32),
    ("uint64", Dtype::U64),
];

pub fn dtype_named(name: &str) -> Option<Dtype> {
    (TYPES.iter()).find_map(|&(known, dtype)| (known == name).then_some(dtype))
}
