"""A sentence encoder that runs on the CPU. Its 23 MB of weights are downloaded on first use."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

MODEL_NAME = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def fetch_model_file(filename: str) -> str:
    """Return the local path of `filename`, with no network request if it is cached."""
    cached_path = try_to_load_from_cache(MODEL_NAME, filename)
    return cached_path if isinstance(cached_path, str) else hf_hub_download(MODEL_NAME, filename)


class Encoder:
    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Callers encode several texts concurrently.
        self._session = onnxruntime.InferenceSession(fetch_model_file("onnx/model_quantized.onnx"), options)
        self._tokenizer = Tokenizer.from_file(fetch_model_file("tokenizer.json")).compile()

    def encode_text(self, text: str) -> NDArray[np.float32]:
        """Return the mean of the token embeddings of `text`, normalized to unit length."""
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
        ids = np.array([tokens.ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        embedding: NDArray[np.float32] = self._session.run(None, inputs)[0][0].mean(axis=0)
        return embedding / np.linalg.norm(embedding)
