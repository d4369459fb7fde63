"""Where the gateway listens, and whether a URL leads back to it."""

import errno
import socket
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from onward.core.errors import ConfigError
from onward.models.http import is_loopback

_NAMED_BINDS = {"loopback": "127.0.0.1", "localhost": "127.0.0.1", "lan": "0.0.0.0"}
_LOOPBACK_WITHIN = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_BACKLOG = 1024


class Address(Struct, frozen=True):
    host: str
    port: int

    @property
    def url(self) -> str:
        """The URL for a client on this machine."""
        host = _LOOPBACK_WITHIN.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    def is_target_of(self, url: str) -> bool:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            return False
        if port != self.port:
            return False
        if self.host in _LOOPBACK_WITHIN:
            return is_loopback(host) or host in (self.host, socket.gethostname().lower())
        return host == self.host or (is_loopback(self.host) and host in ("localhost", *_LOOPBACK_WITHIN))


def listen(bind: str, port: int) -> socket.socket:
    try:
        host = ip_address(_NAMED_BINDS.get(bind, bind))
    except ValueError:
        raise ConfigError(f'Cannot bind to "{bind}". Give "loopback", "lan" or an IP address.') from None
    if not 0 <= port <= 65_535:
        raise ConfigError(f"There is no port {port}. Give one up to 65535, or 0 for any free port.")
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(host), port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConfigError(f"Port {port} is in use. Stop what is using it, or choose another with --port.") from None
        raise ConfigError(f"Cannot listen on {host}: {error.strerror}. Check --bind and --port.") from None
