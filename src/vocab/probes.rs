//! The strings on which a file's ids are compared with the source's.

use rustc_hash::FxHashMap;
use tokenizers::Decoder;
use tokenizers::decoders::byte_level::ByteLevel;
use unicode_general_category::get_general_category;

use super::encoder::{Encoder, Kind};
use super::files::{SPACE_MARK, rwkv_bytes};
use super::tokens::TokenList;

/// Short, so that a difference is easy to see, and plainest first.
#[rustfmt::skip]
const WRITTEN: &[&str] = &[
    "The ferry leaves at noon, weather permitting.",
    "Ankara'da", "İstanbul'dan İzmir'e", "Türkiye'de Ahmet'ten Ali'ye", "2023'te Meclis'te",
    "I'm sure they'll say it's what we've done.", "DON'T SHOUT, HE'S ASLEEP", "She'd said 'maybe'.",
    "l'été d'un garçon", "it’s “quoted” – twice…", "rock'n'roll o'clock", "'sup 'tis 'mid",
    "Größere Äpfel für Zoë", "¿Dónde está el niño?", "Zażółć gęślą jaźń", "Tiếng Việt rất đẹp",
    "camelCaseName HTTPServer iPhone", "ÉcoleNormale ÜberGröße", "well-known e-mail and/or",
    // Digits
    "7", "42 and 365", "1234", "12345 67890", "1234567", "x  12345", "the 1990s", "3.14159 1,000,000",
    "2024-02-29T08:15:00Z", "v1.22.333 0x7fff", "a1b22c333d4444", "$19.99 (15%)", "½ ² Ⅷ ①", "٢٠٢٤ १२३४५ １２３４",
    // Indic scripts
    "भारत में कई भाषाएँ बोली जाती हैं।", "मी रोज मराठी वाचतो", "আমি বাংলায় বই পড়ি।", "ਮੈਂ ਪੰਜਾਬੀ ਬੋਲਦਾ ਹਾਂ",
    "હું ગુજરાતી શીખું છું", "ମୁଁ ଓଡ଼ିଆ ପଢ଼େ", "நான் தமிழ் படிக்கிறேன்", "నేను తెలుగు మాట్లాడతాను",
    "ನಾನು ಕನ್ನಡ ಓದುತ್ತೇನೆ", "ഞാൻ മലയാളം പഠിക്കുന്നു", "මම සිංහල කියවනවා", "ᱥᱟᱱᱛᱟᱲᱤ ꯃꯤꯇꯩ", "क्\u{200d}ष क्\u{200c}ष",
    // Other scripts
    "今天的天气很好，我们去公园吧。", "第3章：GPU加速", "駅まで歩いてコーヒーを買った。", "오늘은 날씨가 좋습니다.",
    "ฉันชอบอ่านหนังสือ", "ខ្ញុំរៀនភាសា", "မြန်မာစာ", "ذهبت إلى السوق، ثم عدت.", "كَتَبَ الدَّرْسَ", "می\u{200c}خواهم بروم",
    "אני קורא ספר", "Поезд уходит в полдень.", "ПриветМир", "Το πλοίο φεύγει νωρίς.", "ሰላም ለዓለም", "გამარჯობა Բարեւ",
    // Code
    "def area(r):\n    return 3.14 * r ** 2\n", "if (a != b && c[i] <= 0) {\n\treturn -1;\n}\n",
    "<div class=\"row\">&nbsp;</div>", "https://example.org/a/b?c=1&d=2#e", "{\"id\": 7, \"tags\": [\"a\"]}",
    "self.__init__(*args) # done", "x = y;\n// note\n/* more */", "C:\\temp\\new.txt ~/.cache", "a+b=c|d^e`f$g",
    "## Title\n\n- one\n- two\n\n---\n", "Really?!... ====== ******",
    // Whitespace
    " lead", "trail ", " ", "  ", "\n", "\n\n", "\t", "two  spaces", "three   spaces ", "a\tb\t\tc",
    "one\ntwo\n\nthree\n\n\n", "one\r\ntwo\r\n\r\n", "end.\n\nNext", "a \n b  \n\n  c", "\n        indented",
    "wide                                    gap", "no\u{a0}break\u{3000}wide\u{2009}thin",
    // Emoji, and text that normalizers change
    "Well done 👍🎉!", "👩\u{200d}🔬 🇳🇴 ❤\u{fe0f}", "→ ∑ ± © ™ €5",
    "cafe\u{301} A\u{30a}", "ﬁne Ｗｉｄｅ ｶﾅ", "soft\u{ad}hyphen zero\u{200b}width",
];

/// Tokens of one shape are split alike, so a few of each stand for the rest.
const TOKENS_PER_SHAPE: usize = 3;
const MOST_SHAPES: usize = 300;
const MOST_MARKERS: usize = 40;
const LONGEST_TOKEN_BYTES: usize = 64;

/// The written probes, then strings made of the source's own tokens.
///
/// A split rule shows only where the vocabulary has a token across one of its cuts. Such tokens
/// mix classes of characters, so the draw takes every mixture that occurs, however rare.
pub fn strings(kind: Kind, tokens: &TokenList) -> Vec<String> {
    let mut shapes = FxHashMap::<u64, usize>::default();
    let mut drawn = Vec::new();
    for (_, text) in token_texts(kind, tokens) {
        let shape = shape(&text);
        if shapes.len() < MOST_SHAPES || shapes.contains_key(&shape) {
            let seen = shapes.entry(shape).or_default();
            *seen += 1;
            // The first, the eighth and the sixty-fourth: from common to rare.
            if (0..TOKENS_PER_SHAPE).any(|step| *seen == 1 << (3 * step)) {
                drawn.push(text);
            }
        }
    }
    // Each token also meets two others, for the cuts that fall between tokens.
    let neighbour = |index: usize, stride: usize| &drawn[(index * stride + 1) % drawn.len()];
    let joined = (drawn.iter().enumerate())
        .map(|(index, text)| format!("{}{text}{}", neighbour(index, 7), neighbour(index, 31)));
    // Rules for English contractions cut into the word after an apostrophe.
    let suffixed = drawn
        .iter()
        .filter(|text| text.starts_with(char::is_alphabetic));
    let joined = joined.chain(suffixed.map(|text| format!("a'{text}")));
    let written = WRITTEN.iter().map(|&text| text.to_owned());
    written.chain(drawn.clone()).chain(joined).collect()
}

/// Added tokens, from all over the list, alone and amid text.
pub fn marker_strings(source: &Encoder) -> Vec<String> {
    let step = source.added_tokens.len().div_ceil(MOST_MARKERS).max(1);
    let markers = source.added_tokens.values().step_by(step);
    let strings = markers
        .map(|token| &token.content)
        .flat_map(|marker| [marker.clone(), format!("Yes{marker}no {marker} maybe")]);
    strings.collect()
}

/// Every ordinary token that is whole characters, with its id.
pub fn token_texts(kind: Kind, tokens: &TokenList) -> impl Iterator<Item = (u32, String)> {
    tokens
        .ordinary()
        .filter_map(move |(id, token)| Some((id, text_of(kind, token)?)))
}

/// The text that a token stands for, if that is whole characters.
fn text_of(kind: Kind, token: &[u8]) -> Option<String> {
    let token = str::from_utf8(token)
        .ok()
        .filter(|text| text.len() <= LONGEST_TOKEN_BYTES)?;
    let text = match kind {
        Kind::ByteLevelBpe => ByteLevel::default().decode(vec![token.to_owned()]).ok()?,
        Kind::Rwkv => String::from_utf8(rwkv_bytes(token)?).ok()?,
        _ => token.replace(SPACE_MARK, " "),
    };
    let is_usable = !text.is_empty() && !text.contains(['\0', char::REPLACEMENT_CHARACTER]);
    is_usable.then_some(text)
}

/// The classes of a text's characters, in order. A run counts once, unless it is of digits, which
/// rules group by number. Lone characters have shapes of their own.
fn shape(text: &str) -> u64 {
    let is_single = text.chars().nth(1).is_none();
    let (mut shape, mut previous) = (u64::from(is_single), None);
    for character in text.chars() {
        let class = match character {
            ' ' | '\t' | '\r' | '\n' | '\'' | '/' => character as u64,
            _ => {
                let category = get_general_category(character) as u64;
                64 + 2 * category + u64::from(character.is_ascii())
            }
        };
        if previous != Some(class) || character.is_numeric() {
            shape = shape.wrapping_mul(131).wrapping_add(class);
        }
        previous = Some(class);
    }
    shape
}
