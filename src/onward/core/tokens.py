"""Token estimates for text, without a vocabulary.

Tokens tend to end where the kind of character changes, so each character is charged by its class and the class of the
one before it. Costs are in hundredths of a token, fitted by non-negative least squares to about 3% above the o200k
tokenizer on prose, code, data and logs. `benchmarks/estimator.py` measures the error.
"""

from string import ascii_uppercase, digits

# Characters are known by their first UTF-8 byte. Any that is not listed falls in one last class, "other".
_CLASSES = (
    b"\r\n",  # First, so that a text starts as a line does.
    b" \t",
    b"aeiouy",
    b"bcdfghlmnprstvw",
    b"jkqxz",  # Rare in words, so they give away random strings.
    ascii_uppercase.encode(),
    digits.encode(),
    b"-=*#~",
    b"._/\\'",
    b'!"$%&()+,:;<>?@[]^`{|}',
    b"\xe2",  # Dashes, curly quotes, arrows, box drawing.
)

# The row is the class of the previous character; the column, in the same order, is the class of this one.
_PAIR_COSTS = (
    (  6, 160,  91,  80,  95,  95,  72, 107,   0,   8, 116,  29),  # break
    ( 78,   1,  14,   5,  32,  24, 124,  78,  28,  36,  33,  19),  # blank
    (146,  81,  15,   0,   0, 118,  41,  60,  27,  81,  66,  78),  # vowel
    (111,  77,   2,  17,  24, 112, 120,  54,  40,  64,  46,   0),  # common
    ( 82,  85,  44,  29,  13, 150, 120,  72,  60,  64,  69,  75),  # rare
    (116,  75,   0,  65, 216,  14, 133, 101,  80, 111,  70,  55),  # upper
    ( 51,  81, 120,  97, 140,  64,  32,  82, 121, 102,  92,  87),  # digit
    ( 55,  24,  71,  98, 107, 105, 119,   2,  71,  32,  68,  92),  # rule
    (  0, 112,  66,  86,  36,  44,  90,   0,   2,  74,  67,  68),  # joiner
    (  0,  75,  87, 118,  60,  82,  72, 105,  81,   7,  73,  71),  # punct
    ( 62, 119,  64,  57,  70,  71,  70,  66,  71,  51,  47,  67),  # symbol
    (141,   0,   7,   5,  78,  70,  79,  86,  81, 121,  68,  15),  # other
)  # fmt: skip

# Added per character, by the first byte at which each range of scripts starts.
_SCRIPT_COSTS = {
    0x00: 0,  # ASCII
    0xC2: 90,  # Western European accents
    0xC4: 105,  # other Latin, phonetic signs, combining marks
    0xCE: 25,  # Greek
    0xD0: 12,  # Cyrillic
    0xD5: 23,  # Armenian, Hebrew, Arabic
    0xE0: 25,  # Indic scripts, Thai
    0xE1: 21,  # Georgian, Vietnamese and others
    0xE2: 0,  # symbols, which have their own class
    0xE3: 52,  # kana, CJK punctuation
    0xE4: 66,  # Chinese characters
    0xEA: 54,  # Hangul
    0xEE: 44,  # private use, full-width forms
    0xF0: 180,  # emoji
}

_CLASS_OF_BYTE = bytes(
    next((index for index, members in enumerate(_CLASSES) if byte in members), len(_CLASSES)) for byte in range(256)
)
_COST_OF_PAIR = bytes(cost for row in _PAIR_COSTS for cost in row).ljust(256, b"\0")
_COST_OF_BYTE = bytes(_SCRIPT_COSTS[max(start for start in _SCRIPT_COSTS if start <= byte)] for byte in range(256))
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def estimate_tokens(text: str) -> int:
    """Estimate the o200k token count. Only empty text is 0, and appending never lowers the estimate."""
    characters = text.encode(errors="surrogatepass")
    cost = 0
    if not text.isascii():
        characters = characters.translate(None, _CONTINUATION_BYTES)
        cost = sum(characters.translate(_COST_OF_BYTE))
    # One big integer numbers all the pairs without a Python loop. Each number fits its byte, so nothing carries.
    classes = int.from_bytes(characters.translate(_CLASS_OF_BYTE))
    pairs = ((classes >> 8) * len(_PAIR_COSTS) + classes).to_bytes(len(characters))
    cost += sum(pairs.translate(_COST_OF_PAIR))
    return cost // 100 + 1 if text else 0
