"""Real pi, which names no session, compacts its own history behind the gateway."""

import json
import shutil
import subprocess

import pytest

from tests.cli.test_sessions_cli import figures
from tests.fake import FakeProvider, Say
from tests.gateway.conftest import serve  # noqa: F401
from tests.session.people.support import on_page
from tests.support import CHAT, MESSAGES, MODELS, SUMMARY, is_summary, prose

OWN_SUMMARY = "Pi has read some logs."


@pytest.mark.parametrize("api", [CHAT, MESSAGES])
def test_its_own_compaction_keeps_the_session_with_its_pins_and_the_users_words(serve, tmp_path, api):  # noqa: F811
    assert shutil.which("pi"), "Put pi on the PATH."
    steps, turns = [], []

    def respond(call):
        if is_summary(call):
            return f"<summary>{SUMMARY}</summary>"
        if not call.body.get("tools"):
            return OWN_SUMMARY
        turns.append(call)
        return Say(calls=[("bash", {"command": steps.pop()})]) if steps else "Done."

    for day in range(36):
        (tmp_path / f"{day}.log").write_text(f"Day {day}: {prose(2_500, day)}")
    with FakeProvider(respond=respond) as provider:
        gateway = serve(upstream=provider.url)
        model = {"id": MODELS[api], "contextWindow": 45_000, "maxTokens": 2_000}
        served = {"baseUrl": gateway.url + "/v1" * (api == CHAT), "api": api, "apiKey": "dummy", "models": [model]}
        (folder := tmp_path / ".pi/agent").mkdir(parents=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"onward": served}}))

        def say(text, days=()):
            steps.extend(f"cat {day}.log" for day in days)
            command = ["pi", "--provider", "onward", "--model", MODELS[api], *["-c"] * bool(turns), "-p", text]
            environment = ["env", f"HOME={tmp_path}", "PI_OFFLINE=1"]
            subprocess.run([*environment, *command], cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=120, check=True)
            gateway.wait()

        say("The lighthouse code is marzipan-4471.")
        on_page(gateway, "pin", figures("sessions")["sessions"][0]["key"], "Never touch berth 7.")
        for batch in range(6):
            say(f"Read batch {batch}.", range(6 * batch, 6 * batch + 6))
        say("Go on.")

    own_summaries = [call for call in provider.calls if not (call.body.get("tools") or is_summary(call))]
    print(f"{len(turns)} turns, {len(own_summaries)} summaries by pi")
    assert len(own_summaries) >= 3
    assert len(figures("sessions")["sessions"]) == 1
    assert all("Never touch berth 7." in call.text for call in turns[1:])
    assert all(text in turns[-1].text for text in (OWN_SUMMARY, "marzipan-4471"))
