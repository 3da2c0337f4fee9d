"""The plugin, as TensorBoard sees it."""

import threading
from collections.abc import Callable
from typing import Any

from tensorboard.plugins.base_plugin import FrontendMetadata, TBPlugin

from tbmux._board.logdir import Logdir, roots_of

_LISTING_PATIENCE_SECONDS = 1.0


class RanksPlugin(TBPlugin):  # type: ignore[misc]
    """Is active when the log directory holds a run, whichever writer made it."""

    plugin_name = "ranks"

    def __init__(self, context: Any) -> None:
        self._logdir = Logdir(roots_of(context.logdir, getattr(context.flags, "logdir_spec", "")))
        self._routes: Callable[..., Any] | None = None
        self._lock = threading.Lock()

    def frontend_metadata(self) -> Any:
        """Name the tab and its page, which refreshes by itself."""
        return FrontendMetadata(
            es_module_path="/static/index.js", tab_name="Ranks", disable_reload=True
        )

    def is_active(self) -> bool:
        """Tell whether a run has been found. All tabs wait for this, so it is never slow."""
        return self._logdir.has_a_run(_LISTING_PATIENCE_SECONDS)

    def get_plugin_apps(self) -> dict[str, Callable[..., Any]]:
        """Return the WSGI applications by path."""
        return {"/static/*": self._serve, "/api/*": self._serve}

    def _serve(self, environ: dict[str, Any], start_response: Any) -> Any:
        from tbmux._board.routes import Routes

        with self._lock:
            routes = self._routes = self._routes or Routes(self._logdir)
        return routes(environ, start_response)
