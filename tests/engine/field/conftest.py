from tests.gateway.conftest import serve, server

__all__ = ["serve", "server"]
