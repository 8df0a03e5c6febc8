"""The words, mostly made up, by which one version of a stemmer is told from another.

Saved models hold a hash of their stems, so any change here makes those models warn.
"""

import hashlib
import itertools

_VOWELS, _CONSONANTS = "aeiouy", "bcdfghjklmnprstvz"
# Each language's vowels and consonants, in so far as its stemmer's rules name them.
_LATIN_EXTRAS = {
    "catalan": ("àèéíïòóú", "çqx"),
    "czech": ("áéěíóúůý", "čňřšž"),
    "danish": ("åæø", "x"),
    "dutch": ("éèëï", "w"),
    "dutch_porter": ("éèëï", "w"),
    "english": ("", "wx"),
    "estonian": ("äõöü", "šž"),
    "finnish": ("äö", ""),
    "french": ("âèéêëîïôû", "çqx"),
    "german": ("äöü", "w"),
    "hungarian": ("áéíóöőúüű", ""),
    "irish": ("áéíóú", ""),
    "italian": ("àèìòù", "q"),
    "lithuanian": ("ąęėįųū", "čšž"),
    "norwegian": ("åæøêò", ""),
    "polish": ("ąęó", "ćłńśwźż"),
    "portuguese": ("áâãéêíóõú", "çq"),
    "romanian": ("ăâî", "șțşţ"),
    "serbian": ("аеиоу", "čćđšžјмнт"),
    "spanish": ("áéíóú", "ñq"),
    "swedish": ("åäö", "x"),
    "turkish": ("ıöü", "çğş"),
}
_OTHER_SCRIPTS = {
    "arabic": ("اويىةأإآ", "بتدرسعفقكلمنه"),
    "armenian": ("աեէըիուօ", "բգդթլծկմյնչսվտրցք"),
    "greek": ("αεηιουωάέήίόύώ", "βγδζθκλμνξπρστφχ"),
    "hindi": ("ािीुूेोंँआइईएओ", "कगतदनपमयरलवसह"),
    "nepali": ("ािीुूेैोौंँ्इए", "कखगछतथदनपभमयरलसह"),
    "persian": ("اویي", "بتدرزسشکكگلمنه"),
    "russian": ("аеёиоуыэюяь", "вгдйклмнрстхчшщ"),
    "tamil": ("ாிீுூெேைொோ்அஇஉ", "கஙசடணதநனபமயரறலளவ"),
    "yiddish": ("אויע", "בגדהטכלמםנןסקרשת"),
}
# Rules for long endings and for single words, which random letters would not reach.
_LONG_ENDINGS = (
    "ing ingly edly ation ational ization ness ful ment ement ity ive able ible ally ist ism ogist ogy "
    "ung ungen heit keit lich isch erin erinnen lns heid lijk ers ets ens ene erne het heten ande "
    "ais aise aises eux euse oux ière issement acion ación ucion mente amente idad ção zione "
    "han hen hin seen siin tten kaan ssa lla íocht aíocht acht eacht ach adh aimid aíonn úil ire"
)
_WORDS = (
    "generous communism arsenal pasted universal lateral emergency organic internal evening skis skies "
    "dying news added proceed herring system divano"
)
_RANDOM_WORDS = 5000


def probe_words(language: str) -> list[str]:
    more_vowels, more_consonants = _LATIN_EXTRAS.get(language, ("", ""))
    latin = _VOWELS + more_vowels, _CONSONANTS + more_consonants
    vowels, consonants = _OTHER_SCRIPTS.get(language, latin)
    letters = vowels + consonants
    # Unlike the `random` module's, a hash's bytes are the same in every version of Python.
    shape = [consonants, vowels, consonants, vowels, consonants, letters, letters, letters]
    columns = [_random_letters(alphabet, seed) for seed, alphabet in enumerate(shape)]
    words = ["".join(word[row % 4 :]) for row, word in enumerate(zip(*columns, strict=True))]
    endings = [*map("".join, itertools.product(letters, repeat=2)), *_LONG_ENDINGS.split() * 12]
    bases = itertools.cycle(map("".join, zip(*columns[:5], strict=True)))
    return [*words, *(next(bases) + ending for ending in endings), *_WORDS.split()]


def _random_letters(alphabet: str, seed: int) -> str:
    noise = hashlib.shake_128(bytes([seed])).digest(_RANDOM_WORDS)
    return noise.decode("latin-1").translate(alphabet * 256)
