//! The kinds of vocabulary, and of token.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ByteBpe,
    SentencePieceBpe,
    SentencePiece,
    WordPiece,
    Unigram,
    WhitespaceBpe,
    Rwkv,
    Plamo,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenType {
    Undefined,
    Normal,
    Unknown,
    Control,
    UserDefined,
    Unused,
    Byte,
}

impl TokenType {
    pub(super) fn from_code(code: i32) -> Self {
        match code {
            1 => Self::Normal,
            2 => Self::Unknown,
            3 => Self::Control,
            4 => Self::UserDefined,
            5 => Self::Unused,
            6 => Self::Byte,
            _ => Self::Undefined,
        }
    }

    pub(super) fn is_special(self) -> bool {
        self.is_hidden() || self == Self::UserDefined
    }

    /// Whether it is read from text, and written to it, only on request.
    pub fn is_hidden(self) -> bool {
        matches!(self, Self::Control | Self::Unknown)
    }
}
