"""What tbmux records unasked has no secrets in it."""

import pytest

import tbmux
from tbmux._writer.process import masking
from tests.support import streams
from tests.support.processes import cli, python, saved

SECRET = "hf_Zq81xVb27KdLm09Pw4Ty"


@pytest.fixture(autouse=True)
def no_known_secrets(monkeypatch):
    monkeypatch.setattr(masking, "_known", set())


@pytest.mark.parametrize("secret", [SECRET, "Hunter2"])
@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgres://anna:{}@db.example:5432/runs",
        "redis://:{}@cache",
        "403 for url: https://hub.example/model?token={}&revision=main",
        "https://bucket.example/a.tar?X-Amz-Expires=60&X-Amz-Signature={}",
        "https://bucket.example/a.tar?X-Amz-Credential={}&X-Amz-Expires=60",
        "https://blob.example/a?sv=2024&sig={}",
        "GET /v1/models?api_key={} HTTP/1.1",
        "Authorization: {}",
        "headers={{'Authorization': '{}', 'Accept': '*/*'}}",
        "[(b'authorization', b'{}'), (b'accept', b'*/*')]",
        "access_token: ['{}']",
        '["--hf-token","{}"]',
        "connect(user=anna, password={}, port=5432)",
        "Server=db;Password={};Port=5432",
        "curl -H 'X-Api-Key: {}' hub.example",
        "sent Bearer {}",
        "train.py --api-key {} --lr 0.1",
        "train.py --wandb_api_key={} --lr 0.1",
        "train.py --token {}",
        "train.py --hub-token '{}'",
        "Command '['login', '--password', '{}']' returned non-zero exit status 1.",
        "Namespace(lr=0.1, api_key='{}', steps=9)",
        '{{"client_secret": "{}", "steps": 9}}',
        "export AWS_SECRET_ACCESS_KEY={}",
        "password: {}",
    ],
)
def test_a_secret_is_known_by_its_place(text, secret):
    assert masking.masker()(text.format(secret)) == text.format("***")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Authorization: {}", "Api-Key abcd1234"),
        ("{{'Authorization': 'Bearer {}'}}", "abcd1234"),
        ("authorization: Basic {} is refused", "abcd1234"),
        ("postgresql://anna:{}@db/runs", "ab/x@9w"),
        ("password={} is refused", "Tr0ub4dor&3"),
        ("--db-password {}", "p&ss)x"),
        ("--mlflow-token {}", "tok-12345"),
        ("token={}", "123e4567-e89b-12d3-a456-426614174000"),
        ("db_pass={}", "Hunter2"),
        ("{} is not valid", "hf_" + "aB1" * 12),
        ("401 for {}.", "ghp_" + "aB1" * 12),
        ("Incorrect API key provided: {}", "sk-proj-" + "aB1" * 12 + "_x-y"),
        ("SignedHeaders=host, Signature={}", "0f" * 32),
    ],
)
def test_all_of_it_is_masked(text, secret):
    assert masking.masker()(text.format(secret)) == text.format("***")


def test_colours_hide_nothing():
    assert masking.masker()("\x1b[33mapi_key\x1b[0m=\x1b[32mHunter2\x1b[0m") == "api_key=***"


@pytest.mark.parametrize(
    "text", ["https://{}@git.example/a.git", '    login(token="{}")', "--neptune-project-key {}"]
)
def test_elsewhere_it_has_to_look_like_one(text):
    assert masking.masker()(text.format(SECRET)) == text.format("***")
    assert masking.masker()(text.format("anna")) == text.format("anna")


@pytest.mark.parametrize(
    "text",
    [
        "train.py --max-tokens 512 --tokenizer gpt2 --max_new_tokens=64",
        "TOKENIZERS_PARALLELISM=false",
        "train.py --use-auth-token --lr 0.1 --sort-key loss --pad-token <pad>",
        "Namespace(eos_token='</s>', pad_token_id=0, api_key=None, hub_token=None, key='loss')",
        "KeyError: 'model.layers.0.self_attn.k_proj.weight'",
        "Missing key: model.layers.0.self_attn.k_proj.weight",
        "step 9: 51234 tokens/s, token: hello, tokens=1234567890123456789",
        "https://hub.example:8080/anna/model@main?revision=main&max_tokens=5",
        "ssh://git@git.example/a.git",
        "Missing credentials: please log in",
        "    if password == given:",
        "api_key:\n  lr: 0.1",
        '{"url":"http://host:8000","email":"anna@x.example"}',
        "step 10000000: val_loss 0.5",
        "the bearer of bad news",
        "in hf_hub_download, task-0123456789abcdef0123456789abcdef, sk-learn",
        "4 passed, the secret sauce",
    ],
)
def test_what_is_no_secret_stays(text, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    monkeypatch.setenv("MAX_TOKENS", "512")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setenv("HF_TOKEN_PATH", "anna/model")
    monkeypatch.setenv("KEYBOARD", "hello")
    monkeypatch.setenv("MONITOR_KEY", "val_loss")
    monkeypatch.setenv("TOKEN_BUDGET", "10000000")
    assert masking.masker()(text) == text


@pytest.mark.parametrize(
    "name",
    [
        *["HF_TOKEN", "WANDB_API_KEY", "PGPASSWORD", "SECRET_KEY_BASE", "db_password", "GH_TOKENS"],
        *["DB_PASS", "MYSQL_PWD", "MONITOR_API_KEY", "METRIC_STORE_PASSWORD"],
    ],
)
def test_a_variables_value_is_masked_anywhere_even_once_it_is_unset(monkeypatch, name):
    monkeypatch.setenv(name, "test\nopen sesame")
    masking.masker()
    monkeypatch.delenv(name)
    assert masking.masker()("latest test: 'open sesame's") == "latest ***: '***'s"


@pytest.mark.slow
def test_none_reaches_the_run_but_the_terminal_and_add_text_are_as_they_were(run):
    source = """
        import os, sys, tbmux

        tbmux.capture_console(sys.argv[1], native=True)
        writer = tbmux.SummaryWriter(sys.argv[1])
        writer.add_text("note", "--api-key mine")
        os.environ["HF_TOKEN"] = secret = sys.argv[2]
        print("in", secret[:9], end="", flush=True)
        print(secret[9:], "two writes")
        os.system("echo from a child $HF_TOKEN")
        tbmux.get_logger(sys.argv[1]).info("logged %s", secret)
        raise OSError("." * 2030 + f" {secret} is refused")
    """
    result = python(source, run, SECRET, status=1)
    assert (result.stdout.count(SECRET), result.stderr.count(SECRET)) == (3, 1)
    assert [path for path, data in streams.snapshot(run).items() if b"Zq81x" in data] == []
    assert streams.shown(run)["note/text_summary"] == [(0, b"--api-key mine")]
    lines = cli("logs", run).stdout
    for text in ("in *** two writes", "from a child ***", "logged ***", " *** is refused"):
        assert text in lines
    assert " *** is refused" in cli("status", run, "--json").stdout


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["--api-key", "Hunter2", "--lr", "3e-4"], ["--api-key", "***", "--lr", "3e-4"]),
        (["--api-key=Hunter2"], ["--api-key=***"]),
        (["--api-key", "a=b"], ["--api-key", "***"]),
        (["--password", "correct horse battery staple"], ["--password", "***"]),
        (["--password", "'it's \"so\", x=1\n2"], ["--password", "***"]),
        (["--password=[a b]"], ["--password=***"]),
        (["password=correct horse battery staple"], ["password=***"]),
        (['+db.password="a b"', "seed=1"], ["+db.password=***", "seed=1"]),
        (["--set", "wandb.api_key=a b"], ["--set", "wandb.api_key=***"]),
        (["--db", "postgres://anna:Hunter2@db/runs"], ["--db", "postgres://anna:***@db/runs"]),
        (["--data=https://host/a?token=x1&rev=2"], ["--data=https://host/a?token=***&rev=2"]),
        (["-H", "Authorization: Bearer x1"], ["-H", "Authorization: Bearer ***"]),
        (['{"password": "a b", "n": 1}'], ['{"password": "***", "n": 1}']),
        (["--name", "from-the-environment/a"], ["--name", "***/a"]),
        (["--max-tokens", "512", "max_tokens=512", "--pad-token", "<pad>"], None),
        (["--use-secret", "--lr", "1", "--api-key", "None", "password=", ""], None),
        (["--note", 'it\'s a "long" one'], None),
    ],
)
def test_a_command_is_masked_argument_by_argument(monkeypatch, given, stored):
    monkeypatch.setenv("SERVICE_TOKEN", "from-the-environment")
    assert [*masking.masked_arguments(given)] == (stored or given)


def test_a_secret_that_is_printed_in_pieces_is_masked(run):
    with tbmux.capture_console(run):
        print("password", "=", "hunt", "er22", sep="")
    assert saved(run) == ["[rank 0] stdout password=***"]
