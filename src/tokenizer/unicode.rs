//! Characters as llama.cpp classes them. Its tables are those of Unicode 15.1.

use unicode_general_category::get_general_category;

/// Our table of categories is one version ahead, so these count as unassigned.
#[rustfmt::skip]
const NEW_IN_UNICODE_16: &[(u32, u32)] = &[
    (0x897, 0x897), (0x1B4E, 0x1B4F), (0x1B7F, 0x1B7F), (0x1C89, 0x1C8A),
    (0x2427, 0x2429), (0x31E4, 0x31E5), (0xA7CB, 0xA7CD), (0xA7DA, 0xA7DC),
    (0x105C0, 0x105F3), (0x10D40, 0x10D65), (0x10D69, 0x10D85), (0x10D8E, 0x10D8F),
    (0x10EC2, 0x10EC4), (0x10EFC, 0x10EFC), (0x11380, 0x11389), (0x1138B, 0x1138B),
    (0x1138E, 0x1138E), (0x11390, 0x113B5), (0x113B7, 0x113C0), (0x113C2, 0x113C2),
    (0x113C5, 0x113C5), (0x113C7, 0x113CA), (0x113CC, 0x113D5), (0x113D7, 0x113D8),
    (0x113E1, 0x113E2), (0x116D0, 0x116E3), (0x11BC0, 0x11BE1), (0x11BF0, 0x11BF9),
    (0x11F5A, 0x11F5A), (0x13460, 0x143FA), (0x16100, 0x16139), (0x16D40, 0x16D79),
    (0x18CFF, 0x18CFF), (0x1CC00, 0x1CCF9), (0x1CD00, 0x1CEB3), (0x1E5D0, 0x1E5FA),
    (0x1E5FF, 0x1E5FF), (0x1F8B2, 0x1F8BB), (0x1F8C0, 0x1F8C1), (0x1FA89, 0x1FA89),
    (0x1FA8F, 0x1FA8F), (0x1FABE, 0x1FABE), (0x1FAC6, 0x1FAC6), (0x1FADC, 0x1FADC),
    (0x1FADF, 0x1FADF), (0x1FAE9, 0x1FAE9), (0x1FBCB, 0x1FBEF),
];
const _: () = assert!(unicode_general_category::UNICODE_VERSION.0 == 16);

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Whitespace,
    Letter,
    Mark,
    Number,
    Punctuation,
    Symbol,
    /// Also format characters and private use.
    Control,
    Unassigned,
}

pub fn class(character: char) -> Class {
    if character.is_whitespace() {
        return Class::Whitespace;
    }
    let code = u32::from(character);
    let next = NEW_IN_UNICODE_16.partition_point(|&(_, last)| last < code);
    if (NEW_IN_UNICODE_16.get(next)).is_some_and(|&(first, _)| first <= code) {
        return Class::Unassigned;
    }
    match get_general_category(character).abbreviation().as_bytes() {
        [b'L', _] => Class::Letter,
        [b'M', _] => Class::Mark,
        [b'N', _] => Class::Number,
        [b'P', _] => Class::Punctuation,
        [b'S', _] => Class::Symbol,
        b"Cn" => Class::Unassigned,
        _ => Class::Control,
    }
}

/// The blocks of CJK ideographs up to extension F, with their unassigned places.
pub fn is_han(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4DBF
            | 0x4E00..=0x9FFF
            | 0xF900..=0xFAFF
            | 0x20000..=0x2A6DF
            | 0x2A700..=0x2EBEF
            | 0x2F800..=0x2FA1F
    )
}

/// The length of the UTF-8 sequence that opens `text`, going by its first byte alone.
pub fn first_char_len(text: &[u8]) -> usize {
    let announced = text.first().map_or(0, |byte| byte.leading_ones());
    (announced as usize).clamp(1, 4).min(text.len())
}
