import pytest
from server.serving import kitchen_model, running, tiny_model


@pytest.fixture(scope="session")
def kitchen():
    return kitchen_model()


@pytest.fixture(scope="session")
def model_files(kitchen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    kitchen.save(folder / "kitchen.mlnb")
    tiny_model("tree").save(folder / "tiny.v2.mlnb")
    return folder / "kitchen.mlnb", folder / "tiny.v2.mlnb"


@pytest.fixture(scope="session")
def client(model_files):
    with running(*model_files) as client:
        yield client


@pytest.fixture(scope="session")
def guarded(model_files):
    """One model, behind the token s3cret, with at most one label in a set."""
    with running(model_files[0], "--set", "max_labels=1", token="s3cret") as client:
        yield client
