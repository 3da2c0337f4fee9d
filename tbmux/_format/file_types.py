"""Tell a clip's or an image's file type from its first bytes."""

from typing import NamedTuple


class FileType(NamedTuple):
    """What a file system and a browser call it."""

    extension: str
    media_type: str


_TYPES = {
    b"RIFF": FileType("wav", "audio/wav"),
    b"fLaC": FileType("flac", "audio/flac"),
    b"OggS": FileType("ogg", "audio/ogg"),
    b"ID3": FileType("mp3", "audio/mpeg"),
    b"\x89PNG": FileType("png", "image/png"),
    b"GIF8": FileType("gif", "image/gif"),
    b"\xff\xd8": FileType("jpg", "image/jpeg"),
}
_UNKNOWN = FileType("bin", "application/octet-stream")


def file_type(content: bytes) -> FileType:
    """Return the type. None of them can hold a script."""
    return next((known for magic, known in _TYPES.items() if content.startswith(magic)), _UNKNOWN)
