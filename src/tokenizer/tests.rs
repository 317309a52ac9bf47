//! Every expected piece, token, text and stop id here was recorded from llama-cpp-python 0.3.38.

use super::*;
use crate::gguf::keys::{self, tokenizer as key};
use crate::gguf::{Strings, Value};

const AS_A_PROMPT: EncodeOptions = EncodeOptions {
    add_special: true,
    parse_special: true,
};

/// `tokens` are separated by spaces.
fn file<const N: usize>(model: &str, tokens: &str, keys: [(&str, Value); N]) -> Metadata {
    let type_of = |text: &str| match text {
        "<unk>" => 2,
        "<s>" => 3,
        "<tool>" => 4,
        _ if text.starts_with("<0x") => 6,
        _ => 1,
    };
    let mut metadata = Metadata::default();
    metadata.set(key::MODEL, model);
    metadata.set(key::TOKENS, Strings::from_iter(tokens.split(' ')));
    let types: Vec<i32> = tokens.split(' ').map(type_of).collect();
    metadata.set(key::TOKEN_TYPES, types);
    for (key, value) in keys {
        metadata.set(key, value);
    }
    metadata
}

fn byte_bpe() -> Metadata {
    let keys = [
        (key::PRE, "gpt-2".into()),
        (
            key::MERGES,
            Strings::from_iter(["a b", "b c", "Ġ a"]).into(),
        ),
        (key::BOS_ID, 1u32.into()),
        (key::EOS_ID, 2u32.into()),
    ];
    file("gpt2", "<unk> <s> </s> <tool> a b c Ġ , ab bc abc Ġa", keys)
}

fn sentencepiece_bpe() -> Metadata {
    let keys = [
        (key::PRE, "sarvam-moe".into()),
        (key::MERGES, Strings::from_iter(["▁ a", "a ▁a"]).into()),
        (key::BOS_ID, 1u32.into()),
    ];
    file(
        "gpt2",
        "<unk> <s> </s> a ▁ \n \n\n ▁a a▁a <0xC3> <0xA9>",
        keys,
    )
}

fn sentencepiece() -> Metadata {
    let scores = vec![0f32, 0., 0., 0., 0., 0., 0., -2., -1., -3., 0., 0.];
    let tokens = "<unk> <s> </s> ▁ a b c ab bc aa <0xC3> <0xA9>";
    file("llama", tokens, [(key::SCORES, scores.into())])
}

fn wordpiece() -> Metadata {
    let keys = [
        (key::UNKNOWN_ID, 0u32.into()),
        (key::BOS_ID, 1u32.into()),
        (key::SEPARATOR_ID, 2u32.into()),
    ];
    file("bert", "<unk> <s> </s> ▁cafe ▁ca s ▁, ▁中 ▁\u{1112}", keys)
}

/// Its charsmap has one rule, from `A` to `a`.
fn unigram() -> Metadata {
    let mut units = [0u32; 256];
    let (children, node, value) = (0x80, 0x80 ^ 65, 1);
    units[0] = children << 10;
    units[node as usize] = 65 | 1 << 8 | (node ^ value) << 10;
    units[value as usize] = 1 << 31;
    let words = [1024].into_iter().chain(units);
    let charsmap: Vec<u8> = words.flat_map(u32::to_le_bytes).chain(*b"a\0").collect();
    let scores = vec![0f32, 0., 0., -1., -3., -3., -3., -2., -1., -2.];
    let keys = [
        (key::SCORES, scores.into()),
        (key::ADD_SPACE_PREFIX, true.into()),
        (key::REMOVE_EXTRA_WHITESPACE, true.into()),
        (key::PRECOMPILED_CHARSMAP, charsmap.into()),
    ];
    file("t5", "<s> </s> <unk> ▁ a b c ▁a ab bc", keys)
}

/// Each case is a text, its tokens, and what they decode to.
fn assert_encodes(vocabulary: Result<Vocabulary>, cases: &[(&str, &str, &str)]) {
    let tokenizer = vocabulary.unwrap().into_tokenizer().unwrap();
    for (text, tokens, decoded) in cases {
        let ids = tokenizer.encode(text, AS_A_PROMPT).unwrap();
        let spell = |&id| str::from_utf8(tokenizer.vocabulary().text(id).unwrap()).unwrap();
        assert_eq!(ids.iter().map(spell).collect::<Vec<_>>().join(" "), *tokens);
        assert_eq!(tokenizer.decode(&ids, true).unwrap(), decoded.as_bytes());
    }
}

#[test]
fn names_split_as_the_runtime_does() {
    for (name, pieces) in [
        ("gpt-2", "it|'s| | IT|'|S| 1234|\n\n| x"),
        ("gpt-2", "a|\u{1C89}|b| a\u{1C88}b"),
        ("smollm", "a| |1|2| | b"),
        ("llama-bpe", "IT|'S| |123|456|7|!\n\n| x"),
        ("qwen2", "Ankara|'d|a| |1|2| नमस|्त|े"),
        ("qwen35", "Ankara|'d|a| |1|2| नमस्ते"),
        ("ufakzeka", "Ankara|'da| |1|2"),
        ("tiny_aya", "x| | |12|345| |1|990|s| camelCase"),
        ("gpt-4o", "camel|Case| çÇç| HTTPServer's"),
        ("deepseek-v3", "a|中文| ~+|x| |123|4"),
        ("deepseek-llm", "a|\u{3000}b|。| |12| |\r|\n"),
        ("kimi-k2", "aB's| | |中文|a"),
        ("superbpe", "a b |1|234|567"),
        ("k2-horizon", "a\u{200D}b| |1"),
    ] {
        let (rule, text) = (PreTokenizer::named(name).unwrap(), pieces.replace('|', ""));
        assert_eq!(rule.split(&text).unwrap().join("|"), pieces, "{name}");
    }
}

#[test]
fn byte_bpe_follows_the_flags_of_its_name() {
    let vocabulary = Vocabulary::load(&byte_bpe()).unwrap();
    let whole_word = ("abc ab", "<s> abc Ġ ab", "<s>abc ab");
    assert_encodes(vocabulary.with_pre_tokenizer("llama-bpe"), &[whole_word]);
    let cases = [
        ("abc ab", "ab c Ġ ab", "abc ab"),
        ("a<tool>b</s> ,é", "a <tool> b </s> Ġ ,", "a<tool>b</s>,"),
    ];
    assert_encodes(Ok(vocabulary), &cases);
}

#[test]
fn only_user_defined_tokens_are_read_from_plain_text() {
    let tokenizer = load(&byte_bpe()).unwrap();
    let ids = tokenizer.encode("a<tool>b</s> ,é", EncodeOptions::default());
    assert_eq!(ids.unwrap(), [4, 3, 5, 7, 8]);
    let special: Vec<_> = (0..20).filter(|&id| tokenizer.is_special(id)).collect();
    assert_eq!(special, [0, 1, 2, 3]);
}

#[test]
fn sentencepiece_bpe_merges_across_spaces() {
    let (text, vocabulary) = ("a a\n\né", Vocabulary::load(&sentencepiece_bpe()).unwrap());
    let as_gemma = (text, "<s> a▁a \n\n <0xC3> <0xA9>", "<s>a a\n\né");
    assert_encodes(vocabulary.with_pre_tokenizer("gemma4"), &[as_gemma]);
    assert_encodes(Ok(vocabulary), &[(text, "a▁a \n \n <0xC3> <0xA9>", text)]);
}

#[test]
fn sentencepiece_joins_by_score_then_from_the_left() {
    let cases = [
        ("abc aaa", "<s> ▁ a bc ▁ aa a", "<s> abc aaa"),
        ("</s>é", "<s> </s> ▁ <0xC3> <0xA9>", "<s></s> é"),
        ("", "<s>", "<s>"),
    ];
    assert_encodes(Vocabulary::load(&sentencepiece()), &cases);
}

#[test]
fn wordpiece_normalizes_and_gives_up_on_whole_words() {
    let cases = [
        (
            "CAFÉS,ca\u{200B}s",
            "<s> ▁cafe s ▁, ▁ca s </s>",
            "<s> cafes, cas</s>",
        ),
        (
            "中中 cax 한",
            "<s> ▁中 ▁中 <unk> ▁\u{1112} </s>",
            "<s> 中 中<unk> \u{1112}</s>",
        ),
    ];
    assert_encodes(Vocabulary::load(&wordpiece()), &cases);
}

#[test]
fn unigram_normalizes_and_takes_the_best_path() {
    let cases = [
        ("abc", "▁a bc </s>", "abc</s>"),
        ("  Ab  xyz ", "▁ ab ▁ <unk> </s>", "ab <unk></s>"),
    ];
    assert_encodes(Vocabulary::load(&unigram()), &cases);
}

#[test]
fn stop_tokens_depend_on_their_company() {
    for (tokens, stops) in [
        (
            "<|im_end|> <|fim_pad|> <|fim_prefix|> <|end|>",
            &[2, 3, 4, 6][..],
        ),
        ("<|end|> <|call|> <|return|>", &[2, 4, 5]),
        ("<|tool_response>", &[3]),
    ] {
        let metadata = file("llama", &format!("<unk> <s> </s> {tokens}"), []);
        assert_eq!(Vocabulary::load(&metadata).unwrap().stop_tokens(), stops);
    }
}

fn failure(mut metadata: Metadata, key: &str, value: impl Into<Value>) -> TokenizerError {
    metadata.set(key, value);
    let ids = load(&metadata).and_then(|tokenizer| tokenizer.encode("a z", AS_A_PROMPT));
    ids.unwrap_err()
}

#[test]
fn refusals_name_their_cause() {
    let repeated = Strings::from_iter(["a", "a\0b"]);
    for (error, cause) in [
        (
            failure(byte_bpe(), key::PRE, "bert-bge"),
            "no pre-tokenizer",
        ),
        (
            failure(byte_bpe(), key::TOKENS, repeated),
            "0 and 1 are both",
        ),
        (
            failure(byte_bpe(), key::EOS_ID, 2i32),
            "i32, and llama.cpp needs u32",
        ),
        (
            failure(byte_bpe(), key::SCORES, vec![0f32]),
            "1 entries for 13 tokens",
        ),
        (failure(byte_bpe(), keys::NAME, "Phi-3"), "for Phi-3"),
        (
            failure(sentencepiece(), key::MODEL, "gpt2"),
            "merges is missing",
        ),
        (
            failure(sentencepiece(), key::MODEL, "bert"),
            "token 10 as a byte",
        ),
        (failure(sentencepiece(), key::ADD_BOS, false), "<0x7A>"),
        (
            failure(unigram(), key::ADD_BOS, true),
            "bos_token_id names no token",
        ),
        (
            failure(unigram(), key::PRECOMPILED_CHARSMAP, vec![9u8; 9]),
            "damaged",
        ),
    ] {
        assert!(
            matches!(&error, TokenizerError::Refused(text) if text.contains(cause)),
            "{error}"
        );
    }
}

#[test]
fn what_is_not_modelled_gives_no_ids() {
    for error in [
        failure(byte_bpe(), key::PRE, "whitespace"),
        failure(byte_bpe(), key::MODEL, "hybriddna"),
        failure(sentencepiece(), key::PREPEND_SCHEME, "first"),
    ] {
        assert!(matches!(error, TokenizerError::NotModelled(_)), "{error}");
    }
}

#[test]
fn damaged_metadata_never_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let healthy = [
        byte_bpe,
        sentencepiece_bpe,
        sentencepiece,
        wordpiece,
        unigram,
    ];
    let parts = "a b A ▁ é 中 <s> </s> <tool> <0x41> \n \0 \u{200B}".split(' ');
    let parts: Vec<&str> = parts.chain([" ", ""]).collect();
    let mut encoded = 0;
    for round in 0..2000 {
        let mut metadata = healthy[round % 5]();
        let mut text = |most| -> String {
            let count = random.usize(..=most);
            (0..count)
                .map(|_| parts[random.usize(..parts.len())])
                .collect()
        };
        let input = text(8);
        // Cut anywhere, so that some are not UTF-8.
        let cut = |text: String| text.as_bytes()[..text.len().min(5)].to_vec();
        let strings: Strings = (0..round % 7).map(|_| cut(text(3))).collect();
        let odd_scores = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 0.0];
        let scores: Vec<f32> = (0..13).map(|_| odd_scores[random.usize(..5)]).collect();
        let mut charsmap = vec![0, 4, 0, 0];
        charsmap.extend((0..1030).map(|_| random.choice([0, 0, 0, 1, 65, 97, 128]).unwrap()));
        let types: Vec<i32> = (0..13).map(|_| random.i32(-1..8)).collect();
        for (key, value) in [
            (key::TOKENS, strings.clone().into()),
            (key::MERGES, strings.into()),
            (key::SCORES, scores.into()),
            (key::TOKEN_TYPES, types.into()),
            (key::PRECOMPILED_CHARSMAP, charsmap.into()),
            (key::UNKNOWN_ID, Value::U32(random.u32(..20))),
        ] {
            if random.bool() {
                metadata.set(key, value);
            }
        }
        if let Ok(tokenizer) = load(&metadata)
            && let Ok(ids) = tokenizer.encode(&input, AS_A_PROMPT)
        {
            tokenizer.decode(&ids, true).unwrap();
            encoded += 1;
        }
    }
    assert!(encoded > 500, "only {encoded} got as far as encoding");
}
