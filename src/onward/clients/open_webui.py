"""Open WebUI. It sends a person's name and address along with the ids that Onward asks its users to turn on."""

from onward.clients.base import Client

CLIENT = Client(
    name="open-webui",
    session_headers=("x-openwebui-chat-id",),
    user_header="x-openwebui-user-id",
    private_headers=("x-openwebui-user-name", "x-openwebui-user-email"),
    wrapper_tags=(r"context(?=>\s*<source id=)",),
)
