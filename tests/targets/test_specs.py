import subprocess
import sys

import pytest

from eval_pipeline.errors import InputError
from eval_pipeline.plans.target_specs import TargetSpec
from eval_pipeline.yaml_files import StrictSpec, read_yaml
from tests.targets.support import parse_target_spec

SECRET = "Zx81kQ0pLm27vBn4Tt93Ww55"
URL = "http://127.0.0.1:1"


class Plan(StrictSpec):
    target: TargetSpec


@pytest.fixture
def target_reader(tmp_path):
    def read_target(*lines):
        path = tmp_path / "plan.yaml"
        path.write_text("\n  ".join(["target:", *lines]))
        return read_yaml(path, Plan).target

    return read_target


@pytest.mark.parametrize(
    "line",
    [
        f"base_url: http://me:{SECRET}@127.0.0.1/v1",
        f"base_url: {URL}/v1?api-key={SECRET}",
        f"base_url: {URL}/v1?a=1&accessToken={SECRET}",
        f"base_url: {URL}/sk-{SECRET}/v1",
        f"base_url: {SECRET}",
        f"api_key_env: sk-{SECRET}",
        f"api_key_env: gsk_{SECRET}",
        f"api_key_env: [{SECRET}]",
        f"api_key_header: Bearer {SECRET}",
        f"api_key_header: sk-{SECRET}",
        f"api_key: {SECRET}",
        f"headers: {{Authorization: Basic {SECRET}}}",
        f"headers: {{X-Api-Key: {SECRET}}}",
        f"headers: {{X-Anything: Bearer {SECRET}}}",
        f"headers: 'Authorization: Bearer {SECRET}'",
        f"params: {{api_key: {SECRET}}}",
    ],
)
def test_a_literal_key_is_refused_without_an_echo(target_reader, line):
    with pytest.raises(InputError, match="line 4") as exc_info:
        target_reader("kind: openai", "model: m", line)
    assert SECRET not in str(exc_info.value)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (f"body: {{auth: {{password: {SECRET}}}}}", "looks like it holds a key"),
        ("body: {q: '{{ text'}", "not a valid template"),
        ("body: {q: '{{ text | nope }}'}", "not a valid template"),
        ("""body: '{"q": {{ text }}}'""", "templates inside its texts"),
        ("output: $.answer", "not JMESPath"),
        ("usage: {input: 'a['}", "not JMESPath"),
        ("output: lenght(a)", "not JMESPath"),
    ],
)
def test_invalid_http_settings_are_rejected_with_line_number(target_reader, line, expected_message):
    with pytest.raises(InputError, match=f"line 4.*{expected_message}"):
        target_reader("kind: http", f"url: {URL}", line)


def test_a_spec_keeps_its_types_through_storage(target_reader):
    chat = target_reader(
        "kind: openai",
        "model: 007",
        "api_key_env: MY_COMPANY_AZURE_OPENAI_KEY_2",
        "api_version: 2024-10-21",
        "headers: {X-Retries: 3, Authorization: 'Bearer ${KEY}'}",
        "params: {seed: 7, stop: ['7', no], user: null, eos_token: x}",
    )
    assert chat.params == {"seed": 7, "stop": ["7", "no"], "user": None, "eos_token": "x"}
    http = target_reader("kind: http", f"url: {URL}", "body: {k: 3, q: '{{ text }}'}", "usage: {input: a.b}")
    for spec in (chat, http, target_reader("kind: embedded")):
        assert parse_target_spec(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_equivalent_urls_normalize_to_one_endpoint(kind):
    urls = ["http://127.0.0.1/v1", "HTTP://LocalHost:80/v1/", "http://127.0.0.1/v1?key=${KEY}"]
    endpoints = {parse_target_spec({"kind": kind, "model": "m", "base_url": url}).endpoint for url in urls}
    assert endpoints == {("http://127.0.0.1/v1", "m")}


@pytest.mark.parametrize(
    ("body", "sent"),
    [
        (None, None),
        ({"q": "{{ Text }} {{ context }}", "key": "${KEY}"}, {"text"}),
        ({"q": "{{ prompt }}", "user": "{{ name }}"}, {"subject", "name"}),
        ({"q": "{{ fields['order id'] }}"}, None),
    ],
)
def test_sent_fields_are_derived_from_body_template(body, sent):
    assert parse_target_spec({"kind": "http", "url": URL, "body": body}).get_sent_fields({"subject"}) == sent


def test_slow_libraries_are_imported_lazily():
    code = (
        "import sys; from eval_pipeline.targets import answer_parsing, factory, prices;"
        "from eval_pipeline.plans.target_specs import OpenAITarget as T;"
        f"cost = prices.CostCalculator(T(kind='openai', model='mistral-7b', base_url='{URL}'));"
        "assert not cost.is_price_known;"
        "assert not {'httpx', 'aiohttp', 'numpy', 'jinja2', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
