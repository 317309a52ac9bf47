//! `convert tokenize`: text to ids and back, as llama.cpp would do it.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;

use super::terminal::{Terminal, defused_json, write_out};
use crate::error::{Error, Result};
use crate::gguf::GgufFile;
use crate::job::FileTokenizer;
use crate::tokenizer::{EncodeOptions, TokenId};

/// Encoding takes some tens of bytes of memory for each byte of text.
const MAX_INPUT_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct Arguments {
    /// The GGUF file whose tokenizer to use
    #[arg(value_name = "FILE")]
    model: PathBuf,
    /// The text, or with --decode the ids [default: read standard input]
    text: Option<String>,
    /// Read the input from a file
    #[arg(long, value_name = "PATH", conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Turn ids, separated by spaces or commas, into text
    #[arg(long)]
    decode: bool,
    /// Do not add the BOS and EOS tokens that the model asks for
    #[arg(long, conflicts_with = "decode")]
    no_add_special: bool,
    /// Encode the text of control tokens as plain text, and leave them out when decoding
    #[arg(long)]
    no_parse_special: bool,
    /// Print the ids, their tokens, their decoded text and the model's stop ids as JSON
    #[arg(long)]
    json: bool,
    /// Read one JSON string per line (with --decode, one array), and print a JSON object for each
    #[arg(long, conflicts_with = "json")]
    json_lines: bool,
}

#[derive(Serialize)]
struct Tokenized<'a> {
    ids: Vec<TokenId>,
    tokens: Vec<String>,
    text: String,
    stop_ids: &'a [TokenId],
}

pub fn run(arguments: Arguments, terminal: &Terminal) -> Result<()> {
    let path = &arguments.model;
    let tokenizer = FileTokenizer::load(&GgufFile::open(path)?.metadata, path.display())?;
    let (origin, input) = read_input(&arguments)?;
    let job = Job {
        arguments: &arguments,
        tokenizer,
    };
    if arguments.json_lines {
        let mut output = String::new();
        let lines = (1..).zip(input.lines());
        for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
            let ids = job.ids_of_json(line, &format!("{origin}, line {number}"))?;
            let json = serde_json::to_string(&job.describe(ids)?).expect("it is plain data");
            output += &defused_json(&json);
            output.push('\n');
        }
        return write_out(|out| out.write_all(output.as_bytes()));
    }

    let ids = match arguments.decode {
        true => job.known(parse_ids(&input, &origin)?, &origin)?,
        false => job.encode(&input)?,
    };
    if arguments.json {
        return terminal.print_json(&job.describe(ids)?);
    }
    if !arguments.decode {
        let ids: Vec<String> = ids.iter().map(TokenId::to_string).collect();
        return terminal.print(&ids.join(" "));
    }
    let text = job.decode(&ids)?;
    match io::stdout().is_terminal() {
        true => terminal.print(&String::from_utf8_lossy(&text)),
        // A file or another program gets the exact bytes, with no line end added.
        false => write_out(|out| out.write_all(&text)),
    }
}

struct Job<'a> {
    arguments: &'a Arguments,
    tokenizer: FileTokenizer,
}

impl Job<'_> {
    fn encode(&self, text: &str) -> Result<Vec<TokenId>> {
        let options = EncodeOptions {
            add_special: !self.arguments.no_add_special,
            parse_special: !self.arguments.no_parse_special,
        };
        self.tokenizer.encode(text, options)
    }

    fn decode(&self, ids: &[TokenId]) -> Result<Vec<u8>> {
        self.tokenizer.decode(ids, !self.arguments.no_parse_special)
    }

    fn known(&self, ids: Vec<TokenId>, origin: &str) -> Result<Vec<TokenId>> {
        self.tokenizer.require_known(&ids, origin).map(|()| ids)
    }

    fn ids_of_json(&self, line: &str, origin: &str) -> Result<Vec<TokenId>> {
        let remedy = "Give one JSON string per line or, with --decode, one array of ids.";
        let invalid =
            |error| Error::invalid(origin, format!("not the expected JSON ({error})"), remedy);
        match self.arguments.decode {
            true => self.known(serde_json::from_str(line).map_err(invalid)?, origin),
            false => self.encode(&serde_json::from_str::<String>(line).map_err(invalid)?),
        }
    }

    fn describe(&self, ids: Vec<TokenId>) -> Result<Tokenized<'_>> {
        let vocabulary = self.tokenizer.vocabulary();
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let tokens = ids.iter().filter_map(|&id| vocabulary.text(id));
        Ok(Tokenized {
            tokens: tokens.map(lossy).collect(),
            text: lossy(&self.decode(&ids)?),
            stop_ids: vocabulary.stop_tokens(),
            ids,
        })
    }
}

/// The input, after a name for it in messages.
fn read_input(arguments: &Arguments) -> Result<(String, String)> {
    let (origin, input) = match (&arguments.text, &arguments.file) {
        (Some(text), _) => return Ok(("the argument".into(), text.clone())),
        (_, Some(path)) => (
            path.as_path(),
            Box::new(File::open(path).map_err(Error::io(path, "open"))?) as Box<dyn Read>,
        ),
        _ => (Path::new("standard input"), Box::new(io::stdin()) as _),
    };
    let mut bytes = Vec::new();
    let read = input
        .take(MAX_INPUT_BYTES as u64 + 1)
        .read_to_end(&mut bytes);
    read.map_err(Error::io(origin, "read"))?;
    if bytes.len() > MAX_INPUT_BYTES {
        return Err(Error::invalid(
            origin.display(),
            format!("longer than the limit of {} MiB", MAX_INPUT_BYTES >> 20),
            "Tokenize it in parts.",
        ));
    }
    Ok((
        origin.display().to_string(),
        crate::text::decode(&bytes, origin)?,
    ))
}

/// Also takes `[1, 2, 3]`, as Python and `llama-tokenize --ids` print it.
fn parse_ids(input: &str, origin: &str) -> Result<Vec<TokenId>> {
    let words = input.split(|c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']'));
    let parse = |word: &str| {
        word.parse().map_err(|_| {
            let shown: String = word.chars().take(40).collect();
            let remedy = "Give whole numbers, or leave out --decode to encode text.";
            Error::invalid(origin, format!("{shown:?} is not a token id"), remedy)
        })
    };
    words.filter(|word| !word.is_empty()).map(parse).collect()
}
