"""Providers' rules on what a history may hold, kept through cuts, repairs and Onward's own additions."""

import pytest

import onward
from tests.core.test_ledger import section
from tests.fake import Say, validate
from tests.support import (
    APIS,
    CHAT,
    MESSAGES,
    MODELS,
    RESPONSES,
    Forgetful,
    Talk,
    answer,
    history_of,
    is_summary,
    prose,
    settings,
    summary_calls,
    text_of,
)


def said(role, content):
    return {"role": role, "content": content}


def exchanges(count):
    return [each for turn in range(count) for each in (said("user", prose(300, turn)), said("assistant", prose(300)))]


def request(api, history, model=None, **options):
    if api == RESPONSES:
        return {"model": model or MODELS[api], "input": history, **options}
    return {"model": model or MODELS[api], "messages": history, "max_tokens": 300, **options}


def cuts_of(body):
    """Return what is sent after a cut at each depth, the shallowest first."""
    sent = []
    for keep in (5_000, 3_000, 2_000, 1_500, 1_000, 700, 400, 1):
        config = settings(compaction={"keepRecentTokens": keep})
        with onward.Session(config=config, store=":memory:", summariser=Forgetful()) as session:
            session.prepare(body)
            if session.compact().compacted:
                sent.append(session.prepare(body))
    assert len(sent) > 3
    return sent


def prepared(body, api=None):
    with onward.Session(store=":memory:", api=api) as session:
        return session.prepare(body)


def use(number, **fields):
    return {"type": "tool_use", "id": f"toolu_{number}", "name": "read", "input": {}, **fields}


def result(number, **fields):
    return {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": prose(300, number), **fields}


def call(number, **fields):
    return {"type": "function_call", "call_id": f"call_{number}", "name": "read", "arguments": "{}", **fields}


def output(number, **fields):
    return {"type": "function_call_output", "call_id": f"call_{number}", "output": prose(300, number), **fields}


@pytest.mark.parametrize("api", APIS)
def test_parallel_calls_stay_with_their_results_at_every_depth_and_abandoned_ones_are_closed(provider, api):
    three = Say(calls=[("read", {"path": name}) for name in "abc"])
    provider.respond = lambda each: three if each.last_text.startswith("Go") else "Done."
    talk = Talk.start(provider, api, result_words=200)
    talk.chat(6, words=400)
    talk.say("Go")
    talk.history.append(said("user", "Go again"))
    talk.take(talk.send(talk.request()))
    talk.say(f"Never mind. {prose(400)}")
    talk.history.append(said("user", "And now?"))
    closed = set()
    for sent in cuts_of(talk.request()):
        validate(api, sent)
        closed.add(text_of(sent).count("outcome is unknown"))
    assert closed == {0, 3}


@pytest.mark.parametrize(
    "history",
    [
        [said("assistant", "Welcome."), said("user", "Hello.")],
        [said("user", [{"type": "text", "text": ""}, {"type": "text", "text": "Hello."}])],
        [said("user", "Hello."), said("assistant", " "), said("user", "Hello?")],
        [
            said("user", "Go."),
            said("assistant", [use(1)]),
            said("user", [{"type": "text", "text": "Here."}, result(1)]),
        ],
        [said("user", "Go."), said("assistant", [use(1)]), said("user", "Wait."), said("user", [result(1)])],
        [said("user", "Go."), said("assistant", [use(1, toolset_name="computer")]), said("user", "Stop.")],
    ],
    ids=["assistant first", "empty block", "blank reply", "text first", "late result", "abandoned toolset call"],
)
def test_a_history_that_anthropic_would_refuse_is_repaired(history):
    validate(MESSAGES, prepared(request(MESSAGES, history), MESSAGES))


def test_a_system_message_in_the_history_stays_there_in_a_legal_place():
    note = {"role": "system", "content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}}]}
    history = [said("user", "Hello."), note, said("assistant", "Hi."), *exchanges(10), said("user", "And?")]
    for sent in cuts_of(request(MESSAGES, history, "claude-opus-5-5", system="Be brief.")):
        validate(MESSAGES, sent)
        assert (sent["system"], sent["messages"].count(note)) == ("Be brief.", 1)


SERVER_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {"code": "go()"}}
FROM_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}
FROM_PROGRAM = {"caller": {"type": "program", "caller_id": "call_p"}}


def program(api, rounds):
    """Return a history that ends inside a server's program, which calls the client's tool again and again."""
    history = [*exchanges(10), said("user", "Run it.")]
    if api == RESPONSES:
        history.append({"type": "program", "id": "p_1", "call_id": "call_p", "code": "go()", "fingerprint": "f"})
    for number in range(rounds):
        if api == RESPONSES:
            history += [call(number, **FROM_PROGRAM), output(number, **FROM_PROGRAM)]
        else:
            blocks = [*[SERVER_CALL][: number == 0], use(number, **FROM_CODE)]
            history += [said("assistant", blocks), said("user", [result(number)])]
    return history


@pytest.mark.parametrize("api", [MESSAGES, RESPONSES])
def test_no_cut_parts_a_servers_program_from_the_calls_that_it_makes(api):
    history = program(api, 6)
    for sent in cuts_of(request(api, history)):
        validate(api, sent)
        assert history_of(sent)[-12:] == history[-12:]
    assert len(history_of(sent)) <= 16


def test_an_abandoned_call_of_a_program_is_closed_in_the_programs_name():
    closing = prepared(request(RESPONSES, program(RESPONSES, 1)[:-1]))["input"][-1]
    assert (closing["type"], closing["caller"]) == ("function_call_output", FROM_PROGRAM["caller"])


@pytest.mark.parametrize("fields", [FROM_CODE, {}], ids=["called from code", "called beside it"])
def test_a_pin_waits_while_a_server_tool_is_unresolved(fields):
    history = [said("user", "Run it."), said("assistant", [SERVER_CALL, use(1, **fields)]), said("user", [result(1)])]
    done = {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": {"stdout": "ok"}}
    with onward.Session(store=":memory:") as session:
        session.prepare(request(MESSAGES, history[:1]))
        session.pin("Berth B-17.")
        validate(MESSAGES, session.prepare(request(MESSAGES, history)))
        sent = session.prepare(request(MESSAGES, [*history, said("assistant", [done]), said("user", "Thanks.")]))
    validate(MESSAGES, sent)
    assert "Berth B-17." in text_of(sent["messages"][-1])


def test_an_async_call_is_left_open_and_its_result_may_come_turns_later():
    history = [said("user", "Go."), call(1, **{"async": True}), said("assistant", "Started."), said("user", "And?")]
    with onward.Session(store=":memory:") as session:
        for body in (
            request(RESPONSES, history),
            request(RESPONSES, [*history, said("assistant", "Soon."), output(1)]),
        ):
            validate(RESPONSES, body)
            assert session.prepare(body) is body


@pytest.mark.parametrize(
    ("api", "started", "ended"),
    [
        (RESPONSES, [call(1, **{"async": True})], output(1)),
        (
            MESSAGES,
            [said("assistant", [use(1)]), said("user", [result(1, status="running")])],
            said("user", [result(1)]),
        ),
    ],
)
def test_a_call_still_running_at_a_cut_is_listed_and_its_result_arrives_as_text(api, started, ended):
    history = [said("user", "Go."), *started, said("assistant", "Started."), *exchanges(4)]
    with onward.Session(store=":memory:", summariser=Forgetful()) as session:
        session.prepare(request(api, history[:-1]))
        job = section(session.compact().checkpoint, "jobs").partition(":")[0]
        sent = session.prepare(request(api, [*history, ended]))
    validate(api, sent)
    assert job in ("call_1", "toolu_1")
    assert job in text_of(history_of(sent)[-1])


def test_reasoning_stays_with_its_item_and_settings_made_along_the_way_are_never_dropped(provider):
    provider.respond = lambda each: (
        Say(calls=answer(each).calls, thinking="Hm.") if "READ" in each.last_text else "Yes."
    )
    talk = Talk.start(provider, RESPONSES, result_words=400, store=False)
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    talk.history = [said("user", "Hello."), said("assistant", "Hi.") | {"phase": "final_answer"}, update]
    for _ in range(14):
        talk.say("READ")
    for sent in cuts_of(talk.request()):
        validate(RESPONSES, sent)
        assert sent["input"].count(update) == 1
        assert sent["input"][-4:] == talk.history[-4:]


def test_a_format_set_inside_the_history_rules_out_a_warm_summary(provider):
    talk = Talk.start(provider, RESPONSES)
    schema = {"type": "json_schema", "name": "berth", "schema": {"type": "object"}}
    talk.history = [{"type": "configuration_update", "text": {"format": schema}}]
    talk.chat(10, words=400)
    assert talk.session.compact().route == "cold"


@pytest.mark.parametrize(
    "token",
    [{"resumption": {"type": "enabled", "token": "t"}}, {"fallback_credit_token": "t"}],
    ids=["pause", "refusal"],
)
def test_a_request_that_redeems_a_token_keeps_its_prefix_and_no_summary_call_repeats_the_token(provider, token):
    talk = Talk.start(provider, MESSAGES, model="local", agent={"contextTokens": 6_000}, **token)
    talk.chat(20, words=400)
    assert history_of(talk.sent) == talk.history[:-1]
    assert summary_calls(provider)[0].cache_read_tokens > 0
    assert not any(token.keys() & each.body.keys() for each in provider.calls if is_summary(each))
    talk.options = {}
    talk.chat(1)
    assert talk.session.status().compactions > 0


@pytest.mark.parametrize(
    ("on_message", "on_call"),
    [
        ({}, {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}),
        ({"reasoning_content": "First the file."}, {}),
        (
            {
                "reasoning_details": [
                    {"type": "reasoning.text", "text": "A"},
                    {"type": "reasoning.encrypted", "data": "Qg"},
                ]
            },
            {},
        ),
    ],
    ids=["gemini", "deepseek", "openrouter"],
)
def test_other_servers_signatures_reasoning_and_call_ids_survive_pruning_and_cuts(on_message, on_call):
    history = [said("user", "Go.")]
    for number in range(12):
        function = {"name": "write", "arguments": f'{{"text": "{prose(300, number)}"}}'}
        written = {"id": f"abcdef{number:03}", "type": "function", "function": function, **on_call}
        history.append({"role": "assistant", "content": None, "tool_calls": [written], **on_message})
        history.append({"role": "tool", "tool_call_id": written["id"], "content": prose(300)})
    body = request(CHAT, history, "local")
    config = settings(contextTokens=14_000, contextPruning={"mode": "size"})
    with onward.Session(config=config, store=":memory:") as session:
        pruned = session.prepare(body)
    assert "characters omitted" in text_of(pruned)
    for sent in (pruned, *cuts_of(body)):
        validate(CHAT, sent)
        roles = [message["role"] for message in sent["messages"]]
        assert roles == ["user", *["assistant", "tool"] * (len(roles) // 2)]
        for message in sent["messages"][1::2]:
            (kept,) = message["tool_calls"]
            assert (message | on_message, kept | on_call, len(kept["id"])) == (message, kept, 9)


@pytest.mark.parametrize(
    ("server", "model", "options"),
    [
        ("llama.cpp", "qwen", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("vllm", "qwen", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("ollama", "qwen", {"reasoning_effort": "none"}),
        ("hosted", "deepseek-chat", {"thinking": {"type": "disabled"}}),
        ("hosted", "mistral-small", {}),
    ],
)
def test_a_summary_request_turns_reasoning_off_in_each_servers_own_words(provider, server, model, options):
    provider.server, provider.windows = server, {model: 32_000}
    with onward.Session(config=settings(provider, models=[model]), store=":memory:") as session:
        session.prepare(request(CHAT, exchanges(5), model))
        session.compact()
    (sent,) = (each.body for each in provider.calls)
    assert {key: sent[key] for key in sent.keys() - {"model", "messages"}} == options | {
        "max_tokens": sent["max_tokens"]
    }
