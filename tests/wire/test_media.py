import subprocess
import sys

import pytest

from onward.core.message import Media
from onward.wire.media import from_data, from_url
from tests.wire import samples as s


@pytest.mark.parametrize("name", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_recognised_and_measured(name):
    data = s.image_data(30, 20, name)

    assert from_data(data) == Media(kind="image", origin="data", source=data, mime=f"image/{name}", width=30, height=20)


def test_a_size_behind_a_long_header_is_found():
    image = from_data(s.image_data(30, 20, "jpeg", icc_profile=bytes(200_000)))

    assert (image.width, image.height) == (30, 20)


def test_a_data_url_is_unpacked_and_a_link_is_not_followed():
    assert from_url(f"data:application/pdf;base64,{s.PDF.source}", "file") == s.PDF
    assert from_url("https://example.com/a", "image") == Media(
        kind="image", origin="url", source="https://example.com/a"
    )


def test_unreadable_data_leaves_zero_and_prints_nothing():
    # In a process of its own, because pytest's log handlers would hide any warning.
    script = """
from onward.wire.media import from_data
for data in ("", "é", "A", "JVBERi0xLjcK"):
    print(from_data(data, "image/png").width, from_data(data, "application/pdf").pages)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)

    assert (run.stdout, run.stderr) == ("0 0\n" * 4, "")
