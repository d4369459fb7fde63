"""Pydantic AI. It puts a tool's files, a validator's feedback and a capability's data in the user's role."""

from onward.clients.base import Client

CLIENT = Client(
    name="pydantic-ai",
    relay_tags=("pyai:[a-z_]{1,40}",),
    relay_prefaces=(r"Your previous response failed the application's validation[^\n]{0,100}\n",),
    # Its notes to a model that has no system role, and the retry prompts of its earlier versions.
    whole_notes=(
        r"<system(?: verified)?>.*</system>",
        r"(?:Validation feedback|\d+ validation errors?):.*\n\nFix the errors and try again\.",
    ),
)
