//! The crate inside another program, which this test binary is.

#[path = "../../examples/tour.rs"]
#[expect(dead_code, reason = "its main function")]
mod example;

use std::io;

use hf2gguf::{ErrorKind, Gguf, Options};

use crate::support::{TinyModel, Workspace};

#[test]
fn the_example_gives_what_the_command_line_gives() {
    let workspace = Workspace::new();
    workspace.save("tiny-1M", &TinyModel::llama());
    let description = example::tour(&workspace.path("tiny-1M"), &workspace.path("")).unwrap();
    workspace
        .run("--model tiny-1M a.gguf --outtype Q8_0")
        .succeeds();
    assert!(workspace.read("a.gguf") == workspace.read("tiny-1M-Q8_0.gguf"));

    workspace.write("text", "Hello, world");
    let ids = workspace
        .run("tokenize a.gguf --file text")
        .succeeds()
        .stdout;
    let ending = format!("llama, 21 tensors\n[{}]", ids.trim().replace(' ', ", "));
    assert!(description.ends_with(&ending), "{description}");
}

#[test]
fn a_file_is_read_and_its_template_is_not_run() {
    let workspace = Workspace::with(&TinyModel::llama());
    let (source, path) = (workspace.path("model"), workspace.path("a.gguf"));
    let report = hf2gguf::convert(source, &path, "f32", &Options::default().threads(1)).unwrap();
    assert_eq!((report.path(), report.warnings()), (&*path, &[][..]));
    let is_about_it = |note: &String| note.starts_with("chat template not checked");
    assert!(report.notes().iter().any(is_about_it), "{report:?}");

    let file = Gguf::open(path).unwrap();
    assert_eq!(file.keys().next(), Some("general.architecture"));
    assert_eq!(file.integer("llama.block_count"), Some(2));
    assert!(
        file.float("llama.attention.layer_norm_rms_epsilon")
            .unwrap()
            > 0.0
    );
    let key = file
        .tensors()
        .find(|it| it.name() == "blk.0.attn_k.weight")
        .unwrap();
    assert_eq!((key.type_name(), key.shape()), ("F32", vec![64, 32]));

    let tokenizer = file.tokenizer().unwrap();
    let [marker, plain] = [
        tokenizer.encode("<|im_end|>"),
        tokenizer.encode_plain("<|im_end|>"),
    ]
    .map(Result::unwrap);
    assert!(marker.len() == 1 && plain.len() > 1);
    assert_eq!(tokenizer.decode(&marker).unwrap(), b"<|im_end|>");
    assert_eq!(
        tokenizer.decode(&[u32::MAX]).unwrap_err().kind(),
        ErrorKind::Refused
    );
}

#[test]
fn errors_have_a_kind_and_cross_threads() {
    fn is_shareable<T: Send + Sync + 'static>() {}
    is_shareable::<(
        hf2gguf::Error,
        Gguf,
        hf2gguf::Tokenizer,
        Options,
        hf2gguf::Report,
    )>();

    let missing = Workspace::new().path("none.gguf");
    let error = Gguf::open(&missing).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io(io::ErrorKind::NotFound));
    let error = hf2gguf::quantize(&missing, &missing, "Q4_X", &Options::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("Q4_K_M"));
}
