"""Text, as `add_text` logs it."""

from typing import Any

from tbmux._kinds.kind import Kind

SUFFIX = "/text_summary"
"""Torch puts this behind the user's tag."""


class _Texts(Kind):
    def files(self, value: Any) -> list[bytes]:
        return [b"\n".join(value.tensor.string_val)]  # TensorFlow logs tables too


TEXTS = _Texts("text", is_listed=True)
