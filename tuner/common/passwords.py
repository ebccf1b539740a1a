"""Keeps the passwords of connection strings out of messages and out of files' names."""

import re

_PASSWORDS = (
    # In a URL's query, or among libpq's keywords, where a value may be quoted.
    re.compile(r"((?:password|passwd|;\s*pwd)\s*=\s*)(?:\\?['\"].*['\"]|(?:\\ |\S)+)", re.I),
    # A Path has lost one of a URL's two slashes. A password that was not escaped may hold any
    # character, so it is taken to reach the last @.
    re.compile(r"(\w:/+[^\s:/]*:).*(?=@)"),
    # The same without a scheme. Two colons are part of a symbol, as in MLIR's @module::@function.
    re.compile(r"(?<![^\s'\"(=/])([\w.@%+-]+:)[^\s:@/]\S*(?=@[\w\[])"),
)
# A URL that lacks a slash or its scheme, libpq's keywords, or anything else that names a password.
_CONNECTION = re.compile(
    r"""\s*(
        postgres[\w+]*:
        | ([\w+:]+:/+)? [\w.@%+-]*: \S+ @
        | (host|hostaddr|port|dbname|user|service) \s*= .* \s \w+ \s*=
        | .* (password|passwd|;\s*pwd) \s*=
    )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def without_passwords(text: str) -> str:
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


def is_connection_string(name: str) -> bool:
    """Whether what was given as a file's name was meant for a server."""
    return bool(_CONNECTION.match(name))
