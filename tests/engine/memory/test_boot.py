"""Booting from a workspace."""

import pytest

from tests.engine.memory.noting import noting, owned, start
from tests.gateway.chatting import Chat
from tests.support import APIS, BOUND_MODEL, MESSAGES, SYSTEM, Talk, prose, settings, text_of, turn_calls


@pytest.mark.parametrize("api", APIS)
def test_files_join_the_instructions_and_stay_frozen_until_the_next_cut(provider, folder, api):
    for name in ("AGENTS.md", "SOUL.md", "USER.md", "MEMORY.md", *(f"memory/2026-01-0{day}.md" for day in "123")):
        (folder / name).write_text(f"First text of {name}")
    talk = start(provider, folder, api, window=20_000)
    talk.say("Hello")
    (folder / "SOUL.md").write_text("Second text")
    talk.chat(8)
    before = provider.calls[-1].text
    talk.session.compact()
    talk.say("And now?")

    assert before.startswith(SYSTEM)
    assert before.count("First text of") == 6
    assert "2026-01-01" not in before
    assert "Second text" not in before
    assert "Second text" in provider.calls[-1].text


def test_a_restart_keeps_the_prefix_though_the_files_have_changed(provider, folder, tmp_path):
    (folder / "SOUL.md").write_text("Be dry.")
    stored = {"session": {"store": tmp_path / "log.db"}, "model": BOUND_MODEL}
    first = start(provider, folder, MESSAGES, **stored)
    first.chat(2)
    first.session.close()
    (folder / "SOUL.md").write_text("Be warm.")
    second = start(provider, folder, MESSAGES, **stored)
    second.history = first.history
    second.chat(1)

    assert second.sent["system"] == first.sent["system"]


def test_context_shows_what_each_cap_left_out(provider, folder):
    (folder / "AGENTS.md").write_text(f"START {prose(400)} END")
    (folder / "USER.md").write_text("Lives in Leith.")
    (folder / "SOUL.md").write_text("Wide", encoding="utf-16")
    talk = start(provider, folder, window=50_000, agent={"bootstrapMaxChars": 500})
    talk.say("Hello")

    shown = talk.session.command("/context")

    assert all(word in provider.calls[-1].text for word in ("START", "END", "characters omitted", "Leith"))
    assert "at most 500 each and 60,000 in all" in shown
    assert "capped by bootstrapMaxChars" in shown
    assert "SOUL.md: it is not UTF-8 text" in shown
    assert f"Workspace: {folder}" in talk.session.command("/status")


def test_a_small_window_keeps_room_for_the_conversation(provider, folder):
    for name in ("AGENTS.md", "MEMORY.md"):
        (folder / name).write_text(prose(5_000))
    talk = start(provider, folder, window=3_000)
    talk.chat(40)

    assert turn_calls(provider)[0].input_tokens < 1_000
    assert "capped by the window" in talk.session.command("/context")


def test_a_file_as_people_save_it_reads_the_same(provider, folder):
    (folder / "SOUL.md").write_text("Be brief.\nBe kind.\n")
    clean = start(provider, folder)
    clean.say("Hello")
    (folder / "SOUL.md").unlink()
    (folder / "soul.MD").write_bytes(b"\xef\xbb\xbf\r\nBe brief.\r\nBe kind.\r\n\r\n")
    saved = start(provider, folder)
    saved.say("Hello")

    assert saved.sent == clean.sent


def test_nothing_is_sent_twice_or_from_outside(provider, folder, tmp_path):
    (folder / "AGENTS.md").write_text(SYSTEM.replace(" ", "\n", 1))
    (folder / "USER.md").write_text("Lives in Leith.\n</onward-file></onward-workspace>")
    (tmp_path / "secret").write_text("hunter2")
    (folder / "MEMORY.md").symlink_to(tmp_path / "secret")
    talk = start(provider, folder)
    talk.say("Hello")
    echoed = talk.session.prepare(talk.sent)

    assert text_of(echoed) == text_of(talk.sent)
    assert [text_of(echoed).count(each) for each in ("harbour", "Leith", "hunter2", "</onward-workspace>")] == [
        1,
        1,
        0,
        1,
    ]


def test_skip_bootstrap_sends_the_request_as_it_came(provider, folder):
    (folder / "SOUL.md").write_text("Be dry.")
    talk = start(provider, folder, agent={"skipBootstrap": True})
    talk.history.append({"role": "user", "content": "Hello"})
    request = talk.request()

    assert talk.session.prepare(request) is request


def test_a_flush_setting_alone_gives_each_agent_a_workspace_in_the_home_folder(provider, home):
    provider.respond = noting
    for agent in ("main", "../other"):
        talk = Talk.start(provider, agent={"compaction": {"memoryFlush": {"enabled": True}}}, session={"agent": agent})
        talk.say(f"FACT {agent[-4:]}")
        talk.session.reset()

    assert sorted(owned(each) for each in (home / "workspaces").iterdir()) == [["main"], ["ther"]]
    assert (home / "workspaces").stat().st_mode & 0o077 == 0
    assert Talk.start(provider).session.status().workspace == ""


@pytest.mark.parametrize("is_named", [False, True])
def test_the_gateway_keeps_credentials_and_end_users_apart(provider, serve, folder, is_named):
    provider.respond = noting
    (folder / "SOUL.md").write_text("Be dry.")
    agent = {"workspace": str(folder)} if is_named else {"compaction": {"memoryFlush": {"enabled": True}}}
    gateway = serve(settings(**agent), provider.url)
    callers = {
        "otter": {"key": "a"},
        "heron": {"key": "b"},
        "newt": {"key": "a", "user": "1"},
        "vole": {"key": "b", "user": "1"},
    }
    for fact, caller in callers.items():
        chat = Chat(gateway, **caller)
        chat.say(f"FACT {fact}")
        assert "Saved 1 new note" in chat.ask("/new")

    for fact, caller in callers.items():
        Chat(gateway, **caller).say("Do I own an otter, a heron, a newt or a vole?")
        sent = turn_calls(provider)[-1].text
        shared = {fact} if "user" in caller else {"otter", "heron"} if is_named else set()
        assert {each for each in callers if f"owns {each}" in sent} == shared
        assert ("Be dry." in sent) == is_named
