"""Finding credentials in a text by their structure, in linear time.

Hashes, UUIDs, paths and other ids are credentials only where a name says so, as in `API_KEY=...`.
"""

import re
from collections.abc import Generator, Iterator
from itertools import pairwise

REDACTED = "REDACTED"

Span = tuple[int, int]

_ESCAPE = re.compile(r"\\[nrt\"]")
_UNESCAPED = {"\\n": "\n\n", "\\r": "\n\n", "\\t": "  ", '\\"': ' "'}
_PLACEHOLDER = re.compile(
    rf"[$%][{{(].*|\$[A-Z_]+|\$[a-z_]+|<.*>|{{.*}}|\[.*\]|.*(?:\*\*\*|\.\.\.|…|xxxx|{REDACTED}).*|(?:%s|\W)*+"
    r"|[~.]{0,2}/[a-z.]+(?:/[\w./-]*)?|\w+://.*|(?i:true|false|null|none|undefined|string|text|required|optional"
    r"|your(?:[ _-][a-z _-]*|[a-z]*(?:key|token|secret|pass|password|here))?)"
)
_VARIABLE = re.compile(r"\$[A-Za-z_]+|_*[A-Z]+(?:_[A-Z]+)+|_[A-Z]+")

# A password may hold a slash, unless what precedes the slash is a port.
_URL_LOGIN = re.compile(
    r"""://(?: [^\s/:"'<>]{0,100}+ : ([^\s/"']{1,200})
        | [\w.%+-]{0,100}+ : (?!(?:\d{1,5}|port|\$\w+)/) ([^\s@"']{1,200}+ (?:@[^\s/@"']{1,100}+(?=@)){0,3})
        | ([\w-]{20,200}+) )@""",
    re.VERBOSE,
)
_LOGIN_OPTION = re.compile(
    r" -(?:(?:u|-user)[ =][\"']?[\w.@-]{1,100}:(?!\d+\b|//)|p(?=[A-Za-z][^\s=]{0,40}\d)(?=\S{8}))([^\s\"']{4,200})"
)
_PLACES = (
    _URL_LOGIN,
    _LOGIN_OPTION,
    re.compile(r"sshpass -p ?[\"']?([^\s\"']{4,200})"),
    re.compile(r"redis-cli [^\n]{0,100}?-a [\"']?([^\s\"']{4,200})"),
    re.compile(r"(?<=\w):([^\s:\"']{4,200}?)@(?:tcp|unix)\("),  # Go's address of a database.
    re.compile(r"sqlplus [^\n/]{1,100}/([^\s@\"']{4,200})"),
    re.compile(r"/bot\d{1,20}:([\w-]{30,200})"),
    re.compile(r":\d{4,5}:[A-Za-z*][\w*-]{0,60}:[A-Za-z][\w-]{0,60}:(\S{4,200})$", re.MULTILINE),  # A line of .pgpass.
    re.compile(r"assword [\w @.-]{1,60}: (?=\S{0,40}\d)(?=\S{0,40}[A-Za-z])([^\s\"']{8,200})$", re.MULTILINE),
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----((?:[^-]|-(?!----)){0,20000}+)")
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{16,}")
_JWT = re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w.-]*[\w-]", re.ASCII)

_TOKEN = re.compile(r"(?<![\w+/-])[\w+/-]{20,}={0,2}", re.ASCII)
_VENDOR_KEY = re.compile(
    r"(?:[sr]k[-_]|gh[pousr]_|github_pat_|gl[a-z]{2,4}-|x(?:ox[a-z]|app|ai)-|hf_|gsk_|npm_|pypi-|whsec_|shp[a-z]{2}_"
    r"|do[opr]_v1_|dapi|pplx-|r8_|AIza|GOCSPX-)(?=[\w-]{0,40}?[A-Za-z0-9]{12})[\w-]{16,}|A[KS]IA[A-Z0-9]{16}"
)
# An id that names its kind, or a digest that names its algorithm.
_TYPED_ID = re.compile(r"[a-z]{2,12}[_-][A-Za-z0-9]{1,31}|sha\d+-.*")
_ID_LABEL = re.compile(
    r"(?:(?<![A-Za-z])(?i:id)s?|[a-z]I[dD]s?|(?i:hash|digest|cursor|page_?token)|image/\w+;base64)\W{1,6}\Z"
)
_PATH = re.compile(r"(?:.*/)?[a-z][a-z_-]+/.*|.*/[a-z_-]{3,}")
_WEBHOOK = re.compile(r"hooks?[./]\S*\Z")
_SHORTEST_VALUE, _SHORTEST_RANDOM, _LONGEST_ID = 4, 24, 64

# Matched in lower case, which hides where a word of `dbPasswordProd` ends. `_ASSIGNMENT` sees it.
_SECRET_NAME = re.compile(
    r"(?:pass(?:wor[dt]|wd|phrase|code)?|pwd|_pw(?!d)|psk|secret|token|key(?:_base)?|auth(?:orization)?|credentials?|cookie"
    r"|sig|bearer|kennwort|contraseña|senha|mot de passe|пароль|密码|パスワード|비밀번호)"
    r"(?=[\s\"'`*\],]|[\w.-]{0,40}+[\s\"',]{0,40}+(?:[:：=>]|value))"
)
# The rest of a name says which copy of a secret it holds, or that it holds a fact about one, or neither.
_COPY = re.compile(r"(?:[_.-]?(?:v?\d+|prod(?:uction)?|stag(?:e|ing)|dev|test|live|old|new))*+")
_FACT = re.compile(
    r"(?:[_.-]|(?<![A-Z])(?=[A-Z]))(?i:u?u?id|name|arn|ref|file|path|dir|ur[il]|host|header|type|version|sha"
    r"|hash(?:er)?|digest|fingerprint|alg(?:orithm)?|method|class|model|prefix)[sS]?[_\d]*\Z"
)
_TOKEN_NAMES = ("token", "key", "auth", "credential", "cookie", "sig", "bearer")
_SECRET_KEY = re.compile(
    r"(?:(?:api|access|secret|private|signing|encryption|licen[sc]e|master|account|auth|app)[ _-]?|[?&])\Z"
)
_PUBLIC = re.compile(r"(?:page|next|continuation|sync|public|primary|foreign|cache|idempotency|by|com)[ _-]?\Z")
_FLAG = re.compile(r"(?:--[\w-]*|[?&;][\w-]*)\Z")
_ASSIGNMENT = re.compile(
    r"""(?P<suffix>(?:[\d_.-]|(?<=[a-z])[A-Z])[\w.-]{0,40}+)?
    \ ?["'`*\]]{0,2}?
    (?: (?P<sign>[\s,]{1,40}["']?[Vv]alue\ ?["']?\ ?[:=]  # A name and its value as two fields.
        | [ \t]{0,40}(?:=>|:=|[:=：](?![:=])) | >(?=[^<\s]{4,200}</) )
      | (?(suffix)(?!)) (?: ,(?=\ ?['"]) | \ is(?=[ :]):? | [ \t] ) )
    [ \t|]{0,40}+(?:\*\*\ )?(?:(?i:bearer|basic|token)\ )?
    (?: (?P<quote>["'`])(?P<quoted>[^\n]{0,500}?)\ ?(?P=quote)
      | (?P<bare> <[^<>\n]{1,80}+>(?!\w)
        | [^\s"'`<]{0,500}+ (?: (?: <(?!/\w{1,40}>|br\b) | (?<=\w\w)["'`](?=\w) ) [^\s"'`<]{0,100}+ ){0,5}+ ) )""",
    re.VERBOSE,
)
_NEXT_FIELD = re.compile(r"[;&,][\w -]{1,40}=")
_LATER_FIELD = re.compile(r"[?&;,][\w.-]*\Z")
_FIRST_ON_LINE = re.compile(r"^[\w.-]*\Z", re.MULTILINE)
_LINE_END = re.compile(r"[ \t]{0,40}+(?:(?<=\s)#|[\r\n]|\Z)")
_CODE_TARGET = re.compile(r"(?:\b(?:self|this)\.|\w, )\w*\Z")
_CODE = re.compile(
    r"[!&*]?(?:[A-Za-z_$][\w$]*(?:[?!]?\.[A-Za-z_$]+\d?)+|(?:[a-z_$][a-z\d_$.]*|[A-Za-z_$.]*)[(\[{].*"
    r"|[A-Za-z:.]+<(?:.*>|[A-Za-z]+))"
)
_WORDS = re.compile(r"[a-z]+(?:\.[a-z]+){2,}")
_COOKIE = re.compile(r" ?\"?: [^\n=]{1,100}(=[^\n]{1,4000})")
_COOKIE_VALUE = re.compile(r"=([^\s;\"']{12,})")
_DIGIT = re.compile(r"\d")
_OBJECT_ID = re.compile(r"[0-2](?:\.\d+){3,}")

# The first line of a CSV file, or of a table that is drawn with bars and has a rule under its heading.
_HEADING = re.compile(
    r"""^(?: (?:\ ?")?\w[\w .-]{0,40}+"? (?:(?P<separator>[,;\t]) (?:\ ?")?\w[\w .-]{0,40}+"?){1,200}+ \r?$
        | [\w .-]{0,200}+ (?:\|[\w .-]{0,200}+){1,200}+ (?=[\r\n]{1,4}[ +|:]{0,3}--) )""",
    re.VERBOSE | re.MULTILINE,
)
_SECRET_COLUMN = re.compile(r"(?:pass(?:wor[dt]|wd|phrase)|pwd|secret|(?:api|access|auth)[ _-]?(?:key|token))\W*\Z")
_ROW = re.compile(r"(?:[\r\n]++(?:[ +|:]{0,3}--[ +|:-]*+)?)++([^\r\n]++)")
_OPENERS = {")": "(", "]": "[", "}": "{"}


def unescaped(text: str) -> str:
    """Undo the escapes of a JSON string, and leave every other character in its place."""
    return _ESCAPE.sub(lambda match: _UNESCAPED[match[0]], text)


def credential_spans(text: str, *, guesses: bool) -> Iterator[Span]:
    """Yield where an `unescaped` text holds credentials. `guesses` adds random tokens that are as short as an id."""
    for pattern in _PLACES:
        for match in pattern.finditer(text):
            value = match[group := match.lastindex or 0]
            if not (_PLACEHOLDER.fullmatch(value) or _VARIABLE.fullmatch(value)):
                yield match.span(group)
    for match in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *match.span(1)) if _changes_often(line[0]))
    yield from (match.span() for match in _JWT.finditer(text))
    for match in _TOKEN.finditer(text):
        yield from _unnamed(match, guesses)
    lower = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    for name in _SECRET_NAME.finditer(lower):
        yield from _named(text, name)
    position = 0
    while heading := _HEADING.search(lower, position):
        position = yield from _columns(text, heading)


def _columns(text: str, heading: re.Match[str]) -> Generator[Span, None, int]:
    """Yield a table's cells that stand under a secret's name, and return where the table ends."""
    separator, position = heading["separator"] or "|", heading.end()
    names = heading[0].split(separator)
    columns = [number for number, name in enumerate(names) if _SECRET_COLUMN.search(name)]
    if not columns:
        return position
    cell = re.compile(rf'[{separator}] *+(?:"((?:[^"]|"")*+)"|([^{separator}]*))')
    while (row := _ROW.match(text, position)) and len(cells := list(cell.finditer(separator + row[1]))) == len(names):
        for number in columns:
            found = cells[number]
            value, start = found[found.lastindex or 0].rstrip(), row.start(1) - 1 + found.start(found.lastindex or 0)
            if len(value) >= _SHORTEST_VALUE and not _PLACEHOLDER.fullmatch(value):
                yield start, start + len(value)
        position = row.end()
    return position


def _unnamed(token: re.Match[str], guesses: bool) -> Iterator[Span]:
    value, (start, end) = token[0], token.span()
    before, last = token.string[max(start - 40, 0) : start], value.rpartition("/")[2]
    if _VENDOR_KEY.fullmatch(last) and (last.isupper() or _DIGIT.search(last) or _changes_often(last)):
        yield end - len(last), end
        return
    if last != value and (before.endswith((".", ":")) or _PATH.fullmatch(value[:200])):
        # What is random in a path names a document, but the address of a webhook is all that guards it.
        if _WEBHOOK.search(before + value[:200]) and _looks_random(last):
            yield end - len(last), end
        return
    is_id = _TYPED_ID.fullmatch(value) or _ID_LABEL.search(before) or not (guesses or len(value) >= _LONGEST_ID)
    if not is_id and _looks_random(value):
        yield start, end


def _looks_random(value: str) -> bool:
    has_both_cases = value not in (value.lower(), value.upper())
    return len(value) >= _SHORTEST_RANDOM and has_both_cases and _changes_often(value)


def _changes_often(value: str) -> bool:
    """Whether capitals and digits break in far more often than they do between the words of a name."""
    sample = value[:200]
    changes = sum(
        (one.islower() and other.isupper()) or one.isdigit() != other.isdigit() for one, other in pairwise(sample)
    )
    return 4 * changes >= len(sample)


def _named(text: str, name: re.Match[str]) -> Iterator[Span]:
    """Yield the value that is given to a name which may be a secret's."""
    if name[0] == "cookie" and (header := _COOKIE.match(text, name.end())):
        yield from (each.span(1) for each in _COOKIE_VALUE.finditer(text, *header.span(1)))
        return
    if not (given := _ASSIGNMENT.match(text, name.end())):
        return
    start, end = given.span("bare" if given["bare"] else "quoted")
    if end - start < _SHORTEST_VALUE:
        return
    before = name.string[max(name.start() - 30, 0) : name.start()]
    is_upper = text[name.start() : name.end()].isupper()
    if name[0] == "key" and not (is_upper or _SECRET_KEY.search(before)):
        return
    for value in _readings(given, before, is_upper) if given["bare"] else [given["quoted"]]:
        if len(value) < _SHORTEST_VALUE:
            continue
        if _PLACEHOLDER.fullmatch(value) or _PUBLIC.search(before):
            return
        if _is_secret(name[0], before, is_upper, given, value):
            yield start, start + len(value)


def _readings(given: re.Match[str], before: str, is_upper: bool) -> list[str]:
    """What a value without quotes may be. `a&b=c` is two fields in a query, and may be one value on its own line."""
    value = given["bare"]
    if not (field := _NEXT_FIELD.search(given.string, *given.span("bare"))):
        return [_trimmed(value)]
    first = value[: field.start() - given.start("bare")]
    stands_alone = is_upper or _FIRST_ON_LINE.search(before) or given.string[given.start("bare") - 1] == " "
    if stands_alone and not _LATER_FIELD.search(before):
        return [first, _trimmed(value)]
    return [first]


def _trimmed(value: str) -> str:
    """Drop the punctuation of the text around a value, but no bracket that the value opened."""
    for _ in range(4):
        opener = _OPENERS.get(value[-1:])
        if not (value.endswith((";", ",", ".", ":")) or (opener and value.count(opener) < value.count(value[-1]))):
            break
        value = value[:-1]
    return value


def _is_secret(word: str, before: str, is_upper: bool, given: re.Match[str], value: str) -> bool:
    """Tell a setting's value from the code and the prose that use the same names."""
    sign, suffix = given["sign"], given["suffix"]
    if suffix and not _COPY.fullmatch(suffix.lower()) and (_FACT.search(suffix) or not _looks_made(value)):
        return False
    if suffix and given["bare"] and value.endswith(word + suffix) and _CODE_TARGET.search(before):
        return False
    is_tight = sign == "=" and " " not in given.string[given.start() : given.start(given.lastgroup or 0)]
    if _VARIABLE.fullmatch(value) and (word in value.lower() or not (is_tight and is_upper)):
        return False
    # These leave no room for code: NAME=value, --name value, ?name=value and <name>value</name>.
    is_setting = (is_tight and is_upper) or sign == ">"
    if not is_setting and (is_tight or not sign) and not value.startswith("-"):
        is_setting = bool(_FLAG.search(before))
    if given["bare"] and not is_setting and _is_code(value, may_be_phrase=is_upper or sign == ":"):
        return False
    is_setting |= is_upper and sign == "="
    is_mixed = bool(_DIGIT.search(value)) and any(map(str.isalpha, value)) and " " not in value
    if word.startswith(_TOKEN_NAMES):
        if not (sign or is_setting):
            return is_mixed and len(value) >= 16
        is_literal = is_setting or (is_upper and bool(given["quote"]))
        is_opaque = is_mixed or is_literal or (_changes_often(value) and " " not in value)
        return len(value) >= 8 and is_opaque and not _OBJECT_ID.fullmatch(value)
    if word == "pass" and not before.endswith(("_", "-", ".", '"', "'", "require")) and sign != "=":
        return False
    if is_setting or (is_mixed and len(value) >= 6):
        return True
    if not given["quote"]:
        return _is_plain_setting(word, before, given, value)
    return is_upper or (bool(sign) and word not in value.lower())


def _looks_made(value: str) -> bool:
    """Whether a value is shaped like a password or a key, and unlike a word, a number or a date."""
    if " " in value or not _DIGIT.search(value) or sum(map(str.isalpha, value[:200])) < 3:
        return False
    if value not in (value.lower(), value.upper()):
        return len(value) >= 8
    return len(value) >= 16 and _changes_often(value)


def _is_code(value: str, *, may_be_phrase: bool) -> bool:
    is_phrase = may_be_phrase and _WORDS.fullmatch(value) and not _SECRET_NAME.search(f"{value} ")
    return bool(_CODE.fullmatch(value)) and not is_phrase and not _changes_often(value.rstrip(")]"))


def _is_plain_setting(word: str, before: str, given: re.Match[str], value: str) -> bool:
    """Whether words without quotes end a line of YAML or of an INI file, and are no variable in a program."""
    if not given["sign"] or value != given["bare"] or not _LINE_END.match(given.string, given.end()):
        return False
    if given["sign"] == ":" and value.count("_") > 1:
        return True
    if word in value.lower() or (given["sign"].endswith("=") and _CODE_TARGET.search(before)):
        return False
    return "_" not in value or given["sign"] == ":" or bool(_FIRST_ON_LINE.search(before))
