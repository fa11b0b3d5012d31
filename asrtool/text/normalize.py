"""Making texts that read the same compare equal."""

import unicodedata


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
