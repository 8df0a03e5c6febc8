import logging

import pytest

import mlnb
from mlnb.text.stemming import check_language_code, stemmer_for


@pytest.mark.parametrize(
    ("code", "stemmer"),
    [("fi", "fi"), ("deu", "deu"), ("pt_br", "pt"), ("nb_no", "no"), ("zh_hant_tw", ""), ("", ""), ("é", "")],
)
def test_a_code_names_its_stemmer(code, stemmer):
    assert stemmer_for(code) == stemmer


@pytest.mark.parametrize("code", ["finnish", "f", "fi_", "fi fi", "fi,", "fi,swedish", "12", "fí", "fi\n"])
def test_a_malformed_code_is_refused(code):
    with pytest.raises(mlnb.UsageError, match="language must be a code such as fi"):
        check_language_code(code)


def test_several_codes_name_each_stemmer_once():
    assert stemmer_for("de,ja,en_gb,en") == "de,en"


@pytest.mark.parametrize(
    ("code", "noted"), [("", False), ("fi", False), ("pt_br", False), ("ja", True), ("fi,ja", True)]
)
def test_a_code_without_a_stemmer_gets_a_note(code, noted, caplog):
    with caplog.at_level(logging.INFO, "mlnb"):
        check_language_code(code)
    assert ("no stemmer for the language" in caplog.text) == noted
