"""Keeps the passwords, tokens and signatures of URLs out of messages."""

import re

# A URL that has been through `Path` has one slash after its scheme.
PASSWORD = re.compile(r"://?[^/:@]*:(?!\d+/)(.+)@")  # it may have slashes, as AWS keys do; a port is none
TOKEN = re.compile(r"(?i)https?://?([^/:@]+):?@")  # in the user's place
QUERY_VALUE = re.compile(r"[?&][\w.-]+=([^&]+)")
CREDENTIALS = (PASSWORD, TOKEN, QUERY_VALUE)
URL_IN_TEXT = re.compile(r"""(?:\bhttps?|(?<=\w\w)):/\S*[^\s.,:;'")]""", re.IGNORECASE)


def credentials_in(url: str) -> list[str]:
    return [secret for pattern in CREDENTIALS for secret in pattern.findall(url)]


def hide_credentials(url: str) -> str:
    for pattern in CREDENTIALS:
        url = pattern.sub(_hide_group, url)
    return url


def hide_credentials_in_text(text: str) -> str:
    return URL_IN_TEXT.sub(lambda url: hide_credentials(url[0]), text)


def _hide_group(match: re.Match[str]) -> str:
    return f"{match.string[match.start() : match.start(1)]}***{match.string[match.end(1) : match.end()]}"
