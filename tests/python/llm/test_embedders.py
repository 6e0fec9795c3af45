"""Embedders, classifiers and T5: tiny ones, and published ones."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sentence_transformers
import torch
import transformers
from comparing import assert_close, assert_runs_as, restored
from llama_cpp import evaluate, installed, llama, server, tensors_of, token_ids
from real_models import AWKWARD, assert_same_ids, fetched, ids_after_the_way_back
from sentence_transformers.sentence_transformer import modules
from support import failure, notes_of, run, run_json
from tiny_models import TEXT, edit_json, make, saved_model, to_gguf

CLASSIFIER = "AutoModelForSequenceClassification"


def embedding_of(path, text=TEXT):
    return evaluate(path, text, "--embedding", "--embd-normalize", -1)


def scores_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [("bert", {}), ("xlm-roberta", {}), ("modernbert", {"classifier_pooling": "mean"})],
)
def test_a_classifier_gives_its_scores(model_type, changes, tmp_path):
    model = make(
        model_type, CLASSIFIER, id2label=dict(enumerate(["low", "mid", "high"])), **changes
    )
    path = to_gguf(saved_model(model, tmp_path / "model"))
    ids, found = embedding_of(path)
    assert_close(found[:3], scores_of(model, ids).numpy(), 5e-3)
    assert restored(path, model).config.id2label == model.config.id2label


def test_the_way_back_after_llama_quantize_has_dropped_dimensions_of_one(tmp_path):
    model = make("roberta", CLASSIFIER, num_labels=1)
    folder, copied = saved_model(model, tmp_path / "model"), tmp_path / "copied.gguf"
    llama("quantize", to_gguf(folder), copied, "F32")
    assert len(tensors_of(copied)["cls.output.weight"].shape) == 1
    assert run_json("diff", folder, copied)["same"]
    restored(copied, model)


@pytest.mark.parametrize("labels", [1, 3])
def test_a_reranker_of_qwen3_gives_probabilities(labels, tmp_path):
    model = make("qwen3", CLASSIFIER, num_labels=labels)
    path = to_gguf(saved_model(model, tmp_path / "model"))
    ids, found = embedding_of(path)
    scores = scores_of(model, ids)
    assert_close(
        found[:labels], (scores.sigmoid() if labels == 1 else scores.softmax(0)).numpy(), 3e-3
    )
    restored(path, model)


@pytest.mark.parametrize(
    ("model_type", "named"), [("distilbert", "DistilBertFor"), ("modernbert", "classifier_pooling")]
)
def test_a_head_that_llama_cpp_computes_otherwise_is_refused(model_type, named, tmp_path):
    folder = saved_model(make(model_type, CLASSIFIER), tmp_path / "model")
    assert named in failure("convert", folder, tmp_path / "model.gguf")


def embedding_gemma():
    return make("gemma3_text", "AutoModel", use_bidirectional_attention=True, sliding_window=10)


def test_embedding_gemma_attends_both_ways(tmp_path):
    model = embedding_gemma()
    assert_runs_as(to_gguf(saved_model(model, tmp_path / "model")), model)


def sentence_model(model, tmp_path, pooling, *widths, **dense):
    encoder = modules.Transformer(str(saved_model(model, tmp_path / "plain")))
    encoder.tokenizer.pad_token = "</s>"
    dense = {"bias": False, "activation_function": torch.nn.Identity()} | dense
    layers = [modules.Dense(a, b, **dense) for a, b in zip((64, *widths), widths, strict=False)]
    whole = sentence_transformers.SentenceTransformer(
        modules=[encoder, modules.Pooling(64, pooling), *layers]
    )
    whole.save(str(tmp_path / "model"), create_model_card=False)
    return whole


@pytest.mark.parametrize(
    ("made", "pooling", "widths"),
    [
        (embedding_gemma, "mean", (80, 64)),
        (embedding_gemma, "mean", (24,)),
        (lambda: make("qwen3", "AutoModel"), "lasttoken", ()),
        (lambda: make("modernbert"), "cls", ()),
        (lambda: make("t5", "AutoModelForTextEncoding"), "mean", ()),
    ],
)
def test_the_steps_of_sentence_transformers_come_along_and_back(made, pooling, widths, tmp_path):
    expected = sentence_model(made(), tmp_path, pooling, *widths).encode(TEXT)
    path = to_gguf(tmp_path / "model")
    with server(path, "--embedding", "-c", 256, "-np", 1) as post:
        (reply,) = post("/embedding", content=TEXT, embd_normalize=-1)
    assert_close(np.array(reply["embedding"][0]), expected, 3e-3)
    assert run_json("diff", tmp_path / "model", path)["same"]
    run("convert", path, f"{tmp_path}/back/")
    assert_close(
        sentence_transformers.SentenceTransformer(str(tmp_path / "back")).encode(TEXT),
        expected,
        1e-4,
    )


def test_an_embedder_needs_no_head_though_its_class_has_one(tmp_path):
    sentence_model(make("qwen3", "AutoModel"), tmp_path, "lasttoken")
    expected = embedding_of(to_gguf(tmp_path / "model"))[1]
    edit_json(tmp_path / "model/config.json", architectures=["Qwen3ForCausalLM"])
    assert np.array_equal(embedding_of(to_gguf(tmp_path / "model"))[1], expected)
    (tmp_path / "model/modules.json").unlink()
    assert "lm_head.weight" in failure("convert", tmp_path / "model", tmp_path / "out.gguf")


def test_a_dense_layer_that_llama_cpp_would_not_run_is_refused(tmp_path):
    sentence_model(embedding_gemma(), tmp_path, "mean", 64, activation_function=torch.nn.Tanh())
    assert "2_Dense" in failure("convert", tmp_path / "model", tmp_path / "model.gguf")


def assert_translates_as(path, model, text=TEXT):
    """Returns the ids that llama.cpp gives the text."""
    target = [0, 5, 9, 31]
    script = Path(__file__).with_name("encoder_decoder.py")
    command = [sys.executable, script, installed("lib/libllama.so"), path, text, str(target)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    ids, found = json.loads(done.stdout)
    with torch.no_grad():
        logits = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([target])).logits
    assert_close(np.array(found), logits[0, -1].numpy(), 0.01)  # Its cache is F16.
    return ids


@pytest.mark.parametrize(
    "changes", [{}, {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}]
)
def test_t5(changes, tmp_path):
    model = make("t5", **changes)
    folder = saved_model(model, tmp_path / "model")
    path = tmp_path / "model.gguf"
    assert notes_of("convert", folder, path) == {}
    assert_translates_as(path, model)
    assert run_json("diff", folder, path)["same"]
    assert_translates_as(path, restored(path, model))


def test_real_flan_t5(tmp_path):
    folder = fetched("google/flan-t5-small", tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    text = AWKWARD + " <extra_id_3>"
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    path = to_gguf(folder)
    assert assert_translates_as(path, model, text) == ids_after_the_way_back(path, text) == ids
    (folder / "tokenizer.json").unlink()
    assert assert_translates_as(to_gguf(folder), model, text) == ids


@pytest.mark.parametrize(
    "name",
    [
        "FacebookAI/xlm-roberta-base",
        "FacebookAI/roberta-base",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_real_encoders(name, tmp_path):
    folder = fetched(name, tmp_path)
    path = tmp_path / "model.gguf"
    assert "fields_not_understood" not in notes_of("convert", folder, path)
    ids = assert_same_ids(folder, path, AWKWARD)
    model = transformers.AutoModel.from_pretrained(folder)
    assert_runs_as(path, model, text=f"{TEXT} naïve café 你好 " * 2, tolerance=5e-3)
    (folder / "tokenizer.json").unlink()
    assert token_ids(to_gguf(folder), AWKWARD) == ids


def test_real_multilingual_embedder(tmp_path):
    folder = fetched("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", tmp_path)
    path = to_gguf(folder)
    assert_same_ids(folder, path, AWKWARD)
    text = "Привет, naïve 世界"
    expected = sentence_transformers.SentenceTransformer(str(folder)).encode(text)
    assert_close(embedding_of(path, text)[1], expected, 3e-3)


def test_real_reranker(tmp_path):
    folder = fetched("cross-encoder/ms-marco-MiniLM-L6-v2", tmp_path)
    path = tmp_path / "model.gguf"
    assert list(notes_of("convert", folder, path)) == ["token_types_ignored"]
    assert_same_ids(folder, path, AWKWARD)
    query, texts = "Who lives in Berlin?", ["Berlin has 3.5 million people.", "Pandas eat bamboo."]
    with server(path, "--reranking", "-np", 1) as post:
        results = sorted(
            post("/rerank", query=query, documents=texts)["results"], key=lambda r: r["index"]
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = [scores_of(model, tokenizer(query, text).input_ids).item() for text in texts]
    assert_close(
        np.array([result["relevance_score"] for result in results]), np.array(expected), 3e-3
    )
