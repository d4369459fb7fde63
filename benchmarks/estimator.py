"""Compare the token estimate with the o200k tokenizer, and time it.

Usage: python benchmarks/estimator.py [FILE...]
"""

import argparse
from pathlib import Path
from timeit import repeat

from rs_bpe.bpe import openai  # type: ignore[import-not-found]

from onward.core.tokens import estimate_tokens

SAMPLES = Path(__file__).resolve().parent.parent / "tests" / "samples"
MESSAGE = "The nightly export failed again after the upgrade. Could you read the log and tell me what changed? "


def seconds_per_call(text: str, calls: int) -> float:
    return min(repeat(lambda: estimate_tokens(text), number=calls, repeat=5)) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare the token estimate with the o200k tokenizer, and time it.")
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="text files (default: tests/samples)")
    paths: list[Path] = parser.parse_args().files or sorted(SAMPLES.glob("*.txt"))
    try:
        texts = [path.read_text(encoding="utf-8", errors="replace") for path in paths]
    except OSError as error:
        parser.error(str(error))

    tokenizer = openai.o200k_base()
    width = max(len(path.name) for path in paths)
    print(f"{'file':{width}} {'estimate':>10} {'o200k':>10} {'error':>8}")
    for path, text in zip(paths, texts, strict=True):
        estimate, real = estimate_tokens(text), tokenizer.count(text)
        print(f"{path.name:{width}} {estimate:10,} {real:10,} {(estimate - real) / max(real, 1):+8.1%}")

    print(f"\n{len(MESSAGE)}-character message: {seconds_per_call(MESSAGE, 10_000) * 1e6:.1f} microseconds")
    joined = "\n".join(texts) + "\n"
    long_text = joined * (1_000_000 // len(joined) + 1)
    megabytes = len(long_text.encode()) / 1e6
    print(f"{megabytes:.1f} MB of these files: {megabytes / seconds_per_call(long_text, 3):.0f} MB/s")


if __name__ == "__main__":
    main()
