"""A sentence encoder that runs in this process. Its libraries are imported only when one is loaded."""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from eval_pipeline.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_FILE = "onnx/model_quantized.onnx"
TOKENIZER_FILE = "tokenizer.json"
MAX_TOKENS = 256
# Far more than MAX_TOKENS can cover; it spares tokenizing the rest of a huge text.
MAX_CHARACTERS = 32 * MAX_TOKENS


class SentenceEncoder:
    """A thread-safe ONNX sentence encoder."""

    def __init__(self, weights: Path, tokenizer: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # One short text gains little from more threads; callers encode several texts at once instead.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [entry.name for entry in self._session.get_inputs()]
        # Models with built-in pooling output this in addition to the token vectors.
        outputs = [entry.name for entry in self._session.get_outputs()]
        self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
        self._tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        self._truncation = Truncation(MAX_TOKENS)

    def encode(self, text: str) -> Vector:
        """Return a unit vector for the first `MAX_TOKENS` tokens of `text`.

        Texts are not batched: in a batch, a quantised model's result depends on the other texts.
        """
        import numpy as np

        text = text.lstrip()[:MAX_CHARACTERS].encode(errors="replace").decode()
        tokens = self._tokenizer.encode(text, padding=None, truncation=self._truncation)
        ids = np.array([tokens.ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        result = self._session.run([self._output], {name: inputs[name] for name in self._inputs})[0][0]
        vector: Vector = (result.mean(axis=0) if result.ndim == 2 else result).astype(np.float32)
        vector /= np.linalg.norm(vector) or 1
        return vector


_load_lock = threading.Lock()
_encoders: dict[tuple[str, str], SentenceEncoder] = {}


def load_encoder(model: str = DEFAULT_MODEL, file: str = DEFAULT_FILE) -> SentenceEncoder:
    """Return a cached encoder. `model` is a directory or a Hugging Face name; `file` is its ONNX file."""
    with _load_lock:
        if (model, file) not in _encoders:
            weights, tokenizer = _locate_model_file(model, file), _locate_model_file(model, TOKENIZER_FILE)
            try:
                encoder = SentenceEncoder(weights, tokenizer)
                encoder.encode("Does it run?")
            except Exception as error:  # Neither library has a base class for its errors.
                raise InputError(
                    f"Cannot use {file} of {model} as an encoder: {_get_first_line(error)}. "
                    f"It must be a sentence encoder in ONNX form, with its {TOKENIZER_FILE}."
                ) from error
            _encoders[model, file] = encoder
        return _encoders[model, file]


def _locate_model_file(model: str, file: str) -> Path:
    if os.path.isdir(model) or os.path.isabs(model):
        if not (path := Path(model, file)).is_file():
            raise InputError(f"The encoder's file {path} does not exist. Check 'model' and 'file'.")
        return path

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(model, file))
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        raise InputError(
            f"Cannot download {file} of the encoder {model!r}: {_get_first_line(error)}. "
            "Check the name and the network, or set 'model' to a folder that holds the files."
        ) from error


def _get_first_line(error: Exception) -> str:
    return (str(error).strip().partition("\n")[0][:200] or type(error).__name__).rstrip(".")
