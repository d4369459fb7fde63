"""Numbers as people read them."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown (no price is known for this model)"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"
