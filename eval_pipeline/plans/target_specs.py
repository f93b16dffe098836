"""Specifications of targets, judges and simulated users."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field, NonNegativeFloat, PositiveInt

from eval_pipeline.encoder import DEFAULT_FILE, DEFAULT_MODEL, TOKENIZER_FILE
from eval_pipeline.plans.http_settings import ReplyPath, RequestBody, find_body_variables
from eval_pipeline.plans.url_validation import (
    HeaderName,
    Headers,
    Url,
    VariableName,
    normalize_url,
    reject_literal_keys,
)
from eval_pipeline.yaml_files import JsonData, StrictSpec

NonEmptyString = Annotated[str, Field(min_length=1)]
SoftmaxScale = Annotated[float, Field(gt=0, le=1000)]


class TokenPrice(StrictSpec):
    """USD per million tokens."""

    input: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None
    output: NonNegativeFloat

    @property
    def is_free(self) -> bool:
        return not (self.input or self.cached_input or self.cache_write or self.output)


class BaseTarget(StrictSpec):
    # A rejected value may be an API key.
    model_config = ConfigDict(hide_input_in_errors=True)

    # Capabilities. Other layers test these instead of `kind`, so a new kind needs no change there.
    is_billed: ClassVar[bool] = True
    # Compares embeddings of the input and the questions, so it takes no instructions.
    is_encoder: ClassVar[bool] = False
    # Looks up stored outputs by case reference, so it cannot react to a prompt or a tool result.
    is_recording: ClassVar[bool] = False
    # The URL identifies the service, whatever the model name.
    is_single_deployment: ClassVar[bool] = False
    # A reply with both an output and tool calls has already executed those calls.
    runs_own_tools: ClassVar[bool] = False
    # Required of a judge, a simulated user and a summary model.
    can_generate_text: ClassVar[bool] = True
    can_return_context: ClassVar[bool] = False
    # May answer a plan's only question with a value that is not keyed by the question's id.
    can_return_bare_answer: ClassVar[bool] = False

    release: str = ""
    price: TokenPrice | None = None

    @property
    def endpoint(self) -> tuple[str, str] | None:
        """The URL and model whose limits calls share, or None for a target in this process."""
        return None

    @property
    def model_name(self) -> str:
        """The target's display name."""
        raise NotImplementedError

    @property
    def functions(self) -> tuple[str, ...]:
        """The `module:function` names whose source belongs to the version."""
        return ()

    @property
    def files(self) -> tuple[str, ...]:
        """The data files, relative to the plan, that belong to the version."""
        return ()

    @property
    def required_fields(self) -> set[str]:
        """The fields that the target's own templates name, spelled as there. A set must have them."""
        return set()

    @property
    def body_template(self) -> RequestBody:
        """The user-defined request body, if any."""
        return None

    @property
    def can_report_usage(self) -> bool:
        return True

    def uses_any_variable(self, *names: str) -> bool:
        """Return whether any of the template variables `names` reaches the target."""
        return True

    def get_sent_fields(self, prompt_fields: set[str] | None) -> set[str] | None:
        """Return the case fields sent to the target, given `prompt_fields`. None means all."""
        return prompt_fields


def _check_params(params: dict[str, Any]) -> dict[str, Any]:
    if reserved := sorted(params.keys() & {"model", "messages", "stream"}):
        raise ValueError(f"{reserved[0]!r} cannot be set in 'params'. Remove it.")
    reject_literal_keys(params, "Plans are stored, so use 'api_key_env'.")
    return params


class ChatTarget(BaseTarget):
    # The provider's URL, and the default API key variable for that URL.
    provider_defaults: ClassVar[tuple[str, str]]

    base_url: Url
    model: NonEmptyString
    api_key_env: VariableName | None = None
    api_key_header: HeaderName | None = None
    headers: Headers = Field(default_factory=dict)
    temperature: NonNegativeFloat | None = None
    structured_output: bool = True
    params: Annotated[dict[str, JsonData], AfterValidator(_check_params)] = Field(default_factory=dict)

    @property
    def key_variable(self) -> str | None:
        url, variable = self.provider_defaults
        is_provider_url = f"{normalize_url(self.base_url)}/".startswith(f"{url}/")
        return self.api_key_env or (variable if is_provider_url else None)

    @property
    def endpoint(self) -> tuple[str, str]:
        url = normalize_url(self.base_url)
        return url.removesuffix("/chat/completions").removesuffix("/messages"), self.model

    @property
    def model_name(self) -> str:
        return self.model


class OpenAITarget(ChatTarget):
    provider_defaults = ("https://api.openai.com", "OPENAI_API_KEY")

    kind: Literal["openai"]
    base_url: Url = "https://api.openai.com/v1"
    api_version: str | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    logprobs: bool = False
    top_logprobs: PositiveInt = 20


class AnthropicTarget(ChatTarget):
    provider_defaults = ("https://api.anthropic.com", "ANTHROPIC_API_KEY")

    kind: Literal["anthropic"]
    base_url: Url = "https://api.anthropic.com/v1"
    max_tokens: PositiveInt = 4096
    # For a server that ignores schemas. It is not the default, since newer Claude models refuse it.
    prefill: bool = False

    @property
    def endpoint(self) -> tuple[str, str]:
        return f"{super().endpoint[0].removesuffix('/v1')}/v1", self.model


class HttpTarget(BaseTarget):
    is_single_deployment = True
    runs_own_tools = True
    can_return_context = True
    can_return_bare_answer = True

    kind: Literal["http"]
    url: Url
    method: Literal["POST", "PUT", "PATCH"] = "POST"
    headers: Headers = Field(default_factory=dict)
    body: RequestBody = None
    model: str = ""
    output: ReplyPath | None = None
    context: ReplyPath | None = None
    tool_calls: ReplyPath | None = None
    usage: ReplyPath | None = None
    extra: ReplyPath | None = None

    @property
    def endpoint(self) -> tuple[str, str]:
        return normalize_url(self.url), self.model

    @property
    def model_name(self) -> str:
        return self.model or normalize_url(self.url).partition("://")[2]

    @property
    def required_fields(self) -> set[str]:
        return find_body_variables(self.body) - {"fields", "context", "prompt", "messages", "tools"}

    @property
    def body_template(self) -> RequestBody:
        return self.body

    @property
    def can_report_usage(self) -> bool:
        return bool(self.usage or not self.output)

    def uses_any_variable(self, *names: str) -> bool:
        """Return whether the body uses any of `names`. The default body uses all."""
        return self.body is None or not find_body_variables(self.body).isdisjoint(names)

    def get_sent_fields(self, prompt_fields: set[str] | None) -> set[str] | None:
        variables = find_body_variables(self.body)
        if self.body is None or "fields" in variables:
            return None
        if variables & {"prompt", "messages"}:
            return None if prompt_fields is None else prompt_fields | self.required_fields
        return self.required_fields


class PythonTarget(BaseTarget):
    runs_own_tools = True
    can_return_context = True
    can_return_bare_answer = True

    kind: Literal["python"]
    function: NonEmptyString

    @property
    def model_name(self) -> str:
        return self.function

    @property
    def functions(self) -> tuple[str, ...]:
        return (self.function,)

    def get_sent_fields(self, prompt_fields: set[str] | None) -> None:
        return None


class RecordedTarget(BaseTarget):
    is_recording = True
    is_billed = False
    can_generate_text = False
    runs_own_tools = True
    can_return_context = True
    can_return_bare_answer = True

    kind: Literal["recorded"]
    file: NonEmptyString

    @property
    def model_name(self) -> str:
        return self.file

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file,)

    def get_sent_fields(self, prompt_fields: set[str] | None) -> set[str]:
        return set()


class EmbeddedTarget(BaseTarget):
    is_encoder = True
    is_billed = False
    can_generate_text = False

    kind: Literal["embedded"]
    model: NonEmptyString = DEFAULT_MODEL
    file: NonEmptyString = DEFAULT_FILE
    # What similarities are multiplied by before the softmax; fitted for calibration on training data.
    scale: SoftmaxScale = 20
    yes_no_scale: SoftmaxScale = 10
    other_below: Annotated[float, Field(ge=-1, le=1)] = 0.2

    @property
    def model_name(self) -> str:
        return self.model

    @property
    def files(self) -> tuple[str, ...]:
        in_directory = self.model.startswith((".", "/"))
        return (f"{self.model}/{self.file}", f"{self.model}/{TOKENIZER_FILE}") if in_directory else ()


TargetSpec = Annotated[
    EmbeddedTarget | OpenAITarget | AnthropicTarget | HttpTarget | PythonTarget | RecordedTarget,
    Field(discriminator="kind"),
]
