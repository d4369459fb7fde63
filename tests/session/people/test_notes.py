"""Notes belong to the named end user, or else to the one session."""

import json

import pytest

import onward
from tests.cli.test_cli import onward as run
from tests.cli.test_sessions_cli import configure
from tests.integrations.frameworks.drivers import KEY, LangChain, OpenAIAgents, PydanticAI
from tests.session.people.support import FLUSHING, Owner, Visitor, Wrapped, client_of, last_sent
from tests.support import CHAT, settings

QUESTION = "Do I own an otter?"


@pytest.fixture
def config(provider):
    return settings(provider, compaction=FLUSHING)


def knows(provider):
    return "The user owns otter" in last_sent(provider)


@pytest.mark.parametrize(("users", "shared"), [((None, None), False), (("ada", "ben"), False), (("ada", "ada"), True)])
@pytest.mark.parametrize("door", ["Session", "wrap", "wrap with no name"])
def test_in_the_library(provider, config, door, users, shared):
    for name, user, text in zip(("first", "second"), users, ("FACT otter", QUESTION), strict=True):
        if door == "Session":
            session = onward.Session(name, user=user, config=config)
            Owner(provider, session).say(text)
        else:
            client = onward.wrap(client_of(provider), name if door == "wrap" else None, user=user, config=config)
            session = onward.session_of(client)
            Wrapped(client).say(text)
        session.flush()
        session.close()
    assert knows(provider) == shared


def test_in_the_gateway_a_session_keeps_its_notes_to_itself(serve, provider):
    gateway = serve(settings(compaction=FLUSHING), provider.url)
    ada, ben = Visitor(gateway), Visitor(gateway)
    ada.say("FACT otter")
    assert "Saved 1 new note" in ada.ask("/new")
    for each in (ben, ada):
        each.say(QUESTION)
        assert knows(provider) == (each is ada)


USER_OF = {
    LangChain: lambda config: config["configurable"]["thread_id"].partition("/")[0],
    PydanticAI: lambda context: context.conversation_id.partition("/")[0],
    OpenAIAgents: lambda context: context,
}


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("framework", USER_OF)
def test_in_a_framework(provider, config, framework, is_named):
    provider.api_key = config["models"]["providers"]["fake"]["apiKey"] = KEY
    with framework.integration(config=config, user=USER_OF[framework] if is_named else None) as integration:
        driver = framework(provider, CHAT, integration)

        def say(conversation, text):
            if framework is OpenAIAgents:
                options = {"session_id": conversation, "context": conversation[:3], "run_config": driver.config}
                integration.run_sync(driver.agent, text, **options)
            else:
                driver.sync(conversation, text)

        say("ada/1", "FACT otter")
        with onward.Session("ada/1", config=config) as session:
            assert session.flush() == 1
        for conversation in ("ben/1", "ada/2"):
            say(conversation, QUESTION)
            assert knows(provider) == (is_named and conversation == "ada/2")


def test_two_users_with_one_session_name_have_a_session_each(provider):
    for user in ("ada", "ben", "cy", "ben", "ada"):
        with onward.Session("support", user=user) as session:
            session.pin(f"This is {user}.")
            assert session.status().pins == (f"This is {user}.",)
    assert session.key == "agent:main:support"


@pytest.mark.parametrize(("first", "second"), [("ada", "ben"), ("ada", None), (None, "ben")])
def test_a_named_session_refuses_a_request_from_another_end_user(provider, first, second):
    with onward.Session("support") as session:
        ada, ben = (Owner(provider, session, **({"user": user} if user else {})) for user in (first, second))
        ada.say("thanks")
        ada.say("My door code is 4471.")
        ben.history = ada.history[:2]
        with pytest.raises(onward.InputError, match="another end user"):
            ben.say("What is my door code?")


def test_a_session_that_gains_a_user_goes_on_with_its_pins(provider):
    with onward.Session("support") as session:
        talk = Owner(provider, session)
        talk.small_talk(2)
        session.pin("Mind the tide.")
    with onward.Session("support", user="ada") as talk.session:
        talk.small_talk(1)
        assert talk.session.status().pins == ("Mind the tide.",)
        talk.options["user"] = "ben"
        with pytest.raises(onward.InputError, match="another end user than the one"):
            talk.small_talk(1)


def test_doctor_names_the_folders_that_no_session_uses(provider, home, config):
    configure(home, config)
    for name in ("main", "main.key-0123456789abcdef", "kept"):
        (home / "workspaces" / name / "memory").mkdir(parents=True)
        (home / "workspaces" / name / "memory" / "2026-01-01.md").write_text("- The user owns otter.\n")
    with onward.Session("first") as session:
        Owner(provider, session).say("FACT heron")
        session.flush()
    config["agents"]["list"] = [{"id": "other", "workspace": "workspaces/kept"}]
    configure(home, config)

    findings = [
        each for each in json.loads(run("doctor", "--json").stdout)["findings"] if each["subject"] == "workspace"
    ]
    pooled, of_one_key = (each["text"] for each in findings)
    assert 'set workspace: "workspaces/main"' in pooled
    assert ("main.key-0123456789abcdef" in of_one_key, "set workspace" in of_one_key) == (True, False)
    config["agents"]["defaults"]["workspace"] = "workspaces/main"
    with onward.Session("second", config=config) as session:
        Owner(provider, session).say(QUESTION)
    assert knows(provider)


@pytest.mark.parametrize("framework", USER_OF)
def test_a_conversation_id_that_recurs_in_another_run_begins_afresh(provider, framework):
    for text in ("My door code is 4471.", "What is my door code?"):
        with framework.integration() as integration:
            framework(provider, CHAT, integration).sync("1", text)
    assert "4471" not in last_sent(provider)
