"""`embed --query`, judged by llama-server's /rerank."""

import json
import urllib.request

import pytest
import transformers
from cases import all_cases
from cases.encoders import ONE_LABEL, ROBERTA, build
from judges import TOOLS, convert, hub_model
from models import to_f32
from servers import free_port, serving

QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Berlin has 3,520,031 inhabitants.", "Größe, naïve café", "The keeper left."]


def server_scores(gguf):
    """Each document's score, and the tokens of all the pairs together."""
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    command = [TOOLS / "bin/llama-server", "-m", gguf, "--reranking", "-t", 1, "-np", 1]
    command += ["--host", "127.0.0.1", "--port", port]
    body = json.dumps({"query": QUERY, "documents": DOCUMENTS}).encode()
    with (
        serving(command, f"{address}/health", gguf.with_suffix(".log")),
        urllib.request.urlopen(f"{address}/rerank", body, timeout=300) as response,
    ):
        answer = json.load(response)
    results = sorted(answer["results"], key=lambda result: result["index"])
    return [result["relevance_score"] for result in results], answer["usage"]["prompt_tokens"]


def assert_ranks_as_the_server_does(gguf):
    """Gives each pair's ids."""
    done = convert("embed", gguf, "--query", QUERY, *DOCUMENTS, "--json")
    texts = json.loads(done.stdout)["texts"]
    scores, token_count = server_scores(gguf)
    assert sum(len(text["ids"]) for text in texts) == token_count
    found = [text["vectors"][0][0] for text in texts]
    assert found == pytest.approx(scores, rel=0.005, abs=0.001)
    return [text["ids"] for text in texts]


def test_a_published_bert(tmp_path):
    name, gguf = "cross-encoder/ms-marco-MiniLM-L6-v2", tmp_path / "f32.gguf"
    convert("--model", name, gguf, "--outtype", "f32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_model(name))
    wanted = [tokenizer.encode(QUERY, text) for text in DOCUMENTS]
    assert assert_ranks_as_the_server_does(gguf) == wanted


@pytest.mark.parametrize("name", ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"])
def test_roberta_with_its_second_separator(name, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_model(name))
    ids = {"vocab_size": len(tokenizer), "pad_token_id": 1, "eos_token_id": 2}
    build("RobertaForSequenceClassification", **ROBERTA | ONE_LABEL | ids).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    wanted = [tokenizer.encode(QUERY, text) for text in DOCUMENTS]
    assert assert_ranks_as_the_server_does(to_f32(tmp_path)) == wanted


def test_qwen3_with_its_prompt(tmp_path):
    all_cases()["qwen3-reranker"].build(tmp_path)
    gguf = to_f32(tmp_path, "--override-kv", "qwen3.context_length=int:512")
    assert_ranks_as_the_server_does(gguf)
    assert "without --query" in convert("embed", gguf, "A text.").stderr
    refusal = convert("embed", gguf, "--query", QUERY, "<|endoftext|>", status=1)
    assert "special token" in refusal.stderr
