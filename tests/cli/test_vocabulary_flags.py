from vocabularies import LABELS, TEXTS, TURTLE, K


def test_names_and_notations_are_in_every_output(mlnb, tmp_path):
    (tmp_path / "k.ttl").write_text(TURTLE, encoding="utf-8")
    (tmp_path / "k.tsv").write_text(
        "".join(f"{t}\t<{own}>\n" for t, (own,) in zip(TEXTS, LABELS, strict=True))
    )
    flags = "--vocabulary", "k.ttl", "--language", "fi", "--closed-vocabulary"
    assert mlnb("train", "k.tsv", "-o", "m.mlnb", *flags).status == 0
    ask = "predict", "m.mlnb", "--text", "rye", "--top-k", 1
    (row,) = mlnb(*ask).rows()
    assert (row["labels"], row["names"], row["notations"]) == ([K + "bread"], ["leipä"], ["64.1"])
    assert mlnb(*ask, "--to", "csv", "--language", "sv").out.endswith(",bröd,64.1\n")
    assert mlnb(*ask, "--to", "table").out.split()[-2:] == ["leipä", "64.1"]
    assert "4 concepts, and 3 retired; closed" in mlnb("inspect", "m.mlnb").out
    assert mlnb("update", "m.mlnb", "--vocabulary", "k.ttl", "--language", "en").status == 0
    assert mlnb(*ask).rows()[0]["names"] == ["bread"]
    assert mlnb("update", "m.mlnb", "--language", "sv").failed(2, "goes with --vocabulary")
    assert mlnb("train", "k.tsv", "-o", "n.mlnb", "--closed-vocabulary").failed(2, "needs --vocabulary")
    assert mlnb("train", "--vocabulary", "k.ttl", "-o", "k.ttl").status != 0
