//! Renders a chat template in a process of its own, since the template is a stranger's program.
//!
//! Fuel stops loops and growing text. It does not stop the engine from printing a list that holds
//! itself or another one many times over, or from recursing along a chain of operators. Those end
//! in a full stack or a full memory, which no thread survives.

mod jinja;
mod json;

use std::io::{self, BufReader, Read, Write};
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

pub use jinja::RENDERED_DATE;
pub use json::spaced_json;

use crate::platform;
use jinja::Request;

/// Makes the program render a template. It is no part of the command line that users see.
pub const RENDERER_ARGUMENT: &str = "--internal-render-template";

/// Published templates have up to some 30 KiB, and take milliseconds.
const MOST_TEMPLATE_BYTES: usize = 1 << 20;
const MOST_MEMORY_BYTES: u64 = 256 << 20;
const MOST_TIME: Duration = Duration::from_secs(10);

static IS_ALLOWED: AtomicBool = AtomicBool::new(false);

/// Declares that this program serves as the renderer. Another's, which has this crate as a library,
/// does not, and must never be started again.
pub fn allow_renderer() {
    IS_ALLOWED.store(true, Ordering::Relaxed);
}

/// Why no template can be rendered, if so.
pub fn obstacle() -> Option<&'static str> {
    let cause = "only the command line runs templates, as in `convert verify`";
    (!IS_ALLOWED.load(Ordering::Relaxed)).then_some(cause)
}

/// The prompt for `turns`, which alternate between the user and the assistant, or why it has none.
pub fn render_conversation(
    template: &str,
    system: Option<&str>,
    turns: &[&str],
    bos: &str,
    eos: &str,
) -> Result<String, String> {
    render_template(template, jinja::variables(system, turns, bos, eos))
}

/// The text that `template` gives for `variables`, or why it gives none.
pub fn render_template(template: &str, variables: serde_json::Value) -> Result<String, String> {
    render_each(&[template], vec![(0, variables)])?.remove(0)
}

/// As `render_template`, for many jobs in one process. A job is the index of a template, and its
/// variables. The outer error is a fault of a template or of the process, not of one job.
pub fn render_each(
    templates: &[&str],
    jobs: Vec<(usize, serde_json::Value)>,
) -> Result<Vec<Result<String, String>>, String> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(cause) = obstacle() {
        return Err(cause.into());
    }
    if templates.iter().any(|it| it.len() > MOST_TEMPLATE_BYTES) {
        let limit = MOST_TEMPLATE_BYTES >> 20;
        return Err(format!("it is longer than the limit of {limit} MiB"));
    }
    let request = Request {
        templates: templates.iter().map(|&it| it.into()).collect(),
        jobs,
    };
    let request = serde_json::to_vec(&request).expect("it is plain data");
    let answer = ask(&request).map_err(|error| format!("no process can be started: {error}"))?;
    serde_json::from_slice(&answer).unwrap_or_else(|_| {
        Err(format!(
            "it runs past the limit of {} s, of {} MiB or of the stack",
            MOST_TIME.as_secs(),
            MOST_MEMORY_BYTES >> 20
        ))
    })
}

fn ask(request: &[u8]) -> io::Result<Vec<u8>> {
    let mut renderer = Command::new(env::current_exe()?)
        .arg(RENDERER_ARGUMENT)
        .env("RUST_BACKTRACE", "0")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let sent = (renderer.stdin.take().expect("it is piped")).write_all(request);
    let answer = renderer.wait_with_output()?.stdout;
    sent.map(|()| answer)
}

/// The other process's side. It sets the limits on itself, so they hold if the first one dies.
pub fn serve_as_renderer(input: impl Read, mut output: impl Write) -> io::Result<()> {
    platform::limit_memory(MOST_MEMORY_BYTES);
    thread::Builder::new().spawn(|| {
        thread::sleep(MOST_TIME);
        process::exit(1);
    })?;
    let request: Request = serde_json::from_reader(BufReader::new(input))?;
    let describe = |error: minijinja::Error| format!("{:.1000}", error.to_string());
    let answer = (request.render().map_err(describe))
        .map(|texts| Vec::from_iter(texts.into_iter().map(|text| text.map_err(describe))));
    output.write_all(&serde_json::to_vec(&answer)?)?;
    output.flush()
}
