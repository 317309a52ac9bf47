//! Metadata values and their encoding.

use std::fmt;
use std::io::BufRead;

use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};

use super::input::{Fault, Input};
use super::strings::Strings;
use crate::error::abridged;

const BOOL_ID: u32 = 7;
const STRING_ID: u32 = 8;
const ARRAY_ID: u32 = 9;

macro_rules! values {
    ($($variant:ident($number:ident) = $id:literal,)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Value {
            $($variant($number),)*
            Bool(bool),
            String(Vec<u8>),
            Array(Array),
        }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Array {
            $($variant(Vec<$number>),)*
            Bool(Vec<bool>),
            String(Strings),
        }

        $(
            impl From<$number> for Value {
                fn from(number: $number) -> Self {
                    Self::$variant(number)
                }
            }

            impl From<Vec<$number>> for Value {
                fn from(numbers: Vec<$number>) -> Self {
                    Self::Array(Array::$variant(numbers))
                }
            }
        )*

        impl Value {
            pub const SCALAR_TYPES: &[&str] = &[$(stringify!($number),)* "bool", "string"];

            /// A string is the text itself, and anything else is JSON. `ty` is a `type_name`.
            pub fn parse(ty: &str, text: &str) -> Option<Self> {
                match ty {
                    $(stringify!($number) => from_json::<$number>(text).map(Self::from),)*
                    $(concat!("[", stringify!($number), "]") => {
                        from_json::<Vec<$number>>(text).map(Self::from)
                    })*
                    "bool" => from_json(text).map(Self::Bool),
                    "[bool]" => from_json(text).map(|flags| Self::Array(Array::Bool(flags))),
                    "string" => Some(text.into()),
                    "[string]" => from_json::<Vec<String>>(text).map(|s| Strings::from_iter(s).into()),
                    _ => None,
                }
            }

            /// Such as `u32`, or `[string]` for an array.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($number),)*
                    Self::Bool(_) => "bool",
                    Self::String(_) => "string",
                    $(Self::Array(Array::$variant(_)) => concat!("[", stringify!($number), "]"),)*
                    Self::Array(Array::Bool(_)) => "[bool]",
                    Self::Array(Array::String(_)) => "[string]",
                }
            }

            /// Appends the type id and the value.
            pub(super) fn write(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant(number) => {
                        out.extend(u32::to_le_bytes($id));
                        out.extend(number.to_le_bytes());
                    })*
                    Self::Bool(flag) => {
                        out.extend(BOOL_ID.to_le_bytes());
                        out.push(u8::from(*flag));
                    }
                    Self::String(bytes) => {
                        out.extend(STRING_ID.to_le_bytes());
                        write_string(bytes, out);
                    }
                    Self::Array(array) => {
                        out.extend(ARRAY_ID.to_le_bytes());
                        array.write(out);
                    }
                }
            }

            pub(super) fn read(input: &mut Input<impl BufRead>) -> Result<Self, Fault> {
                Ok(match input.u32()? {
                    $($id => Self::$variant($number::from_le_bytes(input.fixed()?)),)*
                    BOOL_ID => Self::Bool(input.fixed()? != [0]),
                    STRING_ID => Self::String(input.string()?),
                    ARRAY_ID => Self::Array(Array::read(input)?),
                    id => return Err(Fault::Damaged(format!("unknown value type {id}"))),
                })
            }
        }

        /// An array shows only its first entries.
        impl fmt::Display for Value {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    $(Self::$variant(number) => write!(out, "{number:?}"),)*
                    Self::Bool(flag) => write!(out, "{flag}"),
                    Self::String(bytes) => write!(out, "{:?}", String::from_utf8_lossy(bytes)),
                    Self::Array(array) => write!(out, "[{}]", abridged(array.iter())),
                }
            }
        }

        impl Serialize for Value {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant(number) => number.serialize(out),)*
                    Self::Bool(flag) => flag.serialize(out),
                    Self::String(bytes) => String::from_utf8_lossy(bytes).serialize(out),
                    Self::Array(array) => out.collect_seq(array.iter()),
                }
            }
        }

        impl Array {
            pub fn iter(&self) -> impl Iterator<Item = Value> {
                (0..self.len()).filter_map(|index| self.get(index))
            }

            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(numbers) => numbers.len(),)*
                    Self::Bool(flags) => flags.len(),
                    Self::String(strings) => strings.len(),
                }
            }

            pub fn get(&self, index: usize) -> Option<Value> {
                match self {
                    $(Self::$variant(numbers) => numbers.get(index).copied().map(Value::from),)*
                    Self::Bool(flags) => flags.get(index).copied().map(Value::Bool),
                    Self::String(strings) => strings.get(index).map(|s| Value::String(s.to_vec())),
                }
            }

            /// The entries whose index passes `keep`.
            pub fn filtered(&self, keep: impl Fn(usize) -> bool) -> Self {
                let kept = (0..self.len()).filter(|&index| keep(index));
                match self {
                    $(Self::$variant(numbers) => Self::$variant(kept.map(|i| numbers[i]).collect()),)*
                    Self::Bool(flags) => Self::Bool(kept.map(|i| flags[i]).collect()),
                    Self::String(strings) => Self::String(kept.map(|i| strings.entry(i)).collect()),
                }
            }

            fn write(&self, out: &mut Vec<u8>) {
                let mut begin = |id: u32| {
                    out.extend(id.to_le_bytes());
                    out.extend((self.len() as u64).to_le_bytes());
                };
                match self {
                    $(Self::$variant(numbers) => {
                        begin($id);
                        out.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
                    })*
                    Self::Bool(flags) => {
                        begin(BOOL_ID);
                        out.extend(flags.iter().copied().map(u8::from));
                    }
                    Self::String(strings) => {
                        begin(STRING_ID);
                        strings.iter().for_each(|bytes| write_string(bytes, out));
                    }
                }
            }

            fn read(input: &mut Input<impl BufRead>) -> Result<Self, Fault> {
                let (id, count) = (input.u32()?, input.u64()?);
                Ok(match id {
                    $($id => Self::$variant(input.numbers(count, $number::from_le_bytes)?),)*
                    BOOL_ID => Self::Bool(input.numbers(count, |[byte]| byte != 0)?),
                    STRING_ID => {
                        input.expect(count.saturating_mul(8))?;
                        Self::String((0..count).map(|_| input.string()).collect::<Result<_, _>>()?)
                    }
                    ARRAY_ID => {
                        let cause = "an array holds arrays, which llama.cpp does not read either";
                        return Err(Fault::Damaged(cause.into()));
                    }
                    id => return Err(Fault::Damaged(format!("unknown value type {id}"))),
                })
            }
        }
    };
}

values! {
    U8(u8) = 0,
    I8(i8) = 1,
    U16(u16) = 2,
    I16(i16) = 3,
    U32(u32) = 4,
    I32(i32) = 5,
    F32(f32) = 6,
    U64(u64) = 10,
    I64(i64) = 11,
    F64(f64) = 12,
}

impl Value {
    /// Any integer type that holds a value of zero or more.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::U8(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::U64(n) => Some(n),
            Self::I8(n) => n.try_into().ok(),
            Self::I16(n) => n.try_into().ok(),
            Self::I32(n) => n.try_into().ok(),
            Self::I64(n) => n.try_into().ok(),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<Strings> for Value {
    fn from(strings: Strings) -> Self {
        Self::Array(Array::String(strings))
    }
}

fn from_json<T: DeserializeOwned>(text: &str) -> Option<T> {
    serde_json::from_str(text).ok()
}

pub(super) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend((bytes.len() as u64).to_le_bytes());
    out.extend_from_slice(bytes);
}
