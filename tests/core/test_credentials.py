"""A credential that a tool printed leaves with that output. Every value here is made up."""

import json
import random
import re
import string

import pytest

from onward.core.ledger.secrets import Secrets
from onward.core.message import Message, Part
from onward.engine.recall import watch
from tests.engine.memory.noting import notes
from tests.support import APIS, Clock, Talk, answer, is_summary, text_of, turn_calls
from tests.wire.samples import assistant, tool_call, tool_message, user


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


KEY, PASSWORD, HEX = f"sk-{made_up(40)}", "Wet7!pier42x", made_up(32, "0123456789abcdef")
COMMIT = made_up(40, "0123456789abcdef")
OUTPUT = (
    f"Harbour settings at {COMMIT}\nMAP_API_KEY={KEY}\nDATABASE_URL=postgres://app:{PASSWORD}@db.example:5432/tides"
)


def assert_gone(text):
    assert not re.search(f"{KEY[3:15]}|{KEY[-12:]}|pier42x|Wet7", text)


def printed(talk, output=OUTPUT):
    talk.history.append(user("READ the harbour settings."))
    talk.step()
    result = talk.history[-1]["content"][0] if talk.api == "anthropic-messages" else talk.history[-1]
    result["output" if "output" in result else "content"] = output
    talk.provider.respond, script = lambda call: f"The database lets in {PASSWORD}.", talk.provider.respond
    talk.step()
    talk.provider.respond = script


def leaking(call):
    told = f"They got in with {PASSWORD} and {KEY}."
    return f"<memory>\n- {told}\n</memory><summary>{told}</summary>" if is_summary(call) else answer(call)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("route", ["warm", "cold", "custom", "model-free"])
def test_none_is_in_a_checkpoint_a_note_or_a_recall(provider, tmp_path, api, route):
    provider.respond = leaking
    agent = {"workspace": str(tmp_path), "compaction": {"thinkingLevel": "off"} if route == "cold" else {}}
    summariser = {"summariser": lambda request: f"It was {PASSWORD}."} if route == "custom" else {}
    talk = Talk.start(provider, api, window=30_000, agent=agent, session=summariser)
    printed(talk)
    routes = []
    for _ in range(3):
        talk.chat(4, words=500)
        routes.append(talk.session.compact(model_free=route == "model-free").route)
        talk.say("What were the harbour settings, and what does the database let in?")
        assert_gone(text_of(talk.sent) + str(notes(tmp_path)))

    assert route in routes
    assert all(each in text_of(talk.sent) for each in (COMMIT, "postgres://app:REDACTED@db.example:5432/tides"))
    assert any("MAP_API_KEY=REDACTED" in call.last_text for call in turn_calls(provider))
    assert "They got in with REDACTED and REDACTED." in str(notes(tmp_path))
    assert KEY in talk.session.call_tool("onward_expand", {"handle": "m1-m5"})
    assert KEY in talk.session.recall("harbour settings")


def test_none_is_in_a_job_a_file_or_a_clients_context(provider):
    talk = Talk.start(provider, window=30_000)
    command = f"{'tide ' * 22}serve {KEY}"
    calls = [("a", {"command": f"login {PASSWORD}", "background": True}), ("b", {"path": f"keys/{KEY}.txt"})]
    calls.append(("c", {"background": True, "command": command}))
    talk.history = [user(f"<bash-stdout>\n{OUTPUT}\n</bash-stdout>\nStart it.")]
    for name, given in calls:
        talk.history.append(assistant(None, tool_calls=[tool_call(name, json.dumps(given))]))
        talk.history.append(tool_message(name, f"Started, id {name}-17"))
    talk.chat(4, words=900)
    talk.session.compact()

    sent = text_of(talk.view())
    assert all(each in sent for each in ("a-17", "c-17", "keys/REDACTED.txt"))
    assert_gone(sent)


def test_none_is_named_by_a_stub(provider):
    clock = Clock()
    talk = Talk.start(provider, window=30_000, session={"clock": clock}, result_words=900)
    printed(talk, OUTPUT + " tide" * 300)
    for _ in range(12):
        talk.say("READ the next one")
    clock.now += 600
    talk.say("Back again.")

    (named,) = re.findall(r"It named: [^\"]*", text_of(talk.sent))
    assert COMMIT in named
    assert_gone(named)


def test_what_the_user_typed_stays_though_a_tool_prints_it_too(provider, tmp_path):
    told = f"My password is {PASSWORD} and my key is {KEY}."
    written = f"<memory>\n- {told}\n</memory><summary>{told}</summary>"
    provider.respond = lambda call: written if is_summary(call) else answer(call)
    talk = Talk.start(provider, window=30_000, agent={"workspace": str(tmp_path)})
    talk.say(told)
    printed(talk)
    talk.chat(4, words=900)
    talk.session.compact()

    assert talk.session.command("/context summary").count(told) == 2
    assert notes(tmp_path) == [told]


@pytest.mark.parametrize("backlog", [0, 2_000], ids=["in the background", "at once"])
def test_one_that_is_stored_in_a_summary_and_an_index_is_gone_from_the_next_cut_and_recall(
    provider, monkeypatch, backlog
):
    provider.respond = leaking
    talk = Talk.start(provider, window=30_000, session={"store": None})
    with monkeypatch.context() as earlier:
        earlier.setattr(Secrets, "redacted", lambda self, text, **_: text)
        printed(talk)
        talk.chat(4, words=900)
        talk.session.compact()
        assert KEY in talk.session.recall("harbour settings") and KEY in text_of(talk.view())
    talk.session.close()
    monkeypatch.setattr(watch, "_INLINE_MESSAGES", backlog)
    talk, history = Talk.start(provider, window=30_000, session={"store": None}), talk.history
    talk.history = history
    talk.say("Which map and database were in the harbour settings?")
    assert_gone(provider.calls[-1].last_text)
    talk.chat(4, words=900)

    talk.session.compact(model_free=True)

    assert "They got in with REDACTED" in text_of(talk.view())
    assert_gone(text_of(talk.view()))


def after_output(output, text):
    return Secrets([Message.of("user", [Part(kind="result", text=output)], {})]).redacted(text)


@pytest.mark.parametrize("escaped", [False, True], ids=["plain", "in JSON"])
@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("redis://:{}@cache.example", "p@ss-W0rd"),
        ("https://{}@git.example/a.git", HEX),
        ("export DB_PASS={}", "swordfish"),
        ("  password: {}", "swordfish"),
        ('{{"clientSecret": "{}"}}', "open sesame 9"),
        ("- name: MAIL_PASSWORD\n  value: {}", PASSWORD),
        ("<password>{}</password>", "swordfish"),
        ("Passwort: {}", PASSWORD),
        ("密码：{}", PASSWORD),
        ("Your new password is {}.", PASSWORD),
        ("Authorization: Bearer {}", HEX),
        ("X-Api-Key: {}", HEX),
        ("Cookie: theme=dark; sid={}; lang=en", HEX),
        ("tool --token {} --verbose", HEX),
        ("curl -u ada:{} https://a.example", PASSWORD),
        ("mysql -p{} tides", PASSWORD),
        ("sshpass -p {} ssh box", "swordfish"),
        ("redis-cli -h cache -a {} ping", "swordfish"),
        ("db.example:5432:tides:app:{}", "swordfish"),
        ("A password was made for root@localhost: {}", PASSWORD),
        ("app:{}@tcp(db.example:3306)/tides", PASSWORD),
        ("sqlplus app/{}@tides", PASSWORD),
        ("ADMIN_PW={}", "swordfish"),
        ("requirepass {}", PASSWORD),
        ('name,Password,role\r\n"Quay, Ada",,clerk\r\nBen,{},pilot', "swordfish"),
        ('"Access key ID";"Secret access key"\n"a";"{}"', HEX),
        (" id | password\n----+---------\n  1 | {}  \n(1 row)", PASSWORD),
        ("+----+\n| user | api_key |\n+------+---+\n| ada | {} |\n+----+", HEX),
        ("https://chat.example/bot1234:{}/send", made_up(35)),
        ("https://a.example/map?zoom=3&key={}&x=1", HEX),
        ("https://hooks.chat.example/services/T01/B02/{}", made_up(24)),
        ("-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----", made_up(48)),
        ("{}", f"eyJ{made_up(17)}.eyJ{made_up(30)}.{made_up(43)}"),
        ("{}", f"AKIA{made_up(16, string.ascii_uppercase)}"),
        ("{}", f"ghp_{made_up(36)}"),
        ("{}", made_up(32)),
    ],
    ids=lambda each: each[:12] if "{}" in each else "",
)
def test_one_is_known_by_its_structure_and_then_wherever_it_is_repeated(form, value, escaped):
    output = f"first\n{form.format(value)}\nlast"
    output = json.dumps({"stdout": output}, ensure_ascii=False) if escaped else output

    assert after_output(output, f"Try {value}, then rest.") == "Try REDACTED, then rest."


@pytest.mark.parametrize(
    "text",
    [
        f"commit {COMMIT} for BILL-4821 in src/harbour/TideTable2.tsx",
        "request 3f2b8c1e-9a4d-4e7b-b1c2-0d5e6f7a8b9c on git@git.example:port/tides.git",
        f'{{"documentId": "{made_up(44)}", "customer": "cus_{made_up(24)}", "nextPageToken": "{made_up(30)}"}}',
        f"https://docs.example/document/d/{made_up(44)}/edit",
        "max_tokens: 4096\ntoken_count=12345678\nPWD=/home/ada/tides\nAPI_KEY=${API_KEY}",
        "password: string;\ntoken = read_token(path)\napiKey: config.apiKey,\nself.password = password",
        "The password is required, and 12 tests pass: 3 skipped. docker run -u 1000:1000 -p 8080:80",
        "AbstractSingletonProxyFactoryBean2 and sk-learn-is-a-library-for-models",
        "connect(\n    user, password,\n    host, port,\n)\nid,password_hint\n1,first pet",
    ],
    ids=range(9),
)
def test_ids_paths_code_and_prose_survive(text):
    assert after_output(text, text) == text


@pytest.mark.parametrize("escaped", [False, True], ids=["plain", "in JSON"])
@pytest.mark.parametrize(
    ("form", "value"),
    [
        ("postgres://app:{}@db:5432/app", "Zx9/kq+Tt2w"),
        ("postgres://app:{}@db/app?user=ada@harbour", "p@ss9Word"),
        ("amqp://app:{}@queue", "a/b<c@d9"),
        ("imap://ada@harbour.example:{}@mail.example", PASSWORD),
        ("PASSWORD_PROD={}", "swordfish"),
        ("PASSWORD_HARBOUR={}", "Tr0ub4dor3x"),
        ("API_KEY_2={}", HEX),
        ("OPENWEATHER_KEY_NORTH_PIER={}", HEX),
        ('{{"tidePasswordAdmin": "{}"}}', PASSWORD),
        ("password: {}", "correct_horse_battery"),
        ("  password: {}  # Change it.", "correct_horse_battery"),
        ("  password: {}", "correct.horse.battery"),
        ("  password: {}", "my_long_password"),
        ("password = {}", "correct_horse_battery"),
        ("DB_PASSWORD = {}", "correct.horse.battery"),
        ("PASSWORD1={}", "password1"),
        ("DB_PASSWORD={}", "yourMum1985"),
        ("DB_PASSWORD={}", "$ecretPass"),
        ("MYSQL_PWD={}", "ADMIN_PASS"),
        ('{{"password": "{}"}}', "[x9]Abc{1}"),
        ("DB_PASSWORD={}", "ab<cd9Xy12"),
        ("DB_PASSWORD={}", "ab'cd9Xy12"),
        ("<p>password: {}</p>", "ab<cd9Xy12"),
        ("password = {}", "Tr0ub4dor[3]"),
        ("(password={})", PASSWORD),
        ("SECRET_KEY={}", "django-insecure-a8(b)c$d%e&f=g!h9"),
        ("SECRET_KEY={}", "a;b=c8(d)e,f=g!h9"),
        ("  secret: {}", "a8b&f=g!h9"),
        ("Server=db;PWD={};Encrypt=yes", PASSWORD),
        ("https://a.example/?TOKEN={}&page=2", HEX),
    ],
)
def test_the_whole_value_goes_and_nothing_around_it(form, value, escaped):
    def output(shown):
        text = f"first\n{form.format(shown)}\nlast"
        return json.dumps({"stdout": text}) if escaped else text

    assert Secrets().redacted(output(value)) == output("REDACTED")
    assert after_output(output(value), f"Try {value} now.") == "Try REDACTED now."


def test_a_value_that_may_be_a_list_of_fields_is_known_both_ways():
    assert after_output(f"PWD={PASSWORD};UID=ada", f"Try {PASSWORD} now.") == "Try REDACTED now."


@pytest.mark.parametrize(
    "text",
    [
        "http://localhost:4873/@harbour/tides and git+ssh://git@git.example:harbour/tides.git@v2",
        f"API_KEY_ID={HEX}\nSECRET_NAME=Harbour2Prod\nsecretVersionId: {HEX}\nPASSWORD_MIN_LENGTH=1024",
        "AUTH_PROVIDER=keycloak\nTOKEN_EXPIRES=2031-01-02T10:00:00Z\nSECRET_REGION=eu-west-1",
        "API_KEY=your_api_key\nDB_PASSWORD=YourPassword\nTOKEN=<your token>\nDB_PASSWORD=$DB_PASS",
        "password: Option<String>\npassword: Map<string, string>\npassword: config.db.password",
        "    password = user_input\n    self.user, self.password = login\n    API_KEY=MAP_API_KEY,",
        "_TOKEN = re.compile(pattern)\nSERVER_AUTH = '1.3.6.1.5.5'\nuser_pass = '%s:%s' % pair",
    ],
    ids=range(7),
)
def test_what_only_resembles_a_setting_survives(text):
    assert after_output(text, text) == text


def test_a_password_that_is_also_an_open_name_is_removed_only_as_a_password():
    url = "postgres://postgres:{}@db.example/tides"

    assert after_output(url.format("postgres"), f"They use postgres at {url.format('postgres')}") == (
        f"They use postgres at {url.format('REDACTED')}"
    )
