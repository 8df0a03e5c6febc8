"""A model whose file has every kind of pending edit."""

from corpora import corpus

NEW_TEXTS = ["quince jam w1", "medlar jam w2 w9", "rowan berry w20", "sloe gin w3"]


def with_pending_edits(model):
    """New words and labels in several segments. With stored documents, removed rows and a retired label."""
    labels = [["fruit"], ["fruit", "L001"], ["berry"], ["L002"]]
    model = model.update(NEW_TEXTS, labels, label_names={"fruit": "Quince"}, threads=1)
    if model.settings.keeps_documents:
        texts = [NEW_TEXTS[2], corpus(1, labels=len(model.labels) - 2)[0][0]]
        model = model.update(texts, [["L003"], ["L000", "L004"]], replace=True, threads=1)
        assert model.state.labels.retired
        assert model.state.store.removed[0] == 0
    model = model.update(["yew w4"], [["L001"]], threads=1)
    assert len(model.state.store.segments) > 2
    return model
