import contextlib

import pytest
from server.serving import HeldAnswer, kitchen_model, running, running_here, ticket_model, tiny_model


@pytest.fixture(scope="session")
def kitchen():
    return kitchen_model()


@pytest.fixture(scope="session")
def desk():
    return ticket_model()


@pytest.fixture(scope="session")
def model_files(kitchen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    kitchen.save(folder / "kitchen.mlnb")
    tiny_model("tree").save(folder / "tiny.v2.mlnb")
    return folder / "kitchen.mlnb", folder / "tiny.v2.mlnb"


@pytest.fixture(scope="session")
def client(model_files):
    with running(*model_files, "--show-documents") as client:
        yield client


@pytest.fixture(scope="session")
def guarded(model_files):
    """One model, behind the token s3cret, with at most one label in a set."""
    with running(model_files[0], "--set", "max_labels=1", token="s3cret") as client:
        yield client


@pytest.fixture
def start(model_files):
    """Starts servers in this process, by default with the kitchen model."""
    with contextlib.ExitStack() as servers:
        yield lambda path=model_files[0], **options: servers.enter_context(running_here(path, **options))


@pytest.fixture
def held(start):
    answer = HeldAnswer()
    yield answer
    # Before the servers of `start` stop, which wait for their calls.
    answer.release.set()
