"""llama.cpp gets from our GGUF the token ids that the tokenizer's own library gives."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
import sentencepiece
import tiktoken
import tokenizers
import torch
import transformers
from llama_cpp import evaluate, llama, token_ids
from real_models import AWKWARD, assert_same_ids, fetched, ids_after_the_way_back
from support import failure, notes_of, run, run_json
from tiny_models import TEXT, edit_json, make, saved_model, to_gguf
from tokenizers import Regex, normalizers, pre_tokenizers, processors
from transformers.convert_slow_tokenizer import bytes_to_unicode

CORPUS = [TEXT, AWKWARD, *map(str, range(0, 2000, 37))] * 3

END = {"content": "</s>", "__type": "AddedToken"}
# llama.cpp does not split at capitals for these. Their real vocabularies have no token across one.
ONE_CASE = dict.fromkeys(["kimi-k2", "tiny_aya"], AWKWARD.replace("camelCaseWords", ""))

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
BY_CASE = [rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}{a}{LOWER}{b}" for a, b in ("*+", "+*")]
SYMBOLS = r"| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
KIMI = (
    r"[\p{Han}]+|"
    + "".join(f"{word}{CONTRACTIONS}?|" for word in BY_CASE).replace(
        r"\p{M}]", r"\p{M}&&[^\p{Han}]]"
    )
    + r"\p{N}{1,3}"
    + SYMBOLS.replace("/", "")
)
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
    "tiny_aya": [
        r"\d{1,3}(?=(?:\d{3})*\b)",
        "".join(f"{word}{CONTRACTIONS}?|" for word in BY_CASE) + r"\p{N}{1,3}" + SYMBOLS,
    ],
    "kimi-k2": [KIMI],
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
    text = ONE_CASE.get(name, AWKWARD) + "<|turn|>a<think> b"
    assert token_ids(path, text) == ids_after_the_way_back(path, text) == tokenizer.encode(text).ids


def test_the_splitting_of_deepseek_v2_comes_back_and_is_known_again(folder):
    splitting_by([r"\w+"]).save(str(folder / "tokenizer.json"))
    path = to_gguf(folder, "--pre-tokenizer", "deepseek-llm")
    text = re.sub(r"\d", "", AWKWARD)  # Its real vocabulary joins no digits.
    assert token_ids(path, text) == ids_after_the_way_back(path, text)
    assert metadata(to_gguf(path.with_name("back")))["tokenizer.ggml.pre"] == "deepseek-llm"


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
    edit_json(folder / "tokenizer_config.json", bos_token="<s>", eos_token=END)
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def as_tokenizer(pieces, prefix):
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
    return tokenizer


@pytest.mark.parametrize("prefix", [True, False])
@pytest.mark.parametrize("files", ["tokenizer.model", "tokenizer.json", "both"])
def test_sentence_piece(files, prefix, folder):
    pieces = train_pieces(folder, add_dummy_prefix=prefix)
    if files != "tokenizer.model":
        as_tokenizer(pieces, prefix).save(str(folder / "tokenizer.json"))
    if files == "tokenizer.json":
        (folder / "tokenizer.model").unlink()
    text = "other wordless seas of quicksand " + AWKWARD
    path = to_gguf(folder)
    assert token_ids(path, text) == pieces.encode(text, add_bos=True)
    assert ids_after_the_way_back(path, text) == pieces.encode(text, add_bos=True)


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
    for field in ("strip_accents", "tokenize_chinese_chars"):
        (folder / "tokenizer_config.json").write_text(json.dumps({field: False}))
        assert field in failure("convert", folder, out)
    train_pieces(folder, model_type="unigram")
    assert "Unigram" in failure("convert", folder, out)
    splitting_by([LLAMA]).save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", add_prefix_space=True)
    assert "add_prefix_space" in failure("convert", folder, out)


@pytest.mark.parametrize("field", ["add_prefix_space", "add_bos_token"])
def test_where_two_files_disagree_the_one_wins_that_transformers_follows(field, folder):
    as_tokenizer(train_pieces(folder), True).save(str(folder / "tokenizer.json"))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaTokenizer", **{field: False})
    assert_same_ids(folder, to_gguf(folder), "other wordless seas")


def test_unigram(folder):
    options = {
        "byte_fallback": False,
        "normalization_rule_name": "nmt_nfkc",
        "remove_extra_whitespaces": True,
    }
    pieces = train_pieces(folder, model_type="unigram", **options)
    path, text = to_gguf(folder), "other ｗordless  seas of quicksand, café"  # noqa: RUF001
    expected = pieces.encode(text, add_bos=True)
    assert token_ids(path, text) == ids_after_the_way_back(path, text) == expected


@pytest.mark.parametrize(("own_pieces", "kind"), [(["\n"], "gemma4"), ([], "llama")])
def test_gemma_4_has_its_merges_and_prints_its_markers(own_pieces, kind, tmp_path):
    folder = saved_model(
        make("gemma4_text", vocab_size=700, vocab_size_per_layer_input=700), tmp_path / "model"
    )
    tokenizer = as_tokenizer(
        train_pieces(folder, add_dummy_prefix=False, user_defined_symbols=own_pieces), False
    )
    tokenizer.add_special_tokens(["<|channel>", "<turn|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    path = to_gguf(folder)
    assert_same_ids(folder, path, AWKWARD + "<|channel>other<turn|>")
    found = metadata(path)
    types = dict(
        zip(found["tokenizer.ggml.tokens"], found["tokenizer.ggml.token_type"], strict=True)
    )
    assert (found["tokenizer.ggml.model"], types["<|channel>"], types["<turn|>"]) == (kind, 4, 3)


def test_the_tiktoken_file_of_kimi(folder):
    to_byte = {letter: byte for byte, letter in bytes_to_unicode().items()}
    trained = splitting_by([KIMI]).get_vocab()
    ranks = {bytes(map(to_byte.get, text)): id - 2 for text, id in trained.items() if id >= 2}
    lines = [f"{base64.b64encode(token).decode()} {id}\n" for token, id in ranks.items()]
    (folder / "tiktoken.model").write_text("".join(lines))
    (folder / "tokenization_kimi.py").write_text("raise SystemExit")
    added = {len(ranks): {"content": "[EOS]", "special": True}}
    edit_json(
        folder / "tokenizer_config.json",
        tokenizer_class="TikTokenTokenizer",
        added_tokens_decoder=added,
    )
    peer = tiktoken.Encoding(
        "", pat_str=KIMI, mergeable_ranks=ranks, special_tokens={"[EOS]": len(ranks)}
    )
    text = TEXT + ONE_CASE["kimi-k2"] + "[EOS]"
    assert token_ids(to_gguf(folder), text) == peer.encode(text, allowed_special="all")

    (folder / "tiktoken.model").write_text("not base64!\n")
    assert "tiktoken.model" in failure("convert", folder, folder / "out.gguf")


def test_chat_templates(tmp_path):
    folder = saved_model(make("llama"), tmp_path / "model")
    named = [{"name": "default", "template": "a"}, {"name": "tool use", "template": "b"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    found = metadata(to_gguf(folder))
    assert (found["tokenizer.chat_template"], found["tokenizer.chat_template.tool_use"]) == (
        "a",
        "b",
    )
    run("convert", tmp_path / "model.gguf", f"{tmp_path}/back/")
    back = transformers.AutoTokenizer.from_pretrained(tmp_path / "back")
    assert back.chat_template == {"default": "a", "tool_use": "b"}
    (folder / "chat_template.jinja").write_bytes("\ufeffc\r\né".encode())
    assert metadata(to_gguf(folder))["tokenizer.chat_template"] == "c\né"

    (tmp_path / "secret").write_text("secret")
    (folder / "chat_template.jinja").unlink()
    (folder / "chat_template.jinja").symlink_to(tmp_path / "secret")
    assert "link" in failure("convert", folder, tmp_path / "out.gguf")


def real_model(name, mix, tmp_path):
    folder, path = fetched(name, tmp_path), tmp_path / "model.gguf"
    assert "fields_not_understood" not in notes_of("convert", folder, path, "--quantize", mix)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    assert_same_ids(folder, path, AWKWARD + tokenizer.all_special_tokens[0] + "after")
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
