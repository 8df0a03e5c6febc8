"""Entries of public_surface.txt that only running shows: exit statuses, output layouts and HTTP errors."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from server.serving import running

import mlnb
from mlnb.cli.app import run

FILES = {
    "train.tsv": "oak bark\t1 2\noak leaf\t1 2\ncod fin\t3\n" * 4,
    "more.tsv": "".join(f"oak{row} bark\t1\n" for row in range(20)),
    "names.tsv": "1\tOak\n2\tTree\n3\tFish\n",
    "texts.csv": "id,text,shelf\nfirst,oak bark,top\n",
    "bad.jsonl": '{"text": "oak", "labels": ["1"]}\n{"text": \n',
    "empty.tsv": "",
}
# In order: the first ones write what the others read.
COMMANDS = [
    "train train.tsv -o model.mlnb --label-names names.tsv",
    "train train.tsv -o fast.mlnb --preset fast",
    "slim model.mlnb -o slim.mlnb",
    "predict model.mlnb train.tsv -o predicted.jsonl",
    "update model.mlnb more.tsv -o updated.mlnb",
    "merge model.mlnb updated.mlnb -o merged.mlnb",
    "split more.tsv -o parts",
    "no-such-command",
    "train train.tsv",
    "train train.tsv -o new.mlnb --no-such-flag",
    "train train.tsv -o new.mlnb --set no_such_setting=1",
    "train train.tsv -o new.mlnb --set shortlist=-1",
    "train missing.tsv -o new.mlnb",
    "train bad.jsonl -o new.mlnb",
    "train bad.jsonl -o new.mlnb --skip-bad-rows",
    "train empty.tsv -o new.mlnb",
    "train train.tsv -o missing/new.mlnb",
    "train train.tsv -o train.tsv",
    "predict missing.mlnb --text oak",
    "predict train.tsv --text oak",
    "predict model.mlnb --text oak --top-k 0",
    "score more.tsv predicted.jsonl",
    "update model.mlnb",
    "update slim.mlnb train.tsv",
    "merge model.mlnb fast.mlnb -o new.mlnb",
    "inspect model.mlnb --label no-such-label",
]
PREDICT = "predict model.mlnb texts.csv --text-column text --id-column id --top-k 2"
JSON_COMMANDS = {
    "predict --to jsonl": f"{PREDICT} --to jsonl --explain --keep-column shelf",
    "evaluate --json": "evaluate model.mlnb train.tsv --json",
    "score --json": "score train.tsv predicted.jsonl --train train.tsv --json",
    "inspect --json": "inspect model.mlnb --json",
    "inspect --json --label": "inspect model.mlnb --json --label 1",
}
TOKEN = {"Authorization": "Bearer s3cret"}
SUGGEST = "/v1/projects/model/suggest"
REFUSED_REQUESTS = {
    "no token": ("POST", "/predict", {"json": {"text": "oak"}, "headers": {}}),
    "an unknown route": ("GET", "/nowhere", {}),
    "a wrong method": ("GET", "/predict", {}),
    "an unknown model": ("POST", "/predict", {"json": {"text": "oak", "model": "other"}}),
    "bad JSON": ("POST", "/predict", {"content": "{"}),
    "no text": ("POST", "/predict", {"json": {}}),
    "an unknown field": ("POST", "/predict", {"json": {"text": "oak", "colour": 1}}),
    "a wrong type": ("POST", "/predict", {"json": {"text": "oak", "top_k": "2"}}),
    "too many texts": ("POST", "/predict", {"json": {"texts": [""] * 1001}}),
    "too large a body": ("POST", "/predict", {"json": {"text": " " * (4 << 20)}}),
    "an unknown project": ("POST", "/v1/projects/other/suggest", {"data": {"text": "oak"}}),
    "a form without text": ("POST", SUGGEST, {"data": {"limit": "1"}}),
    "a batch without documents": ("POST", f"{SUGGEST}-batch", {"json": {}}),
}


def json_entries(name, value):
    """The path and type of everything in a JSON value."""
    yield f"{name} is {type(value).__name__}"
    if isinstance(value, dict):
        for key, child in value.items():
            yield from json_entries(f"{name}.{key}", child)
    elif isinstance(value, list):
        for child in value:
            yield from json_entries(f"{name}[]", child)


def output_of(command):
    with open("output", "w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
        assert run(command.split()) == 0, command
    return Path("output").read_text(encoding="utf-8")


def output_entries():
    for name, command in JSON_COMMANDS.items():
        # Every setting has entries of its own.
        entries = json_entries(f"$ mlnb {name} output", json.loads(output_of(command)))
        yield from (entry for entry in entries if ".settings." not in entry)
    for flags in ("tsv", "csv", "lshtc", "kaggle", "fasttext", "csv --keep-column shelf"):
        # The two labels tie, and their scores are not the subject here.
        text = re.sub(r"\d\.\d+(e-\d+)?", "SCORE", output_of(f"{PREDICT} --to {flags}"))
        text = re.sub("Oak|Tree", "NAME", re.sub("[12]", "LABEL", text))
        yield f"$ mlnb predict --to {flags} writes {text!r}"
    for to, delimiter in (("tsv", "\t"), ("csv", ",")):
        header = output_of(f"{PREDICT} --to {to} --explain").splitlines()[0].split(delimiter)
        yield from (f"$ mlnb predict --to {to} --explain column {n} {key}" for n, key in enumerate(header, 1))
    yield from (f"$ mlnb split writes {path.name}" for path in Path("parts").iterdir())
    schema = mlnb.load("model.mlnb").predict(["oak"]).to_arrow().schema
    yield from (f"to_arrow() column {n} {each.name} {each.type}" for n, each in enumerate(schema, 1))


def signal_entries():
    signals = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM]

    def heed_signals():
        # A job in the background inherits some as ignored.
        for each in signals:
            signal.signal(each, signal.SIG_DFL)

    # More answers than a pipe holds, so that the command is still at work when it is stopped.
    Path("many.txt").write_text("oak bark\n" * 100_000, encoding="utf-8")
    command = [sys.executable, "-m", "mlnb", "predict", "fast.mlnb", "many.txt"]
    for stop in [*signals, signal.SIGPIPE]:
        with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_signals) as process:
            process.stdout.readline()
            if stop == signal.SIGPIPE:
                process.stdout.close()
            else:
                process.send_signal(stop)
                process.stdout.read()
            status = process.wait()
        # As a shell reports it, whether the program handles the signal or dies of it.
        yield f"exit status {128 - status if status < 0 else status} after {stop.name}"


def http_error_entries():
    with running("model.mlnb", token="s3cret") as client:
        for fault, (method, path, keywords) in REFUSED_REQUESTS.items():
            reply = client.request(method, path, **({"headers": TOKEN} | keywords))
            yield f"{method} {path} with {fault} gives {reply.status_code} {reply.headers['content-type']}"
            yield from json_entries("HTTP error", reply.json())
            for header in {"www-authenticate", "allow"} & set(reply.headers):
                yield f"HTTP error {reply.status_code} has {header}: {reply.headers[header]}"


def behaviour_entries():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, content in FILES.items():
            Path(name).write_text(content, encoding="utf-8")
        statuses = [f"exit status {run(command.split())} of mlnb {command}" for command in COMMANDS]
        return [*statuses, *output_entries(), *signal_entries(), *http_error_entries()]
