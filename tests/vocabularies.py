"""A small SKOS vocabulary, and documents for it."""

K = "http://example.org/k/"
HEAD = f"""@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix dct: <http://purl.org/dc/terms/> .
@prefix k: <{K}> .
"""
TURTLE = (
    HEAD
    + """
k:scheme a skos:ConceptScheme ; skos:prefLabel "Kitchen"@en .
k:food a skos:Concept ; skos:prefLabel "food"@en, "ruoka"@fi, "mat"@sv ; skos:narrower k:bread .
k:bread a skos:Concept ; skos:prefLabel "bread"@en, "leipä"@fi, "bröd"@sv ; skos:notation "64.1" ;
    skos:altLabel "loaves"@en, "limppu"@fi ; skos:hiddenLabel "braed"@en .
k:fish a skos:Concept ; skos:prefLabel "fish"@en, "kala"@fi ; skos:notation "64.2" ; skos:broader k:food .
k:tea a skos:Concept ; skos:prefLabel "tea"@en, "tee"@fi, "te"@sv .
k:buns owl:deprecated true ; skos:prefLabel "buns"@en ; dct:isReplacedBy k:rolls .
k:rolls a skos:Concept ; owl:deprecated true ; dct:isReplacedBy k:bread ; skos:broader k:food .
k:supper a skos:Concept ; owl:deprecated true ; dct:isReplacedBy k:fish, k:tea .
"""
)
TEXTS = ["rye dough yeast", "grilled salmon fillet", "steep green leaves"]
LABELS = [[K + "bread"], [K + "fish"], [K + "tea"]]


def short(labels):
    return [label.removeprefix(K) for label in labels]
