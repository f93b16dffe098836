"""Reads secrets from the environment and redacts them from responses."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import unquote

from eval_pipeline.errors import InputError
from eval_pipeline.plans.url_validation import ENV_REFERENCE

REDACTED = "[secret]"
# Local servers take placeholders such as `none` or `EMPTY`. Redacting those in answers would change scores.
MIN_KEY_LENGTH = 8
_KEY_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_|\Z)", re.I)
# Narrower, since a variable that is taken for a credential is not recorded as a dependency.
_CREDENTIAL_VARIABLE = re.compile(
    r"(^|_)(KEY|TOKEN|PASS|PASSWD|PAT|CREDENTIALS?)$|SECRET|PASSWORD|API_?KEY|ACCESS_KEY", re.I
)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)([^\s/]{1,200})(?=@)")
_KEY_FORMAT = re.compile(
    r"\b(?:sk-[\w-]{16,}|AKIA[0-9A-Z]{16}|AIza[\w-]{30,}|gh[pousr]_\w{30,}|hf_[A-Za-z0-9]{30,}|xox[abp]-[\w-]{16,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
)
_ASSIGNMENT = re.compile(r"""\b([\w.-]{1,100})["']?[ \t]*[:=][ \t]*["']?([^\s"',]+)""")
_PASSWORD_NAME = r"""(?:passw(?:or)?d|pwd|secret|api[_-]?key)["']?[ \t]*[:=][ \t]*"""
_LONG_VALUE = r"(?=[\w.~+/=-]{0,200}\d)[\w.~+/=-]{16,}"
_QUOTED_CREDENTIAL = re.compile(
    rf"""{_PASSWORD_NAME}["'](?!(?-i:[A-Z_]+)["'])[^\s"'${{<][^\s"']{{5,200}}["']"""
    rf"""|(?:key|token)["']?[ \t]*[:=][ \t]*["']{_LONG_VALUE}["']|\b(?:Bearer|Basic)[ \t]+{_LONG_VALUE}""",
    re.IGNORECASE,
)
# In Python source, an unquoted value is an expression.
_UNQUOTED_CREDENTIAL = re.compile(
    rf"""(?:{_PASSWORD_NAME}[^\s"'${{<!]\S{{5,200}}"""
    rf"""|(?:key|token)[ \t]*[:=][ \t]*{_LONG_VALUE})[ \t\r]*(?:#.*)?$""",
    re.IGNORECASE | re.MULTILINE,
)


def is_credential_variable(name: str, value: str) -> bool:
    return bool(_CREDENTIAL_VARIABLE.search(name) or _KEY_FORMAT.search(value))


def contains_credential(text: str, *, is_python: bool) -> bool:
    patterns = [_KEY_FORMAT, _URL_PASSWORD, _QUOTED_CREDENTIAL] + [_UNQUOTED_CREDENTIAL] * (not is_python)
    return any(pattern.search(text) for pattern in patterns)


def remove_url_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{REDACTED}", text)


def parse_assignments(text: str) -> dict[str, str]:
    """Return the `name=value` and `name: value` pairs of a dotenv or configuration file."""
    return dict(_ASSIGNMENT.findall(text))


class SecretRedactor:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.variables: list[str] = []
        self._values: set[str] = set()
        self._key_pattern: re.Pattern[str] | None = None
        self._all_values_pattern: re.Pattern[str] | None = None
        self.add_values(*values)

    @classmethod
    def from_environment(cls) -> SecretRedactor:
        """Create a redactor for the environment variables whose names suggest a secret."""
        secrets = cls()
        secrets.add_variables(os.environ)
        return secrets

    def add_variables(self, variables: Mapping[str, str]) -> None:
        """Add the values whose names mark a key, and the password of any URL."""
        keys = [value.strip() for name, value in variables.items() if _KEY_VARIABLE.search(name)]
        passwords = [match[2] for value in variables.values() for match in _URL_PASSWORD.finditer(value)]
        self.add_values(
            *(key for key in keys if len(key) >= MIN_KEY_LENGTH), *passwords, *map(unquote, passwords)
        )

    def add_values(self, *values: str) -> None:
        if self._values.issuperset(filter(None, values)):
            return
        self._values = self._values.union(filter(None, values))
        self._key_pattern = _compile_secret_pattern(
            [value for value in self._values if len(value) >= MIN_KEY_LENGTH]
        )
        self._all_values_pattern = _compile_secret_pattern(self._values)

    def read_variable(self, variable: str) -> str:
        value = os.environ.get(variable, "").strip()
        if not value:
            state = "empty" if variable in os.environ else "not set"
            raise InputError(f"The environment variable {variable} is {state}. Set it: export {variable}=...")
        if not (value.isascii() and value.isprintable()):
            raise InputError(
                f"The environment variable {variable} holds a line break or a character outside ASCII. "
                "Copy its value again."
            )
        if variable not in self.variables:
            self.variables.append(variable)
        # A variable may hold `Bearer KEY`, of which a server would echo only the key.
        self.add_values(value, value.rpartition(" ")[2])
        return value

    def expand_variables(self, text: str, escape: Callable[[str], str] = str) -> str:
        return ENV_REFERENCE.sub(lambda reference: escape(self.read_variable(reference[1])), text)

    def redact_text(self, text: str) -> str:
        return self._key_pattern.sub(REDACTED, text) if self._key_pattern else text

    def redact_error(self, text: str) -> str:
        """Redact `text`, including short values, since error text is never scored."""
        text = self._all_values_pattern.sub(REDACTED, text) if self._all_values_pattern else text
        return _KEY_FORMAT.sub(REDACTED, remove_url_passwords(text))


def _compile_secret_pattern(values: Iterable[str]) -> re.Pattern[str] | None:
    patterns = []
    for value in sorted(values, key=len, reverse=True):
        pattern = "".join(map(_build_character_pattern, value))
        patterns.append(pattern if len(value) >= MIN_KEY_LENGTH else rf"(?<![^\W_]){pattern}(?![^\W_])")
    return re.compile("|".join(patterns)) if patterns else None


def _build_character_pattern(character: str) -> str:
    """Return a pattern for `character`, literal or escaped for JSON (up to twice), a URL or HTML."""
    if character.isalnum():
        return character
    code = ord(character)
    escaped = rf"(?i:\\{{1,2}}u{code:04x}|%{code:02x}|&#x{code:x};|&#{code};)"
    return rf"(?:{escaped}|\\{{0,3}}{re.escape(character)})"
