"""Take secrets out of text that tbmux records unasked: a run's directory is often shared.

A secret is known by its place, as in `--api-key VALUE`, or by being the value of a variable such as
`HF_TOKEN`. Training code also has tokens and keys that are no secrets, so `pad_token='<pad>'`,
`--max-tokens 512` and `KeyError: 'loss'` stay as they are.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from tbmux._format.text import without_escapes

MASK = "***"

_SECRET = r"(?:pass(?:word|wd|phrase)|db[-_]?(?:pass|pwd)|secret|credentials?)"
_KEY = (
    r"(?:api|access|secret|private|auth|account|app|client|license|encryption|master|signing"
    r"|subscription|wandb|comet|openai|aws|s3)[-_.]?key(?:[-_]?id)?"
)
_TOKEN = (
    r"(?:api|access|auth|bearer|refresh|session|security|private|secret|sas|hf|hub|face|github"
    r"|gitlab|slack|bot|wandb|neptune)[-_.]?token"
)
_NAME = rf"(?:{_SECRET}|{_KEY}|{_TOKEN})"
# What follows a bare `token` or `key` has to look the part: 16 letters and digits, or a UUID.
_OPAQUE = r"(?:hf_|(?=[\w-]{0,40}?(?=[a-z]{0,40}[0-9])[a-z0-9]{16})|(?=[0-9a-f-]{36}))[\w+/=.~-]+"
_QUOTED = r"""(?<=')[^'\n]+|(?<=")[^"\n]+"""
# A bare value ends at a space, less any punctuation, or where the next field begins.
_END = r"""(?=[,;)}\]'"]*(?!\S)|[&;,]\w[\w.-]*=)"""
_BARE = rf"""(?<!['"])(?!(?:None|null|True|False)\b|[\['"{{]|\*\*\*)\S+?{_END}"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_OPENING = r"""(?:\[?b?\\?['"])?"""
_ASSIGNED = rf"""\\?['"]?(?: *=(?!=) *|: *){_OPENING}"""
_PASSED = r"""(?:=|(?:['"], *| +)(?!['"]?-))['"]?"""  # also in a printed list of arguments
_OPTION = r"(?<![\w-])--(?!-)[\w-]{0,40}?"
_PROSE = r"(?-i:[a-z]+ [a-z]+ )"  # as in "Missing credentials: please log in"

# In each pattern, the first group is what comes before the secret.
_PLACES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        # postgres://user:SECRET@host
        r"""(://[^\s/:@]*:)(?![0-9]+[/?'"])[^\s'"]{1,256}?(?=@[^\s@/]*(?:[/\s'"]|$))""",
        # https://SECRET@host
        rf"(://){_OPAQUE}(?=@)",
        # https://host/file?X-Amz-Signature=SECRET
        rf"([?&](?:[\w.-]{{0,40}}(?:{_SECRET}|token|key|signature)|sig|auth|jwt)=)[^\s&#'\"]+",
        # Authorization: Basic SECRET
        rf"""(authorization(?:{_ASSIGNED}|['"], *{_OPENING})((?:bearer|basic|token) +)?)"""
        r"""(?!None\b|\*\*\*)(?(2)|(?:[a-z][\w-]{0,20} +(?!\*\*\*))?)[^\s'"]+""",
        # Bearer SECRET
        r"(\bbearer +)(?!(?-i:[a-z]+)\b(?![+/=~-]|\.\w))[\w+/=.~-]+",
        # --api-key SECRET
        rf"({_OPTION}(?:{_NAME}|(?<=--)(?:key|token)){_PASSED}){_VALUE}",
        # --slurm-token SECRET, if it has letters and digits
        rf"({_OPTION}token{_PASSED})(?=[\w.-]*[a-z])(?=[\w.-]*[0-9])[\w+/=.~-]{{8,}}",
        # password=SECRET, 'api_key': 'SECRET'
        rf"({_NAME}{_ASSIGNED})(?!{_PROSE}){_VALUE}",
        # any_token=SECRET, if it looks the part
        rf"((?:token|key){_ASSIGNED}|{_OPTION}(?:token|key){_PASSED}){_OPAQUE}",
        # Keys that say what they are: Hugging Face's, GitHub's and OpenAI's, and AWS's signatures
        r"(?<![\w-])(signature=|(?=hf_|gh[opsu]_|sk-))(?:\w{2,3}[_-])?(?:[a-z]+-)?[a-z0-9]{32}[\w-]*",
    )
]
# Most lines have none of this, which is twenty times as quick to find out.
_HINT = re.compile(
    rf"://|{_SECRET}|(?:key|keyid|token)(?![a-z])|auth|bearer|sig(?:nature)?=|jwt=|hf_|gh._|sk-"
)

_SECRET_VARIABLE = re.compile(
    r"(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE))S?[0-9]*(_|$)|_PASS$|(DB|SQL)_PWD$"
)
_WHERE_ONE_IS_KEPT = re.compile(r"_(PATH|FILE|DIR|NAME)$")
_OF_TRAINING = re.compile(r"(^|_)(PAD|EOS|BOS|UNK|SEP|CLS|MASK|SORT|MONITOR|METRIC|MAX|MIN|NUM)_")
_SETTING = re.compile(r".{0,3}|[0-9.]{1,5}|[0-9]{1,3}(000)+|true|false|none|null|auto", re.I)

_ASSIGNMENT = re.compile(r"[+~]*[\w.-]+=")  # as in --name=VALUE, or Hydra's +name=VALUE
_ENDS_A_VALUE = re.compile(r"[^\w+/=.~-]")

_known: set[str] = set()
"""The secrets that the environment has ever held. A program may remove one after reading it."""


def masker() -> Callable[[str], str]:
    """Return the function that masks a text, given the environment as it is now."""
    for name in filter(_names_a_secret, list(os.environ)):
        # A variable may hold a list of keys, or one of several lines.
        lines = map(str.strip, re.split(r"\n|,(?=\S{16})", os.environ.get(name, "")))
        _known.update([line for line in lines if not _SETTING.fullmatch(line)])
    return functools.partial(_masked, sorted(_known, key=len, reverse=True))


def masked_arguments(arguments: Iterable[str]) -> Iterator[str]:
    """Mask a command's arguments. Unlike in a text, a value may have spaces or quotes in it."""
    masked, option = masker(), ""
    for argument in arguments:
        name = match[0] if (match := _ASSIGNMENT.match(argument)) else ""
        if option and _is_a_secret(f"{option} ", argument):
            yield MASK
        elif name and _is_a_secret(name, argument.removeprefix(name)):
            yield masked(name) + MASK
        else:
            yield masked(argument)
        option = argument if argument.startswith("--") and not name else ""


def _is_a_secret(before: str, value: str) -> bool:
    """Tell whether a value would be masked in its place, if it were one word."""
    return _masked([], before + _ENDS_A_VALUE.sub("_", value)).startswith(before + MASK)


@functools.cache
def _names_a_secret(variable: str) -> bool:
    """`MONITOR_KEY` holds the name of a metric, and `MONITOR_API_KEY` a secret."""
    name = variable.upper()
    if not _SECRET_VARIABLE.search(name) or _WHERE_ONE_IS_KEPT.search(name):
        return False
    return bool(re.search(_NAME, name.lower()) or not _OF_TRAINING.search(name))


def _masked(values: list[str], text: str) -> str:
    text = without_escapes(text)  # a colour may stand between a name and its value
    for value in values:
        if value in text:
            # A password such as "test" is not looked for inside "latest".
            edge = r"(?<![^\W_]){}(?![^\W_])" if len(value) < 8 else "{}"
            text = re.sub(edge.format(re.escape(value)), MASK, text)
    if _HINT.search(text.lower()):
        for place in _PLACES:
            text = place.sub(rf"\1{MASK}", text)
    return text
