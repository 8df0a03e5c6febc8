"""On a real scheduler, with two worker processes on the loopback address."""

import gzip
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from itertools import chain
from pathlib import Path

import dask
import fsspec
import pandas as pd
import pytest
from clusters import local_cluster
from distributed import Client, SchedulerPlugin, WorkerPlugin
from hypothesis import example, given, settings
from model.same_counts import (
    NOISY,
    PRESETS,
    TOPICS,
    answers,
    best_label,
    columns,
    counts_of,
    recipes,
    sharded_rows,
    trained,
    write_tsv,
)
from model.test_targets import TARGETS, garments
from ranking.notes import notes
from training.test_position import EVEN, TITLED
from training.weighted_records import table_of, topics

import mlnb
import mlnb.dask
from mlnb.cli.app import run
from mlnb.dask import partitions
from mlnb.io.text_stream import BLOCK_BYTES

pytestmark = pytest.mark.slow

ROWS = recipes(400)
TEXTS = [text for text, _ in recipes(40, seed=2)]
# Three and a half blocks, in few enough rows to be quick.
LONG_ROWS = [(f"{text} {'.' * 1000}", labels) for text, labels in recipes(3400, seed=1)]


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "FRAGMENT_BYTES", {"train": BLOCK_BYTES, "predict": BLOCK_BYTES})
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return trained(ROWS, "accurate", label_names={"tea": "Infusions"})


@pytest.fixture
def long_file(tmp_path):
    """With blank lines, so that a row's number is not its line's."""
    path = write_tsv(tmp_path / "long.tsv", LONG_ROWS)
    path.write_text(path.read_text().replace("\tfish\n", "\tfish\n\n"))
    return path


def predicted(client, model, documents, **options):
    return [
        row for batch in mlnb.dask.predict(model, documents, scheduler=client, **options) for row in batch
    ]


def tasks_of(client):
    """How many tasks of each kind have been done so far."""
    return client.run_on_scheduler(
        lambda dask_scheduler: {
            name: prefix.state_counts["memory"] for name, prefix in dask_scheduler.task_prefixes.items()
        }
    )


@settings(max_examples=10)
@given(sharded_rows)
@example([[("", ["a"])], [("oak", ["a"])]])
def test_at_once_updated_merged_and_on_dask_are_the_same(client, tmp_path, shards):
    paths = [tmp_path / f"{place}.jsonl" for place in range(len(shards))]
    for path, shard in zip(paths, shards, strict=True):
        path.write_text(
            "".join(json.dumps({"text": text, "labels": labels}) + "\n" for text, labels in shard)
        )
    options = {"preset": "fast", "label_spelling": "keep"}
    remote, local = mlnb.dask.train(paths, scheduler=client, **options), mlnb.train(paths, **options)
    assert (counts_of(remote), answers(remote)) == (counts_of(local), answers(local))
    # An update or a merge mixes the linear weights of its parts, so only answers from counts are the same.
    options["ranker"] = False
    whole = mlnb.train(paths, **options)
    for other in (
        mlnb.train(paths[0], **options).update(paths[1:]),
        mlnb.merge([mlnb.train(path, **options) for path in paths]),
        mlnb.dask.train(paths, scheduler=client, **options),
    ):
        assert counts_of(other) == counts_of(whole)
        assert answers(other) == answers(whole)


def test_workers_and_this_process_choose_the_position_together(client, tmp_path):
    """The first file alone would have no lead."""
    paths = [write_tsv(tmp_path / "even.tsv", EVEN[:100]), write_tsv(tmp_path / "titled.tsv", TITLED)]
    local = mlnb.train(paths, calibrate=False)
    assert local.settings.lead_weight > mlnb.train(paths[0], calibrate=False).settings.lead_weight
    for inputs in ([paths], columns(EVEN[:100] + TITLED)):
        remote = mlnb.dask.train(*inputs, scheduler=client, calibrate=False)
        assert (remote.settings, counts_of(remote)) == (local.settings, counts_of(local))


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_split_compressed_and_remote_files_give_the_local_model(client, long_file, tmp_path, preset):
    small = write_tsv(tmp_path / "small.tsv", ROWS)
    Path("packed.tsv.gz").write_bytes(gzip.compress(small.read_bytes()))
    Path("empty.tsv").touch()
    fsspec.filesystem("memory").pipe("/held.tsv", small.read_bytes())
    paths = ["packed.tsv.gz", long_file.as_uri(), "empty.tsv", "memory://held.tsv", "small.tsv"]
    options = {"preset": preset, "label_names": {"cake": "Gateaux"}, "dev": columns(NOISY), "held_out": 300}
    before = tasks_of(client).get("count", 0)
    remote, local = mlnb.dask.train(paths, scheduler=client, **options), mlnb.train(paths, **options)
    assert tasks_of(client)["count"] - before == 4 + 4
    assert counts_of(remote) == counts_of(local)
    assert remote.settings == local.settings
    assert answers(remote, TEXTS) == answers(local, TEXTS)
    if preset == "accurate":
        ids = [str(row) for row in range(1, local.describe()["documents"] + 1, 7)]
        assert counts_of(remote.update(forget=ids)) == counts_of(local.update(forget=ids))


def test_shards_give_the_same_key_phrases(client, tmp_path):
    rows = [(each["text"], each["labels"]) for each in notes(120)]
    paths = [write_tsv(tmp_path / f"{shard}.tsv", rows[shard::3]) for shard in range(3)]
    remote, local = mlnb.dask.train(paths, scheduler=client), mlnb.train(*columns(rows))
    assert remote.describe("k1")["key_phrases"] == local.describe("k1")["key_phrases"] != []


def test_a_records_rows_are_joined_across_fragments(client, tmp_path):
    lines = [f"r{number}\t{text}\t{own[0]}\n" for number, (text, own) in enumerate(LONG_ROWS)]
    (path := tmp_path / "ids.tsv").write_text("".join(["id\ttext\tlabels\n", *lines]))
    assert mlnb.dask.train(path, preset="fast", scheduler=client).describe()["documents"] == len(lines)
    path.write_text(f"{path.read_text()}r0\t{LONG_ROWS[0][0]}\tlate\n")
    model = mlnb.dask.train(path, preset="fast", scheduler=client)
    assert model.describe()["documents"] == len(lines)
    assert counts_of(model) == counts_of(mlnb.train(path, preset="fast"))
    path.write_text(f"{path.read_text()}r1\tanother record\tlate\n")
    with pytest.raises(mlnb.DataError, match="'r1' stands for different records"):
        mlnb.dask.train(path, preset="fast", scheduler=client)


@pytest.mark.parametrize("preset", PRESETS)
def test_texts_in_memory_are_dealt_out(client, preset):
    before = tasks_of(client).get("count", 0)
    model = mlnb.dask.train(*columns(LONG_ROWS * 2), scheduler=client, preset=preset, held_out=200)
    assert tasks_of(client)["count"] - before > 1
    assert model.describe()["documents"] == 2 * len(LONG_ROWS)
    assert [best_label(model, words) for words in TOPICS.values()] == list(TOPICS)


def test_the_tree_keeps_to_the_budget_and_prunes_alike_every_time(client, long_file):
    first, second = (
        mlnb.dask.train(long_file, scheduler=client, preset="fast", max_counts=500, calibrate=False)
        for _ in range(2)
    )
    assert first.describe()["counts"] == 500
    assert counts_of(first) == counts_of(second)


def test_predictions_are_the_local_ones_in_order(client, model, long_file, tmp_path):
    Path("ids.csv").write_text("id,text\nx,cod fillet\n,oolong\n")
    # Too large for one task, and it cannot be split.
    Path("packed.tsv.gz").write_bytes(gzip.compress(long_file.read_bytes(), 0))
    documents = mlnb.read(["ids.csv", "long.tsv", "packed.tsv.gz", "ids.csv"])
    options = {"top_k": 2, "exclude": ["soup"]}
    rows = predicted(client, model, documents, **options)
    assert rows == list(model.predict(documents, **options))
    assert rows[-1].id == str(2 * len(LONG_ROWS) + 4)
    model.save("model.mlnb")
    assert predicted(client, "model.mlnb", iter(TEXTS)) == list(model.predict(TEXTS))
    assert predicted(client, model, []) == []


def test_broader_answers_are_the_local_ones(client):
    options = {"hierarchy": [("food", "soup"), ("food", "tea")], "broaden": True, "threshold": 0.6}
    model = mlnb.dask.train(*columns(ROWS), scheduler=client, preset="paper", **options)
    texts = [*map(" ".join, zip(TOPICS["soup"].split(), TOPICS["tea"].split(), strict=True)), *TEXTS]
    rows = predicted(client, model, texts)
    assert rows == list(mlnb.train(*columns(ROWS), preset="paper", **options).predict(texts))
    assert any(row.labels == ["food"] and all(row.broadened_from) for row in rows)


def test_predictions_stream_and_the_model_is_there_only_meanwhile(client, model):
    def endless():
        while True:
            yield from (text for text, _ in LONG_ROWS)

    def models():
        held = client.run(lambda dask_worker: [id(p) for n, p in dask_worker.plugins.items() if "mlnb" in n])
        return list(held.values())

    stream = mlnb.dask.predict(model, endless(), scheduler=client)
    assert next(stream)[0] == model.predict([LONG_ROWS[0][0]])[0]
    first = models()
    assert list(map(len, first)) == [1, 1]
    next(batch for batch in stream if int(batch[0].id) > len(LONG_ROWS))
    assert models() == first
    stream.close()
    assert models() == [[], []]


def test_a_tuning_for_rankings_trains_the_model_that_it_scored(client):
    documents, dev = columns(NOISY[100:]), columns(NOISY[:100])
    options = {"dev": dev, "preset": "fast", "metric": "ndcg@5", "trials": 4}
    tuning = mlnb.dask.tune(*documents, scheduler=client, **options)
    assert tuning == mlnb.tune(*documents, **options)
    model = mlnb.dask.train(*documents, scheduler=client, config=tuning)
    assert mlnb.evaluate(model, *dev)["ndcg@5"] == pytest.approx(tuning.score)


def test_the_commands_write_what_they_write_locally(client, long_file, capfd):
    def outputs(*flags):
        write_tsv(Path("small.tsv"), NOISY)
        training = ["train", "small.tsv", "long.tsv", "-o", "model.mlnb", "--set", "held_out=200", *flags]
        assert run(training) == 0
        for more in (["--explain"], ["--to=table"], ["--to=csv", "--keep-column=text"]):
            assert run(["predict", "model.mlnb", "small.tsv", *more, *flags]) == 0
        assert run(["tune", "small.tsv", "-o", "best.toml", "--preset=fast", "--trials=8", *flags]) == 0
        return capfd.readouterr().out, Path("best.toml").read_text()

    before = tasks_of(client)
    assert outputs("--scheduler", client.scheduler.address) == outputs()
    done = {name: count - before.get(name, 0) for name, count in tasks_of(client).items()}
    assert (done["count"], done["predict"]) == (5, 3)
    assert done["run_trial"] >= 8


def test_a_bad_row_is_named_by_file_and_line(client, model, long_file):
    lines = long_file.read_text().splitlines(keepends=True)
    lines[2999] = lines[3799] = "one\ttab\ttoo many\n"
    long_file.write_text("".join(lines))
    message = f"^{long_file}, line 3000: more than one tab"
    with pytest.raises(mlnb.DataError, match=message):
        mlnb.dask.train("long.tsv", scheduler=client)
    with pytest.raises(mlnb.DataError, match=message):
        predicted(client, model, long_file)


def test_warnings_reach_the_caller_once(client, long_file, caplog):
    long_file.write_text(long_file.read_text().replace("dish7 ", "\t") + "no labels\t\n")
    corpus = mlnb.read(long_file, skip_bad_rows=True)
    with caplog.at_level(logging.INFO, "mlnb"):
        mlnb.train(corpus, preset="fast", calibrate=False)
        local = [message for message in caplog.messages if str(long_file) in message]
        caplog.clear()
        mlnb.dask.train(corpus, scheduler=client, preset="fast", calibrate=False)
    assert any("bad rows" in message for message in local)
    assert sorted(message for message in caplog.messages if str(long_file) in message) == sorted(local)


@pytest.mark.parametrize("settled_at", [5, -1])
def test_paths_and_the_order_of_dates_are_those_of_a_local_training(client, tmp_path, settled_at):
    rows = [f"{text},Food>{labels[0]},01/02/2024\n" for text, labels in LONG_ROWS]
    rows[settled_at] = rows[settled_at].replace("01/02/", "13/02/")
    (path := tmp_path / "dated.csv").write_text("text,label,when\n" + "".join(rows))
    options = {"time_column": "when", "label_path": ">", "preset": "fast"}
    model, local = mlnb.dask.train(path, scheduler=client, **options), mlnb.train(path, **options)
    assert (model.state.schema, model.state.schema.date_order) == (local.state.schema, "dmy")
    assert model.labels == local.labels == tuple(f"Food > {topic}" for topic in sorted(TOPICS))
    assert list(model.predict(TEXTS, only=["Food"])) == list(local.predict(TEXTS))


def test_workers_read_by_the_schema(client, tmp_path):
    rows = [(text, len(labels), "|".join(labels)) for text, labels in LONG_ROWS]
    table = pd.DataFrame(rows, columns=["title", "size", "tags"])
    table.to_csv(path := tmp_path / "a.csv", index=False)
    later = table[:50].assign(description="tea", category="other")
    later.to_csv(inbox := tmp_path / "b.csv", index=False)
    options = {"field_column": "size", "dev": inbox, "preset": "fast"}
    model, local = mlnb.dask.train(path, scheduler=client, **options), mlnb.train(path, **options)
    assert model.describe()["schema"] == local.describe()["schema"]
    assert (model.state.schema.texts, model.describe()["schema"]["label_separator"]) == (("title",), "|")
    for rows in (inbox, later, later.to_dict("records")):
        assert list(chain(*mlnb.dask.predict(model, rows, scheduler=client))) == list(
            local.predict(table[:50])
        )


def test_a_file_with_a_late_choice_is_read_whole(client, tmp_path, caplog):
    rows = [(text, labels[:1]) for text, labels in LONG_ROWS]
    rows[1500], rows[3000] = ("cod broth", ["fish;soup"]), ("rye", ["dark bread"])
    with caplog.at_level(logging.INFO, "mlnb"):
        model = mlnb.dask.train(write_tsv(tmp_path / "late.tsv", rows), scheduler=client, preset="fast")
    assert "late.tsv: this file cannot be split" in caplog.text
    assert set(model.labels) == {*TOPICS, "dark bread"}


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["text.tsv", "absent.tsv"], "absent.tsv: no such file .on a worker"),
        (["memory://absent.tsv"], "memory://absent.tsv: no such file"),
        (["text.tsv", "counts.svm"], "text and numbered features cannot be mixed"),
        (["empty.tsv"], "no row has a label"),
        ([], "no row has a label"),
    ],
)
def test_unusable_input_is_refused(client, paths, cause):
    for name, content in {"text.tsv": "cod\tfish\n", "counts.svm": "1 5:2\n", "empty.tsv": ""}.items():
        Path(name).write_text(content)
    with pytest.raises(mlnb.DataError, match=cause):
        mlnb.dask.train(paths, scheduler=client, preset="fast")


def test_another_version_on_the_cluster_is_refused(client, monkeypatch):
    monkeypatch.setattr("mlnb.dask.cluster.__version__", "0.0.0")
    with pytest.raises(mlnb.UsageError, match=f"has mlnb {mlnb.__version__}, but needs mlnb 0.0.0"):
        mlnb.dask.train(*columns(ROWS), scheduler=client)


def test_the_version_that_counts_is_the_one_that_runs(client, monkeypatch):
    """An editable install keeps its old metadata when its source is upgraded."""
    monkeypatch.setattr("mlnb.__version__", "0.0.0")
    with pytest.raises(mlnb.UsageError, match=r"the scheduler has mlnb 0\.0\.0"):
        mlnb.dask.train(*columns(ROWS), scheduler=client)


def test_a_worker_that_joins_late_with_another_version_is_refused(tmp_path):
    Path("other.py").write_text("import mlnb\nmlnb.__version__ = '0.0.0'\n")
    with local_cluster(0, preload=[str(tmp_path / "other.py")]) as cluster:

        def texts():
            yield "cod"
            cluster.scale(1)
            yield "pike"

        with pytest.raises(
            mlnb.UsageError, match=f"worker .* has mlnb 0.0.0, but needs mlnb {mlnb.__version__}"
        ):
            mlnb.dask.train(texts(), [["fish"]] * 2, scheduler=cluster.scheduler_address)


def leftovers(client):
    """The plugins and tasks of jobs, on the scheduler and the workers, once these have had time to go."""

    def on_scheduler(dask_scheduler):
        plugins = [*dask_scheduler.plugins, *dask_scheduler.worker_plugins]
        return [name for name in plugins if "mlnb" in name] + list(dask_scheduler.tasks)

    def on_worker(dask_worker):
        return [name for name in dask_worker.plugins if "mlnb" in name] + list(dask_worker.data)

    for _ in range(300):
        found = list(chain(client.run_on_scheduler(on_scheduler), *client.run(on_worker).values()))
        if not found:
            break
        time.sleep(0.1)
    return found


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("command", ["train", "predict", "tune"])
@pytest.mark.parametrize("moment", ["sending", "working"])
def test_an_interrupt_leaves_nothing_on_the_cluster(client, model, monkeypatch, moment, command, stop):
    """With the caller's own client, which stays connected."""
    register, submit, stopped = client.register_plugin, client.submit, threading.Event()

    def stop_now(*_):
        stopped.set()
        raise stop

    def register_late(plugin, **options):
        # Python can miss a signal that comes just as it starts to wait, so it is sent until it is handled.
        while isinstance(plugin, WorkerPlugin) and not stopped.wait(0.05):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        register(plugin, **options)

    def submit_and_stop(*arguments, **options):
        submit(*arguments, **options).result()
        stop_now()

    if moment == "sending":
        monkeypatch.setattr(client, "register_plugin", register_late)
    else:
        monkeypatch.setattr(client, "submit", submit_and_stop)
    calls = {
        "train": lambda: mlnb.dask.train(*columns(ROWS), scheduler=client),
        "predict": lambda: predicted(client, model, TEXTS),
        "tune": lambda: mlnb.dask.tune(*columns(ROWS), scheduler=client, preset="paper"),
    }
    previous = signal.signal(signal.SIGUSR1, lambda *_: stopped.is_set() or stop_now())
    try:
        with pytest.raises(stop):
            calls[command]()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert leftovers(client) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_command_that_is_ended_while_it_writes_leaves_no_model(client, model, long_file, number):
    model.save("model.mlnb")
    arguments = ["predict", "model.mlnb", "long.tsv", "--scheduler", client.scheduler.address]
    with subprocess.Popen([sys.executable, "-m", "mlnb", *arguments], stdout=subprocess.PIPE) as process:
        # The rest of the output fills the pipe, so the command cannot finish.
        assert process.stdout.readline()
        process.send_signal(number)
        process.communicate()
    assert process.returncode in (128 + number, -number)
    assert leftovers(client) == []


class KillsAWorker(SchedulerPlugin):
    """The one that finishes the second task of a kind, so that its result is lost too."""

    def __init__(self, kind, processes):
        self.kind, self.processes, self.finished = kind, processes, 0

    def transition(self, key, start, finish, *_, worker=None, **__):
        if key.startswith(self.kind) and (start, finish) == ("processing", "memory"):
            self.finished += 1
            if self.finished == 2:
                os.kill(self.processes[worker], signal.SIGKILL)


def test_killing_a_worker_changes_nothing(client, long_file):
    options = {"scheduler": client, "preset": "fast", "max_counts": 1500, "held_out": 200}
    calm, before = mlnb.dask.train([long_file] * 2, **options), client.run(os.getpid)
    client.register_plugin(KillsAWorker("count", before), name="kills")
    disturbed = mlnb.dask.train([long_file] * 2, **options)
    client.unregister_scheduler_plugin("kills")
    client.wait_for_workers(2)
    assert len(set(client.run(os.getpid).values()) - set(before.values())) == 1
    assert counts_of(disturbed) == counts_of(calm)
    assert answers(disturbed, TEXTS) == answers(calm, TEXTS)


def test_a_scheduler_that_goes_away_is_an_error(caplog):
    with local_cluster(0) as cluster, dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        closing = threading.Thread(target=cluster.close)

        def texts():
            # The first is looked at before the scheduler is called.
            yield "cod"
            closing.start()
            yield "pike"

        with pytest.raises(mlnb.MlnbError, match="the scheduler was lost"):
            mlnb.dask.train(texts(), [["fish"]] * 2, scheduler=cluster.scheduler_address)
        closing.join()
    assert "has no workers yet" in caplog.text


def test_an_unreachable_scheduler_is_one_line_of_error(capfd):
    write_tsv(Path("small.tsv"), ROWS)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert run(["train", "small.tsv", "-o", "model.mlnb", "--scheduler", address]) == 1
    assert capfd.readouterr().err == f"mlnb: error: {address}: no Dask scheduler answered within 5 seconds\n"
    assert os.listdir() == ["small.tsv"]


@pytest.mark.parametrize("scheduler", [None, "", 8786, "tcp://127.0.0.1:port", "nonsense://127.0.0.1"])
def test_what_is_no_address_is_refused(scheduler):
    with pytest.raises(mlnb.UsageError, match="address"):
        mlnb.dask.train(*columns(ROWS), scheduler=scheduler)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("tcp://ann:sesame@127.0.0.1:port", "tcp://***@127.0.0.1:port"),
        ("tcp://ann:se@sesame/x@127.0.0.1:port", "tcp://***@127.0.0.1:port"),
        ("ann:sesame@127.0.0.1:port", "***@127.0.0.1:port"),
        ("tcp://127.0.0.1:1?token=sesame", "tcp://127.0.0.1:1?***"),
        ("127.0.0.1:1?next=x://y&token=sesame", "127.0.0.1:1?***"),
        ("tcp://127.0.0.1:1?user=a@b&token=sesame", "tcp://***@?***"),
    ],
)
def test_messages_hide_the_secrets_of_an_address(address, shown, caplog, capfd):
    with pytest.raises(mlnb.UsageError) as caught:
        mlnb.dask.train(*columns(ROWS), scheduler=address)
    assert shown in str(caught.value)
    assert "sesame" not in "".join(
        [*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()]
    )


def test_a_frame_keeps_its_column_names_and_its_index(client):
    texts, labels = columns(ROWS)
    frame = pd.DataFrame({"note": texts, "topics": labels}).sample(frac=1, random_state=0)
    options = {"text_column": "note", "label_column": "topics", "preset": "fast"}
    model = mlnb.dask.train(frame, scheduler=client, **options)
    joined = pd.concat(batch.to_pandas() for batch in mlnb.dask.predict(model, frame, scheduler=client))
    assert joined.index.equals(frame.index)
    assert joined.equals(mlnb.train(frame, **options).predict(frame).to_pandas())


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_weights_and_times_give_the_model_of_one_machine(client, preset, tmp_path):
    texts, labels, weights = topics(900)
    labels = ["renamed" if label == "l0" and day >= 600 else label for day, label in enumerate(labels)]
    dates = pd.date_range("2020-01-01", periods=900).strftime("%Y-%m-%d")
    frame = pd.DataFrame({"text": texts, "label": labels, "date": dates, "weight": weights})
    paths = [tmp_path / f"{first}.csv" for first in (0, 300, 600)]
    for path in paths:
        frame[int(path.stem) :][:300].to_csv(path, index=False)
    corpus = mlnb.read(paths, time_column="date", weight_column="weight")
    here, there = mlnb.train(corpus, preset=preset), mlnb.dask.train(corpus, preset=preset, scheduler=client)
    assert there.settings.half_life == here.settings.half_life > 0
    assert table_of(there) == table_of(here)


@pytest.mark.parametrize("preset", ["accurate", "fast"])
def test_targets_get_the_answers_of_one_machine(client, preset):
    frame = pd.DataFrame(garments(300))
    options = {"target_column": TARGETS, "preset": preset, "unlabelled": "negative"}
    model = mlnb.dask.train(frame, scheduler=client, **options)
    joined = pd.concat(batch.to_pandas() for batch in mlnb.dask.predict(model, frame, scheduler=client))
    assert joined.equals(mlnb.train(frame, **options).predict(frame).to_pandas())
    assert joined["colour"].equals(frame["colour"])
