"""Read a file that was sent as a text that is the same for the same content, whenever the file was made."""

import hashlib
import logging
import re
import zipfile
from contextlib import suppress
from io import BytesIO

from stategrade.core.limits import MAX_SERVICE_MESSAGE_SIZE

DIGEST_LABEL = re.compile(r"\(\d+ bytes, SHA-256 [0-9a-f]{64}\)")

_MAX_TEXT_LENGTH = 50_000  # characters
_STAMPS = re.compile(
    rb"/(?:Creation|Mod)Date\s*\([^()]{0,40}\)|/ID\s*\[[^\[\]]{0,200}\]|^(?:DTSTAMP|CREATED|LAST-MODIFIED):\w+\r?\n",
    re.MULTILINE,
)
_METADATA = ("docProps/", "meta.xml")  # of Office and OpenDocument files
_TAGS = re.compile(r"(?:<[^<>]*+>\s*+)++")

logging.getLogger("pypdf").setLevel(logging.CRITICAL)


def read_file(content: bytes, charset: str | None = None) -> str:
    """Return the text of a PDF, a zip such as .xlsx, or a text file. For any other, return a label with its digest."""
    text = ""
    with suppress(Exception):  # a damaged file may raise anything
        if content.startswith(b"%PDF"):
            text = _read_pdf(content)
        elif content.startswith(b"PK\3\4"):
            text = _read_zip(content)
    text = (text or _read_plain(content, charset)).replace("\r\n", "\n").strip()
    return text if len(text) <= _MAX_TEXT_LENGTH else label_bytes(text.encode(errors="replace"))


def label_bytes(content: bytes) -> str:
    return f"({len(content)} bytes, SHA-256 {hashlib.sha256(content).hexdigest()})"


def _read_plain(content: bytes, charset: str | None = None) -> str:
    content = _STAMPS.sub(b"", content)
    try:
        return content.decode(charset or "utf-8")
    except (LookupError, ValueError):
        return label_bytes(content)


def _read_pdf(content: bytes) -> str:
    from pypdf import PdfReader  # slow to import

    return "\n".join(page.extract_text() for page in PdfReader(BytesIO(content)).pages).strip()


def _read_zip(content: bytes) -> str:
    with zipfile.ZipFile(BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_SERVICE_MESSAGE_SIZE:
            return ""
        names = sorted(name for name in archive.namelist() if not name.startswith(_METADATA))
        texts = (_read_plain(archive.read(name)) for name in names)
        return "\n".join(filter(None, (_TAGS.sub(" ", text).strip() for text in texts)))
