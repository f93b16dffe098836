"""The body and reply paths of an `http` target. Only a plan that has them imports their libraries."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from eval_pipeline.plans.url_validation import reject_literal_keys
from eval_pipeline.yaml_files import JsonData


def _check_path(path: Any) -> Any:
    import jmespath
    from jmespath.exceptions import JMESPathTypeError

    if isinstance(path, dict):
        members = (f"{json.dumps(name)}: {_check_path(item)}" for name, item in path.items())
        path = "{" + ", ".join(members) + "}"
    try:
        # Only evaluation detects an unknown function.
        jmespath.search(str(path), {})
    except JMESPathTypeError:
        pass
    except ValueError:
        raise ValueError(
            f"{path!r} is not JMESPath. Write it like 'choices[0].text', with no '$.'."
        ) from None
    return path


def _check_body(body: Any) -> Any:
    if isinstance(body, str):
        try:
            body = json.loads(body, strict=False)
        except ValueError:
            body = None
    if not isinstance(body, dict | list):
        raise ValueError('the body must be JSON with templates inside its texts: {"query": "{{ text }}"}.')
    find_body_variables(reject_literal_keys(body))
    return body


def find_body_variables(body: Any) -> set[str]:
    """Return the variables of `body` in lower case. Raise ValueError for an invalid template."""
    from eval_pipeline.plans.body_template import BodyTemplate

    return {name.lower() for name in BodyTemplate(body).variables}


ReplyPath = Annotated[str, BeforeValidator(_check_path)]
RequestBody = Annotated[JsonData, AfterValidator(_check_body)]
