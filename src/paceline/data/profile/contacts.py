"""Detect columns of e-mail addresses and phone numbers, from which a model would memorise people."""

import re

_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)+"
_MAILBOX = rf"(?:(?:mailto:)?{_ADDRESS}|[^<>@;]{{0,60}}<{_ADDRESS}>)"
_EMAILS = re.compile(rf"{_MAILBOX}(?:[,; ]++{_MAILBOX})*+[,;]?")
_EXTENSION = re.compile(r"(?i) ?(?:x|ext\.?) ?\d{1,6}$")
_PHONE_CHARACTERS = re.compile(r"\+?[\d ()./-]+")
_PHONE = re.compile(
    r"(?:\+|\(\+)[1-9][\d ()-]+|\+[1-9]\d*(?:\.\d+){2,}"  # with a country code
    r"|(?:(?:00)?1[ .-])?(?:\(\d{2,5}\) ?\d{3,5}[ .-]?\d{3,4}|\d{3}[ .-]\d{3}[ .-]\d{4})"
    r"|0[1-9]\d{0,3}(?:[ ./-]\d{2,8}){1,4}"  # with a trunk prefix, as in 020 7946 0958
)
_PHONE_NAME = re.compile(
    r"(?i)(phone|tel[eé]fono?|(^|[\W_])(tel|mobile?|cell|fax|msisdn|whatsapp))[\W_]*(n[or]|num(ber)?|#)?[\W_\d]*$"
)


def detect_contact_details(name: str, sample: list[str]) -> str | None:
    """Return "e-mail addresses" or "phone numbers" if most of a column's sampled cells are such."""
    short = [cell for cell in sample if len(cell) <= 300]
    if sum("@" in cell and bool(_EMAILS.fullmatch(cell)) for cell in short) > len(sample) / 2:
        return "e-mail addresses"
    has_phone_name = bool(_PHONE_NAME.search(name))
    if sum(_is_phone(cell, has_phone_name) for cell in short if 7 <= len(cell) <= 30) > len(sample) / 2:
        return "phone numbers"
    return None


def _is_phone(cell: str, has_phone_name: bool) -> bool:
    """Return whether a cell looks like a phone number.

    Bare digits could be an amount, so they count only in a column with a name such as "phone".
    """
    if not _PHONE_CHARACTERS.fullmatch(cell := _EXTENSION.sub("", cell).removesuffix(".0")):
        return False
    digits = sum(map(str.isdigit, cell))
    if has_phone_name and not re.fullmatch(r"-?\d+\.\d+", cell):
        return 7 <= digits <= 15
    return 10 <= digits <= 15 and bool(_PHONE.fullmatch(cell))
