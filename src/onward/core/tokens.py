"""Token estimates for text."""


def estimate_tokens(text: str) -> int:
    return (len(text) + 3) // 4
