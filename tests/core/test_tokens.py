"""The estimator against the o200k tokenizer, on text that it was not fitted to."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from random import Random
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rs_bpe.bpe import openai  # type: ignore[import-not-found]

from onward.core.tokens import estimate_tokens

TOKENIZER = openai.o200k_base()
SAMPLES = sorted((Path(__file__).parents[1] / "samples").glob("*.txt"))
CITIES = ("Lisbon", "Oslo", "Nairobi", "Buenos Aires", "Toronto")
STATES = ("in transit", "delivered", "held at customs", "returned to sender")


def parcels(random: Random) -> list[dict[str, object]]:
    return [
        {
            "number": random.randrange(100_000),
            "destination": {"city": random.choice(CITIES), "zone": random.randrange(9)},
            "weight_kg": round(random.uniform(0.1, 30), 2),
            "status": random.choice(STATES),
            "insured": random.random() < 0.5,
        }
        for _ in range(40)
    ]


def parcels_with_uuids(random: Random) -> str:
    return json.dumps([{"id": str(UUID(bytes=random.randbytes(16))), **parcel} for parcel in parcels(random)])


def log(random: Random) -> str:
    return "".join(
        f"2025-03-09 14:{minute:02}:{random.randrange(60):02}.{random.randrange(1000):03} INFO [scanner-{minute % 4}] "
        f"parcel {random.randrange(100_000)} {random.choice(STATES)} trace={random.randbytes(6).hex()}\n"
        for minute in range(60)
    )


GENERATORS: dict[str, Callable[[Random], str]] = {
    "json": lambda random: json.dumps(parcels(random)),
    "compact json": lambda random: json.dumps(parcels(random), separators=(",", ":")),
    "indented json": lambda random: json.dumps(parcels(random), indent=2),
    "json with uuids": parcels_with_uuids,
    "base64": lambda random: base64.b64encode(random.randbytes(3000)).decode(),
    "hex": lambda random: random.randbytes(2000).hex(),
    "log": log,
}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_written_samples_are_within_a_fifth(path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    assert estimate_tokens(text) == pytest.approx(TOKENIZER.count(text), rel=0.2)


@pytest.mark.parametrize("kind", GENERATORS)
def test_generated_data_is_within_a_fifth(kind: str) -> None:
    text = GENERATORS[kind](Random(7))
    assert estimate_tokens(text) == pytest.approx(TOKENIZER.count(text), rel=0.2)


@pytest.mark.parametrize("character", "axA0 \n-=.é中😀")
def test_a_long_run_of_one_character_is_within_a_factor_of_two(character: str) -> None:
    real = TOKENIZER.count(character * 10_000) * 100
    assert real / 2 <= estimate_tokens(character * 1_000_000) <= real * 2


def test_only_empty_text_is_free() -> None:
    assert estimate_tokens("") == 0
    assert all(estimate_tokens(chr(code)) >= 1 for code in range(0x3000))


def test_lone_surrogates_are_counted() -> None:
    assert estimate_tokens("cut off \ud83d\ud83d") > estimate_tokens("cut off ")


@given(st.text(), st.text())
def test_appending_never_lowers_the_estimate(start: str, rest: str) -> None:
    assert estimate_tokens(start + rest) >= estimate_tokens(start)
