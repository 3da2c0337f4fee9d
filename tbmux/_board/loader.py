"""The entry point. An error at its import would stop TensorBoard; one in `load` only logs."""

from typing import Any

from tensorboard.plugins.base_plugin import TBLoader


class RanksLoader(TBLoader):  # type: ignore[misc]
    """Gives TensorBoard the Ranks tab."""

    def load(self, context: Any) -> Any:
        """Return the plugin."""
        from tbmux._board.plugin import RanksPlugin

        return RanksPlugin(context)
