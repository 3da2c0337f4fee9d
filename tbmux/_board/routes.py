"""Turn a request into a question, and its answer or its failure into a response."""

import functools
import gzip
import importlib.metadata
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Request, Response

from tbmux._board import (
    findings,
    history,
    logs,
    machines,
    overview,
    profile,
    samples,
    scalars,
    tags,
)
from tbmux._board.logdir import Logdir
from tbmux._board.questions import NotFoundError, Question
from tbmux._board.runs import OpenRun, OpenRuns
from tbmux._errors import TbmuxError, UsageError
from tbmux._format.file_types import file_type
from tbmux._samples import render

_MAX_RUNS = 5000
_SEARCH_PATIENCE_SECONDS = 2.0
_STATIC = Path(__file__).with_name("static")
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css"}
_PLOTLY = "plotly.min.js"
_FOR_A_DAY = "private, max-age=86400"


def _version(opened: OpenRun, _: Question) -> dict[str, Any]:
    return {"version": opened.version}


_QUESTIONS: dict[str, tuple[type[Question], Callable[[OpenRun, Any], Any]]] = {
    "version": (Question, _version),
    "overview": (overview.OverviewQuestion, overview.overview),
    "history": (Question, history.history),
    "rank": (overview.RankQuestion, overview.rank_details),
    "tags": (tags.TagsQuestion, tags.tags),
    "heatmap": (scalars.MapQuestion, scalars.heat_map),
    "findings": (scalars.MapQuestion, findings.findings),
    "curve": (scalars.CurveQuestion, scalars.rank_curve),
    "machines": (machines.MachinesQuestion, machines.machines),
    "file": (samples.FileQuestion, samples.media_file),
    "spectrogram": (samples.FileQuestion, samples.clip_picture),
    "logs": (logs.LogsQuestion, logs.logs),
}
_SMALL = ("version", "file", "spectrogram")


@functools.cache
def _static_files() -> dict[str, Path]:
    """Return all that may be served, by name. Importing plotly would only cost time."""
    paths = (*_STATIC.iterdir(), *render.STATIC.glob("table.*"))
    files = {path.name: path for path in paths if path.suffix in _STATIC_TYPES}
    plotly = importlib.metadata.distribution("plotly").locate_file(f"plotly/package_data/{_PLOTLY}")
    return {**files, _PLOTLY: Path(str(plotly))}


def _text(request: Request, content: bytes, media_type: str) -> Response:
    """Compress, since TensorBoard is often at the far end of an SSH tunnel."""
    headers = {"Cache-Control": "no-cache", "Vary": "Accept-Encoding"}
    if request.accept_encodings["gzip"]:
        content, headers["Content-Encoding"] = gzip.compress(content, 1), "gzip"
    return Response(content, mimetype=media_type, headers=headers)


def _file(request: Request, content: bytes) -> Response:
    """Answer with a range if one is asked for, or a clip cannot be seeked."""
    response = Response(content, mimetype=file_type(content).media_type)
    response.headers["Cache-Control"] = _FOR_A_DAY  # its URL has its digest
    return response.make_conditional(request, accept_ranges=True, complete_length=len(content))


def _refusal(status: int, message: str) -> Response:
    return Response(json.dumps({"error": message}), status, mimetype="application/json")


class Routes:
    """The WSGI application behind `static/NAME` and `api/NAME`. It only reads, and never raises."""

    def __init__(self, logdir: Logdir) -> None:
        self._logdir, self._runs = logdir, OpenRuns(logdir)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        """Answer one request."""
        try:
            response = self._respond(Request(environ))
        except HTTPException as error:
            response = _refusal(error.code or 400, error.name)
        except NotFoundError as error:
            response = _refusal(404, str(error))
        except (UsageError, msgspec.DecodeError) as error:
            response = _refusal(400, str(error))
        except (TbmuxError, OSError) as error:
            response = _refusal(422, f"This run cannot be read: {error}")
        except Exception as error:
            logging.getLogger("tensorboard").exception("The Ranks tab has failed")
            message = f"tbmux has failed with {error!r}. TensorBoard's output has the traceback."
            response = _refusal(500, message)
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return _refusal(405, "The Ranks tab only reads. Use GET.")
        folder, _, name = request.path.partition("/plugin/ranks/")[2].partition("/")
        if folder == "static" and (path := _static_files().get(name)):
            response = _text(request, path.read_bytes(), _STATIC_TYPES[path.suffix])
            if name == _PLOTLY:  # 5 MB
                response.headers["Cache-Control"] = _FOR_A_DAY
            return response
        if folder != "api" or name not in ("runs", "profile", "samples", *_QUESTIONS):
            raise NotFoundError(f"The Ranks tab has no {folder}/{name}.")
        answer = self._list_runs() if name == "runs" else self._answer(name, request)
        if isinstance(answer, bytes):
            return _file(request, answer)
        content = json.dumps(answer, allow_nan=False, separators=(",", ":")).encode()
        return _text(request, content, "application/json")

    def _list_runs(self) -> dict[str, Any]:
        runs, problems, is_done = self._logdir.search(_SEARCH_PATIENCE_SECONDS)
        if len(runs) > _MAX_RUNS:
            problems = [*problems, f"Only {_MAX_RUNS:,} runs are listed. Use a narrower --logdir."]
        origins = {name: run.origin for name, run in list(runs.items())[:_MAX_RUNS]}
        return {"runs": list(origins), "origins": origins, "problems": problems, "isDone": is_done}

    def _answer(self, name: str, request: Request) -> Any:
        if name == "samples":  # this and the next can be about several runs
            given = request.args.to_dict()
            others = msgspec.json.decode(given.pop("others", "[]"))
            table = msgspec.convert(
                {**given, "others": others}, samples.SamplesQuestion, strict=False
            )
            names = [*(other for other in table.others if other != table.run), table.run]
            runs = dict(zip(names, self._runs.get_all(names), strict=True))
            return runs[table.run].work(samples.samples, runs, table)
        if name == "profile":
            both = msgspec.convert(request.args.to_dict(), profile.ProfileQuestion, strict=False)
            own, *other = self._runs.get_all([n for n in (both.run, both.other) if n is not None])
            return profile.profile(own, both, other[0] if other else None)
        question, answer = _QUESTIONS[name]
        asked = msgspec.convert(request.args.to_dict(), question, strict=False)
        opened = self._runs.get(asked.run)
        return answer(opened, asked) if name in _SMALL else opened.work(answer, opened, asked)
