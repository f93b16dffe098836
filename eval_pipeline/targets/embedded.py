"""The `embedded` kind: classifies text by embedding similarity, with no API key or server."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from eval_pipeline.encoder import SentenceEncoder, load_encoder
from eval_pipeline.errors import InputError
from eval_pipeline.names import compute_digest
from eval_pipeline.plans.questions import NOT_ENOUGH_INFORMATION, OTHER, Question, YesNoQuestion
from eval_pipeline.plans.target_specs import EmbeddedTarget
from eval_pipeline.targets.protocol import TargetReply, TargetRequest
from eval_pipeline.targets.values import to_json

# Not enough information competes as an option whose examples say nothing.
VAGUE_TEXTS = ("", "Hello", "Help", "Please help me", "I have a question", "It does not work", "Any update?")
DECIMALS = 5

# Each answer, and the texts that stand for it.
AnswerTexts = dict[str, tuple[str, ...]]


@lru_cache(maxsize=10_000)
def _compute_centroid(encoder: SentenceEncoder, texts: tuple[str, ...]) -> NDArray[np.float32]:
    total: NDArray[np.float32] = np.sum([encoder.encode(text) for text in texts], axis=0)
    return total / (np.linalg.norm(total) or 1)


def _build_answer_texts(name: str, question: Question) -> AnswerTexts:
    if isinstance(question, YesNoQuestion):
        if not (question.examples.yes and question.examples.no):
            raise InputError(
                f"The embedded model answers {name!r} by comparing with examples of each side. "
                "Add 'examples: {yes: [...], no: [...]}' to the question."
            )
        return dict(zip(question.answers, (question.examples.yes, question.examples.no), strict=True))
    texts = {
        option: tuple(
            filter(None, (option.replace("_", " "), option_spec.description, *option_spec.examples))
        )
        for option, option_spec in question.options.items()
    }
    return texts | ({NOT_ENOUGH_INFORMATION: VAGUE_TEXTS} if question.lens.not_enough_information else {})


class _CentroidClassifier:
    def __init__(
        self, spec: EmbeddedTarget, encoder: SentenceEncoder, question: Question, texts: AnswerTexts
    ) -> None:
        self._yes_no = isinstance(question, YesNoQuestion)
        self._scale = spec.yes_no_scale if self._yes_no else spec.scale
        self._centroids = np.array([_compute_centroid(encoder, examples) for examples in texts.values()])
        # Other competes at a fixed similarity, so it wins when no option comes that close.
        self._fixed_similarities = {OTHER: spec.other_below} if OTHER in question.abstentions else {}
        self._answers = [*texts, *self._fixed_similarities]

    def classify_vector(self, vector: NDArray[np.float32]) -> float | dict[str, float]:
        similarities = np.array([*(self._centroids @ vector).tolist(), *self._fixed_similarities.values()])
        weights = np.exp(self._scale * (similarities - similarities.max()))
        probabilities: list[float] = (weights / weights.sum()).round(DECIMALS).tolist()
        if self._yes_no:
            return probabilities[0]
        ranked = sorted(zip(self._answers, probabilities, strict=True), key=lambda pair: -pair[1])
        return {answer: probability for answer, probability in ranked if probability}


class EmbeddedClient:
    def __init__(self, spec: EmbeddedTarget, questions: Mapping[str, Question], directory: Path) -> None:
        if not questions:
            raise InputError(
                "The embedded model only answers questions; it cannot write text or judge. "
                "Add 'questions' to the plan, or use another kind."
            )
        texts = {name: _build_answer_texts(name, question) for name, question in questions.items()}
        model_path = directory / spec.model
        is_directory = spec.model.startswith(".") or model_path.is_dir()
        self._model = spec.model
        self._encoder = load_encoder(str(model_path.resolve()) if is_directory else spec.model, spec.file)
        self._classifiers = {
            name: _CentroidClassifier(spec, self._encoder, question, texts[name])
            for name, question in questions.items()
        }
        # The options are part of what is asked, so answers are not reused after they change.
        self._options_digest = compute_digest(
            to_json([texts, [question.answers for question in questions.values()]])
        )

    def prepare_request(self, request: TargetRequest) -> str:
        return to_json({"text": request.messages[-1].content, "options": self._options_digest})

    async def send_request(self, request: TargetRequest, prepared: str) -> TargetReply:
        vector = await asyncio.to_thread(self._encoder.encode, request.messages[-1].content)
        output = {name: classifier.classify_vector(vector) for name, classifier in self._classifiers.items()}
        return TargetReply(output=output, model=self._model)

    async def aclose(self) -> None:
        pass
