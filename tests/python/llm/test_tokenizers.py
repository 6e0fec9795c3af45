"""llama.cpp gets from our GGUF the token ids that the tokenizer's own library gives."""

import io
import json
import shutil

import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from llama_cpp import evaluate, llama, token_ids
from support import failure, run, run_json
from tiny_models import TEXT, edit_json, make, saved_model, to_gguf
from tokenizers import Regex, normalizers, pre_tokenizers, processors

AWKWARD = (
    "Hello  world,   it's 3.14159 o'clock!!\n\n\tI'LL pay $1234567 for camelCaseWords/paths\r\n"
    "naïve café — 你好，世界 こんにちは Привет 🦙🚀 \\n <b>x</b>  \n  end  "  # noqa: RUF001
)
CORPUS = [TEXT, AWKWARD, *map(str, range(0, 2000, 37))] * 3

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BY_CASE = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}" for a, b in ("*+", "+*")]
SYMBOLS = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
SPLITS = {
    "llama-bpe": [LLAMA],
    "smaug-bpe": [LLAMA],
    "qwen2": [LLAMA.replace("{1,3}", "")],
    "qwen35": [
        CONTRACTIONS
        + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
        + SPACES
    ],
    "gpt-4o": ["".join(f"{word}{CONTRACTIONS}?|" for word in BY_CASE) + r"\p{N}{1,3}" + SYMBOLS],
    "tekken": ["|".join(BY_CASE) + r"|\p{N}" + SYMBOLS],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
        "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
    ],
}


@pytest.fixture
def folder(tmp_path):
    folder = saved_model(make("llama", vocab_size=700), tmp_path / "model")
    (folder / "tokenizer.json").unlink()
    return folder


def metadata(path):
    return run_json("inspect", path)["metadata"]


def splitting_by(patterns, ignore_merges=False):
    """It is trained with no splitting, so that it has merges across every place of a split."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=ignore_merges))
    to_bytes = tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    options = {"initial_alphabet": to_bytes.alphabet(), "special_tokens": ["<s>", "</s>"]}
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=600, show_progress=False, **options)
    tokenizer.train_from_iterator(CORPUS, trainer)
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
    return tokenizer


@pytest.mark.parametrize("name", SPLITS)
def test_the_pre_tokenizer_is_found_from_its_structure(name, folder):
    tokenizer = splitting_by(SPLITS[name], ignore_merges=name in ("llama-bpe", "tekken"))
    tokenizer.add_tokens(["<think>"])
    tokenizer.add_special_tokens(["<|turn|>"])
    if name == "tekken":
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    path = to_gguf(folder)
    assert metadata(path)["tokenizer.ggml.pre"] == name
    text = AWKWARD + "<|turn|>a<think> b"
    assert token_ids(path, text) == tokenizer.encode(text).ids


def test_an_unknown_pre_tokenizer_is_refused_with_an_override(folder):
    splitting_by([r"\w+"]).save(str(folder / "tokenizer.json"))
    assert "--pre-tokenizer" in failure("convert", folder, folder / "out.gguf")
    assert metadata(to_gguf(folder, "--pre-tokenizer", "falcon"))["tokenizer.ggml.pre"] == "falcon"


def test_a_merge_of_what_is_no_token_is_refused(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    edit_json(folder / "tokenizer.json", lambda root: root["model"]["merges"].append("zz z"))
    assert "zz z" in failure("convert", folder, tmp_path / "out.gguf")


def train_pieces(folder, **changes):
    model = io.BytesIO()
    options = {
        "model_type": "bpe", "vocab_size": 500, "byte_fallback": True, "minloglevel": 2,
        "normalization_rule_name": "identity", "remove_extra_whitespaces": False,
        "character_coverage": 0.98, "hard_vocab_limit": False,
    }  # fmt: skip
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, **options | changes
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    edit_json(folder / "tokenizer_config.json", bos_token="<s>", eos_token={"content": "</s>"})
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


@pytest.mark.parametrize("prefix", [True, False])
@pytest.mark.parametrize("files", ["tokenizer.model", "tokenizer.json", "both"])
def test_sentence_piece(files, prefix, folder):
    pieces = train_pieces(folder, add_dummy_prefix=prefix)
    if files != "tokenizer.model":
        scores = {pieces.id_to_piece(i): pieces.get_score(i) for i in range(len(pieces))}
        ids = {piece: i for i, piece in enumerate(scores)}
        ranked = sorted(scores, key=scores.get, reverse=True)
        merges = [
            (p[:i], p[i:]) for p in ranked for i in range(1, len(p)) if {p[:i], p[i:]} <= ids.keys()
        ]
        tokenizer = tokenizers.Tokenizer(
            tokenizers.models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True)
        )
        steps = [normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
        tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
        tokenizer.save(str(folder / "tokenizer.json"))
    if files == "tokenizer.json":
        (folder / "tokenizer.model").unlink()
    text = "other wordless seas of quicksand " + AWKWARD
    assert token_ids(to_gguf(folder), text) == pieces.encode(text, add_bos=True)


def test_added_tokens_and_gaps(folder):
    count = len(train_pieces(folder))
    added = {
        count: {"content": "<|end|>", "special": True},
        count + 2: {"content": "<tool>", "special": False},
        700: {"content": "<image>", "special": True},
    }
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=added, eos_token="<|end|>")
    assert "<image>" in run("convert", folder, folder / "out.gguf").stderr
    found = metadata(folder / "out.gguf")
    assert len(found["tokenizer.ggml.tokens"]) == 700
    assert found["tokenizer.ggml.tokens"][count : count + 3] == [
        "<|end|>",
        f"[PAD{count + 1}]",
        "<tool>",
    ]
    assert found["tokenizer.ggml.token_type"][count : count + 3] == [3, 5, 4]
    assert found["tokenizer.ggml.eos_token_id"] == count


def test_tokenizers_that_llama_cpp_would_get_wrong_are_refused(folder):
    out = folder / "out.gguf"
    assert "no tokenizer" in failure("convert", folder, out)
    (folder / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\nA\n##a\n")
    edit_json(folder / "tokenizer_config.json", do_lower_case=False)
    assert "capitals" in failure("convert", folder, out)
    train_pieces(folder, model_type="unigram")
    assert "Unigram" in failure("convert", folder, out)


def test_chat_templates(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    named = [{"name": "default", "template": "a"}, {"name": "tool use", "template": "b"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    found = metadata(to_gguf(folder))
    assert (found["tokenizer.chat_template"], found["tokenizer.chat_template.tool_use"]) == (
        "a",
        "b",
    )
    (folder / "chat_template.jinja").write_bytes("\ufeffc\r\né".encode())
    assert metadata(to_gguf(folder))["tokenizer.chat_template"] == "c\né"

    (tmp_path / "secret").write_text("secret")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.jinja").symlink_to(tmp_path / "secret")
    assert "link" in failure("convert", folder, tmp_path / "out.gguf")


def fetched(name):
    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")


def real_model(name, mix, tmp_path):
    folder, path = fetched(name), tmp_path / "model.gguf"
    run("convert", folder, path, "--quantize", mix)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    text = AWKWARD + tokenizer.all_special_tokens[0] + "after"
    assert token_ids(path, text) == tokenizer(text).input_ids
    return folder, path, tokenizer


def assert_older_files_give_the_same(folder, path):
    older = path.with_name("older")
    shutil.copytree(folder, older, ignore=shutil.ignore_patterns("tokenizer.json", "onnx"))
    assert token_ids(to_gguf(older, "--quantize", "Q8_0"), AWKWARD) == token_ids(path, AWKWARD)


def test_real_gpt2(tmp_path):
    folder, path, _ = real_model("openai-community/gpt2", "Q4_K_M", tmp_path)
    flags = ("-n", 4, "--temp", 0, "-no-cnv", "-t", 1)
    assert "Friday" in llama("completion", "-m", path, "-p", "Monday, Tuesday, Wednesday,", *flags)
    assert_older_files_give_the_same(folder, path)


def test_real_smollm2(tmp_path):
    _, path, tokenizer = real_model("HuggingFaceTB/SmolLM2-135M-Instruct", "Q4_K_M", tmp_path)
    assert metadata(path)["tokenizer.chat_template"] == tokenizer.chat_template
    flags = ("-n", 12, "--temp", 0, "-st", "--jinja", "-c", 256, "-t", 1)
    assert "Paris" in llama(
        "completion", "-m", path, "-p", "What is the capital of France?", *flags
    )


def test_real_minilm(tmp_path):
    folder, path, _ = real_model("sentence-transformers/all-MiniLM-L6-v2", "Q8_0", tmp_path)
    ids, found = evaluate(path, TEXT, "--embedding")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder)(torch.tensor([ids]))[0][0].mean(0)
    assert np.dot(found / np.linalg.norm(found), (expected / expected.norm()).numpy()) > 0.999
    assert_older_files_give_the_same(folder, path)

    modules = json.loads((tmp_path / "older/modules.json").read_text())
    modules.append({"type": "sentence_transformers.models.Dense", "path": "2_Dense"})
    (tmp_path / "older/modules.json").write_text(json.dumps(modules))
    assert "Dense" in failure("convert", tmp_path / "older", tmp_path / "dense.gguf")
