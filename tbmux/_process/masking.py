"""Take secrets out of text that tbmux records unasked: a run's directory is often shared.

A secret is known by its place, as in `--api-key VALUE`, or by being the value of a variable such as
`HF_TOKEN`. Training code also has tokens and keys that are no secrets, so `pad_token='<pad>'`,
`--max-tokens 512` and `KeyError: 'loss'` stay as they are.
"""

import functools
import os
import re
from collections.abc import Callable

MASK = "***"

_SECRET = r"(?:pass(?:word|wd|phrase)|secret|credentials?)"
_KEY = (
    r"(?:api|access|secret|private|auth|account|app|client|license|encryption|master|signing"
    r"|subscription|wandb|comet|openai|aws|s3)[-_.]?key(?:[-_]?id)?"
)
_TOKEN = (
    r"(?:api|access|auth|bearer|refresh|session|security|private|secret|sas|hf|hub|face|github"
    r"|gitlab|slack|bot|wandb|neptune)[-_.]?token"
)
_NAME = rf"(?:{_SECRET}|{_KEY}|{_TOKEN})"
# The value that follows a bare `token` or `key` has to look the part: 16 letters and digits.
_OPAQUE = r"(?:hf_|(?=[\w-]{0,40}?(?=[a-z]{0,40}[0-9])[a-z0-9]{16}))[\w+/=.~-]+"
_VALUE = (
    r"""(?:(?<=')[^'\n]+|(?<=")[^"\n]+|(?<!['"])(?!(?:None|null|True|False)\b)[^\s'",;&)}\]]+)"""
)
_ASSIGNED = r"""\\?['"]?(?:\s*=\s*|:\s*)(?:b?\\?['"])?"""
_PASSED = r"""(?:=|['"]?,?\s+(?!['"]?-))['"]?"""  # also in a printed list of arguments

_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(://[^\s/:@]*:)[^\s/]+(?=@)",
        rf"(://){_OPAQUE}(?=@)",
        rf"([?&;](?:[\w.-]{{0,40}}(?:{_SECRET}|token|key|signature)|sig|auth|jwt)=)[^\s&#'\"]+",
        rf"(authorization{_ASSIGNED}(?:(?:bearer|basic|token|digest|negotiate) +)?)"
        rf"(?!(?:bearer|basic|token|digest|negotiate) ){_VALUE}",
        r"(\bbearer +)(?!(?-i:[a-z]+)\b(?![+/=~-]|\.\w))[\w+/=.~-]+",
        rf"((?<![\w-])--(?:(?:[\w-]{{0,40}}?{_NAME})|token|key){_PASSED}){_VALUE}",
        rf"({_NAME}{_ASSIGNED}){_VALUE}",
        rf"((?:token|key)(?:{_ASSIGNED})){_OPAQUE}",
        rf"((?<![\w-])--[\w-]{{0,40}}(?:token|key){_PASSED}){_OPAQUE}",
    )
]
# Most lines have none of this, which is twenty times as quick to find out.
_HINT = re.compile(rf"://|{_SECRET}|(?:key|keyid|token)(?![a-z])|auth|bearer|sig(?:nature)?=|jwt=")

_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE))[0-9]*(_|$)|SECRETS$")
_OTHER_VARIABLE = re.compile(r"_(PATH|FILE|DIR|NAME)$|(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK)_")
_SETTING = re.compile(r".{0,3}|[0-9.]{1,7}|true|false|none|null|auto", re.IGNORECASE)

_known: set[str] = set()
"""The secrets that the environment has ever held. A program may remove one after reading it."""


def masker() -> Callable[[str], str]:
    """Return the function that masks a text, given the environment as it is now."""
    for name in filter(_names_a_secret, list(os.environ)):
        lines = map(str.strip, os.environ.get(name, "").splitlines())
        _known.update([line for line in lines if not _SETTING.fullmatch(line)])
    return functools.partial(_masked, sorted(_known, key=len, reverse=True))


@functools.cache
def _names_a_secret(variable: str) -> bool:
    name = variable.upper()
    return bool(_SECRET_VARIABLE.search(name)) and not _OTHER_VARIABLE.search(name)


def _masked(values: list[str], text: str) -> str:
    for value in values:
        if value in text:
            # A password such as "test" is not looked for inside "latest".
            edge = r"(?<![^\W_]){}(?![^\W_])" if len(value) < 8 else "{}"
            text = re.sub(edge.format(re.escape(value)), MASK, text)
    if _HINT.search(text.lower()):
        for place in _PLACES:
            text = place.sub(rf"\1{MASK}", text)
    return text
