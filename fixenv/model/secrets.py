"""Takes credentials out of text that will be shown or stored."""

import re

_MASK = "****"
# People paste passwords that hold "/" or "@" unquoted. A port, though, is no password.
_LOGIN = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+[/?#]|[\\/])[^\s]*@|[^/\s]+@)")
# urllib3 names an address by its path alone, after "url: ".
_ADDRESS = re.compile(r"(?:(?<!file)://|(?<=url: )/)[^\s\"<>]*")
_CONDA_TOKEN = re.compile(r"/t/[^/?#]+")
_QUERY = re.compile(r"\?[^#]*[^#.,:;)'\]]")


def without_credentials(text: str) -> str:
    """Mask the login, the query and any conda token in each address.

    The whole of a query goes, because every service has its own name for a token.
    """

    def masked(address: re.Match[str]) -> str:
        return _QUERY.sub(f"?{_MASK}", _CONDA_TOKEN.sub(f"/t/{_MASK}", address[0]))

    return _ADDRESS.sub(masked, _LOGIN.sub(f"{_MASK}@", text))
