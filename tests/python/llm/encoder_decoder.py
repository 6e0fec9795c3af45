"""Prints the ids and the logits that llama.cpp's library gives an encoder and a decoder, as JSON.

None of its programs shows them. usage: encoder_decoder.py LIBRARY MODEL TEXT DECODER_IDS
"""

import ctypes
import json
import sys
from ctypes import POINTER, c_char_p, c_float, c_int32, c_void_p
from pathlib import Path


class Opaque(ctypes.Structure):
    """Has room for any of the structures that the library passes by value."""

    _fields_ = (("words", ctypes.c_uint64 * 64),)


def main(library, path, text, target):
    llama = ctypes.CDLL(library)

    def call(name, result, *arguments):
        function = getattr(llama, name)
        function.restype = result
        return function(*arguments)

    def batch(ids):
        room[: len(ids)] = ids
        return call("llama_batch_get_one", Opaque, room, len(ids))

    room = (c_int32 * 512)()
    call("ggml_backend_load_all_from_path", None, bytes(Path(library).parents[1] / "bin"))
    model_settings = call("llama_model_default_params", Opaque)
    model = c_void_p(
        call("llama_model_load_from_file", c_void_p, c_char_p(path.encode()), model_settings)
    )
    settings = call("llama_context_default_params", Opaque)
    context = c_void_p(call("llama_init_from_model", c_void_p, model, settings))
    call("llama_set_n_threads", None, context, 1, 1)
    vocabulary = c_void_p(call("llama_model_get_vocab", c_void_p, model))
    raw = text.encode()
    count = call("llama_tokenize", c_int32, vocabulary, raw, len(raw), room, 512, 1, 1)
    source = room[:count]
    assert call("llama_encode", c_int32, context, batch(source)) == 0
    assert call("llama_decode", c_int32, context, batch(json.loads(target))) == 0
    logits = call("llama_get_logits_ith", POINTER(c_float), context, -1)
    print(json.dumps([source, logits[: call("llama_vocab_n_tokens", c_int32, vocabulary)]]))


if __name__ == "__main__":
    main(*sys.argv[1:])
