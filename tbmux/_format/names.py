"""Every file and directory name in a run."""

import hashlib
import re
import secrets
from typing import NamedTuple

from tbmux._format.events import utf8

RANKS = "ranks"
STATE = ".tbmux"
STATE_FILE = f"{STATE}/state"
OPTIONS = f"{STATE}/options.json"
HELPER_LOG = f"{STATE}/helper.log"
NOT_UPLOADED = ".cache/huggingface"
SCRATCH = f"{STATE}/{NOT_UPLOADED}"
"""Holds every file that comes and goes. An upload to the Hugging Face Hub, such as the Trainer's
`push_to_hub`, fails if a file that it listed has gone, and this is the name that it leaves out."""
STAGED = "staged-"
"""Begins the name of each file there that a pass is about to install."""
MERGE_LOCK = f"{SCRATCH}/merge.lock"
HELPER_LOCK = f"{SCRATCH}/helper.lock"
HELPER_RECEIPT = f"{SCRATCH}/helper.receipt"
OPEN_WRITERS = f"{SCRATCH}/open"
CLAIM = f"{STATE}/claim"
LAUNCHES = f"{RANKS}/.launches"
ARCHIVES = f"{RANKS}/.archives"
EMBEDDINGS = "tbmux-embeddings"
PROJECTOR_CONFIG = "projector_config.pbtxt"
RANK_SUFFIX = ".tbmux"
PRUNING_SUFFIX = ".pruning"
TIMER_PREFIX = "time/"

_STREAM = re.compile(r"events\.out\.tfevents\.tbmux\.([0-9]+)")
_RANK_FILE = re.compile(r"rank([0-9]{1,9})-(([0-9a-f]{4,})[0-9a-f]{12})(?:-([0-9]{1,6}))?\.tbmux")
_LEFTOVER = re.compile(r"[.#].*|.*(~|\.sw[a-p]|\.tmp|\.bak|\.orig|\.part|\.crc)", re.DOTALL)
_PARTS_DIRECTORY = re.compile(r"rank[0-9]{1,9}-([0-9a-f]{16,})")
_SESSION = re.compile(r"hparams-[0-9a-f]{8}-([0-9]+)")
_RANKS_PER_DIRECTORY = PARTS_PER_DIRECTORY = 100
_MAX_NAME_BYTES = 200


class RankFileName(NamedTuple):
    """What the name of a rank file says. Its header has the last word."""

    rank: int
    id: str
    sequence: int
    part: int


def new_source_id(sequence: int) -> str:
    """Return an id that no other source has, and from which its sequence number can be read."""
    return f"{sequence:04x}{secrets.token_hex(6)}"


def rank_directory(rank: int) -> str:
    """Return where a rank's files go. Cluster file systems suffer from huge directories."""
    return f"{RANKS}/{rank - rank % _RANKS_PER_DIRECTORY:04d}"


def rank_file(rank: int, source_id: str, part: int) -> str:
    """Return the path of a rank file within its run."""
    return f"{rank_directory(rank)}/rank{rank}-{source_id}{f'-{part}' if part else ''}{RANK_SUFFIX}"


def signal_file(rank_file: str) -> str:
    """Return where a signal that ends a rank file's writer leaves its stack. See `SCRATCH`."""
    directory, _, name = rank_file.removesuffix(RANK_SUFFIX).rpartition("/")
    return f"{directory}/{NOT_UPLOADED}/{name}.signal"


def uploaded_file(rank: int, source_id: str, part: int) -> str:
    """Return the path of a rank file in an object store, where each upload is a part.

    The parts after the first get directories of a hundred, so that a reader can list the new ones
    alone: part 205 is `ranks/0000/rank3-<id>/000200/rank3-<id>-205.tbmux`.
    """
    directory, _, name = rank_file(rank, source_id, part).rpartition("/")
    inner = hundred_of(f"{directory}/rank{rank}-{source_id}", part) if part else directory
    return f"{inner}/{name}"


def hundred_of(parts_directory: str, part: int) -> str:
    """Return the directory that holds a part and its neighbours."""
    return f"{parts_directory}/{part - part % PARTS_PER_DIRECTORY:06d}"


def source_of_parts(directory: str) -> str | None:
    """Return the id of the source whose later parts a directory holds, if it is such a one."""
    match = _PARTS_DIRECTORY.fullmatch(directory.rpartition("/")[2])
    return match[1] if match else None


def parse_rank_file(name: str) -> RankFileName | None:
    """Undo `rank_file`, given the last part of the path."""
    match = _RANK_FILE.fullmatch(name)
    if match is None:
        return None
    return RankFileName(int(match[1]), match[2], int(match[3], 16), int(match[4] or 0))


def is_rank_file(name: str) -> bool:
    """Tell whether a file is meant as a rank file, whatever else it has been renamed to."""
    return name.endswith(RANK_SUFFIX) and not name.startswith(".")


def stream(generation: int) -> str:
    """Name a merged stream. It sorts after stock files, which go on with a digit."""
    return f"events.out.tfevents.tbmux.{generation:010d}"


def generation_of(name: str) -> int | None:
    """Undo `stream`."""
    match = _STREAM.fullmatch(name)
    return int(match[1]) if match else None


def is_stock_file(name: str) -> bool:
    """Tell whether TensorBoard reads this file although tbmux did not write it."""
    return "tfevents" in name and generation_of(name) is None and not is_rank_file(name)


def is_leftover(name: str) -> bool:
    """Tell whether this is an editor's or a copying tool's by-product."""
    return _LEFTOVER.fullmatch(name) is not None


def digest(*parts: object) -> str:
    """Return a short, stable name for some values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def session(number: int, *shared: object) -> str:
    """Name the sub-run of a rank's nth unnamed `add_hparams`, after what the ranks share."""
    return f"hparams-{digest(*shared)[:8]}-{number}"


def session_number(sub_run: str) -> int | None:
    """Undo `session`."""
    match = _SESSION.fullmatch(sub_run)
    return int(match[1]) if match else None


def safe_component(text: str) -> str:
    """Turn a user's text into one harmless part of a path, changing as little as possible."""
    name = re.sub(r"[\x00-\x1f/\\]", lambda match: f"%{ord(match[0]):02x}", utf8(text).decode())
    # TensorBoard takes anything with "tfevents" in its name for an event file.
    name = name.replace("tfevents", "tf%65vents")
    if name in (".", "..", RANKS, STATE, EMBEDDINGS, PROJECTOR_CONFIG):
        name = f"%{ord(name[0]):02x}{name[1:]}"
    if len(name.encode()) > _MAX_NAME_BYTES:
        name = f"{name.encode()[: _MAX_NAME_BYTES - 13].decode(errors='ignore')}-{digest(text)}"
    return name


def sub_run(parent: str, name: str) -> str:
    """Return the directory, relative to the run, of a sub-run that a user named."""
    parts = [safe_component(part) for part in name.split("/") if part not in ("", ".")]
    if len("/".join(parts).encode()) > 4 * _MAX_NAME_BYTES:
        parts = [safe_component(name)]
    return "/".join(filter(None, [parent, *parts]))


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sort names so that `x.2` comes before `x.10`. A number may be too long for `int`."""
    pieces = re.findall(r"0*([0-9]+)|([^0-9]+)", name)
    return [(len(digits), digits) if digits else (-1, text) for digits, text in pieces]
