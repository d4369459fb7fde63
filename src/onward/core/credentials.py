"""Finding credentials in a text by their structure, in linear time.

Hashes, UUIDs, paths and other ids are credentials only where a name says so, as in `API_KEY=...`.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

REDACTED = "REDACTED"

Span = tuple[int, int]

_ESCAPE = re.compile(r"\\[nrt\"]")
_UNESCAPED = {"\\n": "\n\n", "\\r": "\n\n", "\\t": "  ", '\\"': ' "'}
_PLACEHOLDER = re.compile(
    rf"[$%][{{(].*|\$[A-Za-z_]+|[<{{\[].*[>}}\]]|.*(?:\*\*\*|\.\.\.|…|xxxx|{REDACTED}).*|\W*|[A-Z]+(?:_[A-Z]+)+"
    r"|[~.]{0,2}/[a-z.]+(?:/[\w./-]*)?|\w+://.*|(?i:true|false|null|none|undefined|string|text|required|optional|your.*)"
)

_URL_LOGIN = re.compile(r"://(?:[^\s/:@\"'<>]{0,100}+:([^\s/\"'<>]{1,200})|([\w-]{20,200}+))@")
_LOGIN_OPTION = re.compile(
    r" -(?:(?:u|-user)[ =][\"']?[\w.@-]{1,100}:(?!\d+\b|//)|p(?=[A-Za-z][^\s=]{0,40}\d)(?=\S{8}))([^\s\"']{4,200})"
)
_PLACES = (
    _URL_LOGIN,
    _LOGIN_OPTION,
    re.compile(r"sshpass -p ?[\"']?([^\s\"']{4,200})"),
    re.compile(r"redis-cli [^\n]{0,100}?-a [\"']?([^\s\"']{4,200})"),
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
_ID_LABEL = re.compile(r"(?:(?<![A-Za-z])(?i:id)s?|[a-z]I[dD]s?|(?i:hash|digest|cursor|page_?token))\W{1,6}\Z")
_PATH = re.compile(r"(?:.*/)?[a-z][a-z_-]+/.*|.*/[a-z_-]{3,}")
_WEBHOOK = re.compile(r"hooks?[./]\S*\Z")
_SHORTEST_RANDOM, _LONGEST_ID = 24, 64

# Matched in lower case. A name counts by its last word, so `token_count` is no secret.
_SECRET_NAME = re.compile(
    r"(?:pass(?:wor[dt]|wd|phrase|code)?|pwd|psk|secret|token|key(?:_base)?|auth(?:orization)?|credentials?|cookie"
    r"|sig|bearer|kennwort|contraseña|senha|mot de passe|пароль|密码|パスワード|비밀번호)(?![a-z])"
)
_TOKEN_NAMES = ("token", "key", "auth", "credential", "cookie", "sig", "bearer")
_SECRET_KEY = re.compile(
    r"(?:(?:api|access|secret|private|signing|encryption|licen[sc]e|master|account|auth|app)[ _-]?|[?&])\Z"
)
_PUBLIC = re.compile(r"(?:page|next|continuation|sync|public|primary|foreign|cache|idempotency|by|com)[ _-]?\Z")
_FLAG = re.compile(r"(?:--[\w-]*|[?&;][\w-]*)\Z")
_ASSIGNMENT = re.compile(
    r"""\ ?["'`*\]]{0,2}?
    (?: (?P<sign>[\s,]{1,40}["']?[Vv]alue\ ?["']?\ ?[:=]  # A name and its value as two fields.
        | [ \t]{0,40}(?:=>|:=|[:=：](?![:=])) | >(?=[^<\s]{4,200}</) )
      | ,(?=\ ?['"]) | \ is(?=[ :]):? | [ \t] )
    [ \t|]{0,40}+(?:\*\*\ )?(?:(?i:bearer|basic|token)\ )?
    (?: (?P<quote>["'`])(?P<quoted>[^\n]{0,500}?)\ ?(?P=quote) | (?P<bare>[^\s"'`<]{1,500}+) )""",
    re.VERBOSE,
)
_BARE_END = re.compile(r"[;&,][\w -]{1,40}=|[;,.:)}\]]{1,4}\Z")
_CODE = re.compile(
    r"[!&*]?[A-Za-z_$][\w$]*(?:[?!]?\.[A-Za-z_$]+\d?)+|[!&*]?(?:[a-z_$][a-z\d_$.]*|[A-Za-z_$.]*)[(\[{].*"
)
_COOKIE = re.compile(r" ?\"?: [^\n=]{1,100}(=[^\n]{1,4000})")
_COOKIE_VALUE = re.compile(r"=([^\s;\"']{12,})")
_DIGIT = re.compile(r"\d")


def unescaped(text: str) -> str:
    """Undo the escapes of a JSON string, and leave every other character in its place."""
    return _ESCAPE.sub(lambda match: _UNESCAPED[match[0]], text)


def credential_spans(text: str, *, guesses: bool) -> Iterator[Span]:
    """Yield where an `unescaped` text holds credentials. `guesses` adds random tokens that are as short as an id."""
    for pattern in _PLACES:
        for match in pattern.finditer(text):
            if not _PLACEHOLDER.fullmatch(match[group := match.lastindex or 0]):
                yield match.span(group)
    for match in _PRIVATE_KEY.finditer(text):
        yield from (line.span() for line in _KEY_LINE.finditer(text, *match.span(1)) if _changes_often(line[0]))
    yield from (match.span() for match in _JWT.finditer(text))
    for match in _TOKEN.finditer(text):
        yield from _unnamed(match, guesses)
    lower = text.replace("İ", "I").lower()  # The one letter whose lower case is longer.
    for name in _SECRET_NAME.finditer(lower):
        yield from _named(text, name)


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
    if given["bare"] and (rest := _BARE_END.search(text, start, end)):
        end = rest.start()
    value = text[start:end]
    if len(value) >= 4 and not _PLACEHOLDER.fullmatch(value) and _is_secret(name, given, value):
        yield start, end


def _is_secret(name: re.Match[str], given: re.Match[str], value: str) -> bool:
    """Tell a setting's value from the code and the prose that use the same names."""
    text, word = given.string, name[0]
    before = name.string[max(name.start() - 30, 0) : name.start()]
    is_upper = text[name.start() : name.end()].isupper()
    if _PUBLIC.search(before) or (word == "key" and not (_SECRET_KEY.search(before) or is_upper)):
        return False
    # These leave no room for code: NAME=value, --name value, ?name=value and <name>value</name>.
    is_tight = given["sign"] == "=" and given[0][1:2] != " "
    is_setting = (is_tight and is_upper) or given["sign"] == ">"
    is_setting |= bool(_FLAG.search(before)) and (is_tight or not given["sign"]) and not value.startswith("-")
    if given["bare"] and not is_setting and _CODE.fullmatch(value) and not _changes_often(value):
        return False
    is_mixed = bool(_DIGIT.search(value)) and any(map(str.isalpha, value)) and " " not in value
    if word.startswith(_TOKEN_NAMES):
        if not (given["sign"] or is_setting):
            return is_mixed and len(value) >= 16
        is_literal = is_setting or (is_upper and bool(given["quote"]))
        return len(value) >= 8 and (is_mixed or is_literal or (_changes_often(value) and " " not in value))
    if word == "pass" and not before.endswith(("_", "-", ".", '"', "'")) and not is_tight:
        return False
    if is_setting or (is_mixed and len(value) >= 6):
        return True
    if given["quote"]:
        return is_upper or (bool(given["sign"]) and word not in value.lower())
    ends_line = text[given.end() : given.end() + 1] in ("", "\n", "\r") and value == given["bare"]
    return bool(given["sign"]) and ends_line and "_" not in value and word not in value.lower()
