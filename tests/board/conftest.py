import pytest
from werkzeug.test import Client

from tbmux._board import logdir, runs
from tbmux._board.logdir import Logdir, Root
from tbmux._board.routes import Routes


class Tab:
    """The tab's routes, without a TensorBoard around them."""

    def __init__(self, directory):
        self.client = Client(Routes(Logdir([Root(str(directory))])))

    def get(self, route, headers=None, **query):
        return self.client.get(f"/data/plugin/ranks/{route}", query_string=query, headers=headers)

    def ask(self, route, status=200, **query):
        response = self.get(f"api/{route}", **{"run": "run", **query})
        assert response.status_code == status, response.text
        return response.json if status == 200 else response.json["error"]


@pytest.fixture
def new_tab(tmp_path, monkeypatch):
    """Make tabs on the directory that `run` is in. They never rest, so they see all at once."""
    monkeypatch.setattr(runs, "_REFRESH_SECONDS", 0)
    for module in (logdir, runs):
        monkeypatch.setattr(module, "_MIN_REST_SECONDS", 0)
        monkeypatch.setattr(module, "_REST_FACTOR", 0)
    return lambda directory=tmp_path: Tab(directory)


@pytest.fixture
def tab(new_tab):
    return new_tab()
