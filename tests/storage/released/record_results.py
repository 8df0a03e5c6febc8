"""Records a release's pickle of what its functions return, and as JSON what those objects held.

    python tests/storage/released/record_results.py

Run it with the release's own code. It replaces no file.
"""

import dataclasses
import json
import pickle
from pathlib import Path

import mlnb

FOLDER = Path(__file__).parent
TEXTS = ["oak bark", "pike fin", "old oak leaf", "pike and perch", "robin song", "robin on an oak"]
LABELS = [["tree"], ["fish"], ["tree"], ["fish"], ["bird"], ["bird", "tree"]]
QUERIES = ["an old oak tree", "a pike", "xyzzy"]


def results():
    model = mlnb.train(TEXTS, LABELS, label_names={"tree": "Oak tree"})
    predictions, dev = model.predict(QUERIES, top_k=2), (QUERIES[:2], LABELS[:2])
    found = {
        "predictions": predictions,
        "prediction": predictions[0],
        "explanation": model.explain(QUERIES[0])[0],
        "settings": model.settings,
        "tuning": mlnb.tune(TEXTS, LABELS, dev=dev, preset="fast", metric="macro_f1", trials=4),
        "corpus": mlnb.read("notes.csv", text_column="note", label_column="topics"),
    }
    if mlnb.__version__ != "0.1.0":
        found["best settings"] = mlnb.train(TEXTS, LABELS, preset="best").settings
    return found


def as_json(result):
    if isinstance(result, mlnb.Predictions):
        return list(map(as_json, result))
    return json.loads(json.dumps(dataclasses.asdict(result)))


if __name__ == "__main__":
    found, stem = results(), FOLDER / f"results-{mlnb.__version__}"
    with open(f"{stem}.pickle", "xb") as file:
        pickle.dump(found, file)
    with open(f"{stem}.json", "x") as file:
        json.dump({name: as_json(each) for name, each in found.items()}, file)
