"""Try again after a failure, ever more rarely."""

import time


class Backoff:
    """The pause doubles with each failure in a row, from `first` seconds up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self.failures, self._retry_at = 0, 0.0

    def failed(self) -> None:
        """Begin the next pause."""
        pause = min(self._first * 2 ** min(self.failures, 16), self._longest)
        self.failures, self._retry_at = self.failures + 1, time.monotonic() + pause

    def succeeded(self) -> None:
        """Forget the failures."""
        self.failures, self._retry_at = 0, 0.0

    def may_try(self) -> bool:
        """Tell whether the pause is over."""
        return time.monotonic() >= self._retry_at
