//! What llama.cpp decides about tokens while loading: defaults, corrections and stop tokens.

use super::stored::Stored;
use super::table::Lengths;
use super::{Flag, Kind, PreTokenizer, Result, TokenId, TokenType, refused};

/// Generation stops at these, whatever the file says. They also become control tokens.
#[rustfmt::skip]
const STOP_SPELLINGS: &[&str] = &[
    "</s>", "<EOT>", "<end_of_turn>", "<end_of_utterance>", "<eos>", "<turn|>", "<|call|>",
    "<|calls|>", "<|end_of_text|>", "<|endoftext|>", "<|end|>", "<|eom_id|>", "<|eot_id|>",
    "<|eot|>", "<|flush|>", "<|ifm|im_end|>", "<|im_end|>", "<|return|>", "<|tool_response>",
    "<｜end▁of▁sentence｜>", "[EOS]", "[EOT]", "[e~[", "_<EOT>",
];

/// Looked for where the file names no token, in the order of `Settings::infill`. The flag says
/// whether generation stops at the token.
#[rustfmt::skip]
const INFILL_SPELLINGS: [(&[&str], bool); 6] = [
    (&["<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>",
       "<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"], false),
    (&["<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>",
       "<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"], false),
    (&["<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>",
       "<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"], false),
    (&["<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"], true),
    (&["<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"], true),
    (&["<|file_sep|>", "<|plamo:file_separator|>"], true),
];

/// The markers of gpt-oss, which chat parsers need to see in the output.
const ALWAYS_SHOWN: [&str; 4] = ["<|channel|>", "<|constrain|>", "<|message|>", "<|start|>"];

pub struct Roles {
    pub types: Vec<TokenType>,
    pub special_lengths: Lengths,
    pub bos: Option<TokenId>,
    pub eos: Option<TokenId>,
    pub unknown: Option<TokenId>,
    pub separator: Option<TokenId>,
    pub add_bos: bool,
    pub add_eos: bool,
    pub add_space_prefix: bool,
    pub clean_spaces: bool,
    pub stops: Vec<TokenId>,
    pub stripping: Stripping,
}

/// Which special tokens swallow the whitespace beside them. A file has no key for this.
pub enum Stripping {
    None,
    Before(TokenId),
    AfterAllBut([TokenId; 3]),
}

impl Roles {
    pub fn assign(stored: &Stored, kind: Kind, rule: Option<&PreTokenizer>) -> Result<Self> {
        let settings = &stored.settings;
        let has = |flag| rule.is_some_and(|rule| rule.has(flag));
        let [bos, eos, unknown, separator] = match kind {
            Kind::SentencePiece => [Some(1), Some(2), Some(0), None],
            Kind::WordPiece => [Some(101), None, Some(100), Some(102)],
            Kind::Unigram => [None, Some(1), Some(2), None],
            Kind::Plamo => [Some(1), Some(2), Some(0), None],
            Kind::Rwkv => [None; 4],
            _ if stored.model == "gemma4" => [None; 4],
            _ if has(Flag::NoDefaultBos) => [None, Some(11), None, None],
            _ => [Some(11), Some(11), None, None],
        }
        .map(|id| id.filter(|&id| (id as usize) < stored.tokens.len()));
        let eos = settings.eos.or(eos);

        let mut types = stored.types.clone();
        let stops = correct_types_and_find_stops(stored, rule, eos, &mut types);
        let mut specials = Vec::new();
        for (id, &token_type) in (0..).zip(&types) {
            if token_type.is_special() {
                specials.push(stored.tokens.get(id));
            } else if token_type == TokenType::Byte
                && (kind == Kind::WordPiece || stored.tokens.get(id).len() < 3)
            {
                return refused(format!("llama.cpp cannot read token {id} as a byte token"));
            }
        }

        let is_sentencepiece = kind == Kind::SentencePiece;
        let usually_adds_bos = is_sentencepiece || has(Flag::AddBos);
        let usually_cleans = kind == Kind::WordPiece || has(Flag::CleanSpaces);
        Ok(Self {
            types,
            special_lengths: Lengths::of(specials.into_iter()),
            bos: settings.bos.or(bos),
            eos,
            unknown: settings.unknown.or(unknown),
            separator: settings.separator.or(separator),
            add_bos: has(Flag::ForceBos) || settings.add_bos.unwrap_or(usually_adds_bos),
            add_eos: settings.add_eos.unwrap_or(kind == Kind::Unigram),
            add_space_prefix: settings.add_space_prefix.unwrap_or(is_sentencepiece),
            clean_spaces: settings.clean_spaces.unwrap_or(usually_cleans),
            stops,
            stripping: stripping(stored, has(Flag::MaskStripsLeft))?,
        })
    }
}

fn correct_types_and_find_stops(
    stored: &Stored,
    rule: Option<&PreTokenizer>,
    eos: Option<TokenId>,
    types: &mut [TokenType],
) -> Vec<TokenId> {
    let find = |spelling: &str| stored.tokens.find(spelling.as_bytes());
    let mut retype = |id: &TokenId, token_type| types[*id as usize] = token_type;

    let own_spellings = rule.iter().flat_map(|rule| &rule.stops).map(String::as_str);
    let spellings = STOP_SPELLINGS.iter().copied().chain(own_spellings);
    let mut stops: Vec<TokenId> = spellings.filter_map(find).collect();
    stops.iter().for_each(|id| retype(id, TokenType::Control));
    for (named, (spellings, is_stop)) in stored.settings.infill.into_iter().zip(INFILL_SPELLINGS) {
        let guess = || spellings.iter().copied().find_map(find);
        let id = named.or_else(|| guess().inspect(|id| retype(id, TokenType::Control)));
        stops.extend(id.filter(|_| is_stop));
    }
    for id in ALWAYS_SHOWN.into_iter().filter_map(find) {
        retype(&id, TokenType::UserDefined);
    }
    stops.extend(stored.settings.turn_ends.into_iter().chain([eos]).flatten());

    // In some chat formats, a usual stop spelling does not end the turn.
    let stops_at_any = |spellings: [&str; 2]| {
        (spellings.into_iter().filter_map(find)).any(|id| stops.contains(&id))
    };
    let has_channels =
        stops_at_any(["<|call|>", "<|calls|>"]) && stops_at_any(["<|return|>", "<|flush|>"]);
    let has_html_tags = stops_at_any(["<|tool_response>", "<|plamo:eos|>"])
        || find("<rfl:parameter name=\"").is_some();
    for (applies, spelling, token_type) in [
        (has_channels, "<|end|>", TokenType::UserDefined),
        (has_html_tags, "</s>", TokenType::Normal),
    ] {
        if let Some(id) = find(spelling).filter(|_| applies) {
            stops.retain(|&stop| stop != id);
            retype(&id, token_type);
        }
    }
    stops.sort_unstable();
    stops.dedup();
    stops
}

fn stripping(stored: &Stored, mask_strips: bool) -> Result<Stripping> {
    let find = |spelling: &str| stored.tokens.find(spelling.as_bytes());
    let before = |spelling| find(spelling).map_or(Stripping::None, Stripping::Before);
    let (name, architecture) = (&stored.settings.model_name, &stored.settings.architecture);
    if mask_strips
        || architecture.contains("nomic-bert-moe")
        || architecture.contains("jina-bert-v3")
    {
        Ok(before("<mask>"))
    } else if name.contains("phi-3") || name.contains("phi3") {
        match ["</s>", "<unk>", "<s>", "<|endoftext|>"].map(find) {
            [Some(_), Some(unknown), Some(bos), Some(end)] => {
                Ok(Stripping::AfterAllBut([unknown, bos, end]))
            }
            _ => refused(
                "general.name makes llama.cpp take the model for Phi-3, and then fail unless it \
                 has the tokens <unk>, <s>, </s> and <|endoftext|>",
            ),
        }
    } else if name.contains("modern-bert") {
        Ok(before("[MASK]"))
    } else {
        Ok(Stripping::None)
    }
}
