"""Recognising columns of e-mail addresses and phone numbers, with which a model would memorise people."""

import re

_ADDRESS = r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w-]+(?:\.[\w-]+)+"
_MAILBOX = rf"(?:(?:mailto:)?{_ADDRESS}|[^<>@;]{{0,60}}<{_ADDRESS}>)"
_EMAILS = re.compile(rf"{_MAILBOX}(?:[,; ]++{_MAILBOX})*+[,;]?")
_EXTENSION = re.compile(r"(?i) ?(?:x|ext\.?) ?\d{1,6}$")
_DIALLED = re.compile(r"\+?[\d ()./-]+")
_PHONE = re.compile(
    r"(?:\+|\(\+)[1-9][\d ()-]+|\+[1-9]\d*(?:\.\d+){2,}"  # with a country code
    r"|(?:(?:00)?1[ .-])?(?:\(\d{2,5}\) ?\d{3,5}[ .-]?\d{3,4}|\d{3}[ .-]\d{3}[ .-]\d{4})"
    r"|0[1-9]\d{0,3}(?:[ ./-]\d{2,8}){1,4}"  # with a trunk prefix, as in 020 7946 0958
)
_PHONE_NAME = re.compile(
    r"(?i)(phone|tel[eé]fono?|(^|[\W_])(tel|mobile?|cell|fax|msisdn|whatsapp))[\W_]*(n[or]|num(ber)?|#)?[\W_\d]*$"
)


def contact_details(name: str, sample: list[str]) -> str | None:
    """Return "e-mail addresses" or "phone numbers" if most of a column's sampled cells are such."""
    short = [cell for cell in sample if len(cell) <= 300]
    if sum("@" in cell and bool(_EMAILS.fullmatch(cell)) for cell in short) > len(sample) / 2:
        return "e-mail addresses"
    is_named = bool(_PHONE_NAME.search(name))
    if sum(_is_phone(cell, is_named) for cell in short if 7 <= len(cell) <= 30) > len(sample) / 2:
        return "phone numbers"
    return None


def _is_phone(cell: str, is_named: bool) -> bool:
    """Bare digits could be an amount, so they count only under a name such as "phone"."""
    if not _DIALLED.fullmatch(cell := _EXTENSION.sub("", cell).removesuffix(".0")):
        return False
    digits = sum(map(str.isdigit, cell))
    if is_named and not re.fullmatch(r"-?\d+\.\d+", cell):
        return 7 <= digits <= 15
    return 10 <= digits <= 15 and bool(_PHONE.fullmatch(cell))
