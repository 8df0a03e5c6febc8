import pytest
from corpora import pending, rebuilt


@pytest.fixture(params=["patched", "rebuilt"])
def update(request):
    """`Model.update` for an edit that is small enough to be patched in, and again with a rebuild after it."""

    def updated(model, *arguments, **options):
        new = model.update(*arguments, **options)
        assert pending(new)
        return new if request.param == "patched" else rebuilt(new)

    return updated
