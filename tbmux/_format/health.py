"""What a rank says of its own health. docs/format.md explains each field."""

from typing import Annotated, Literal, NamedTuple, TypedDict

from msgspec import Meta

Wait = Literal["", "collective", "device", "exchange", "loader"]
"""What a thread waits for: all other ranks, its GPU, one other rank, or a DataLoader's workers."""
FOR_ALL_RANKS = "collective", "device"
"""NCCL's collectives return at once, so a rank waits for the others when it waits for its GPU.
The `wait()` of an asynchronous collective counts as that too."""
FOR_OTHER_RANKS: tuple[Wait, ...] = "collective", "device", "exchange"

SAMPLE_SECONDS = 0.1

_MEGATRONS = {
    "DATA_PARALLEL_GROUP": "dp",
    "TENSOR_MODEL_PARALLEL_GROUP": "tp",
    "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
    "CONTEXT_PARALLEL_GROUP": "cp",
    "EXPERT_MODEL_PARALLEL_GROUP": "ep",
}

Count = Annotated[int, Meta(ge=0, le=2**62)]


class Place(NamedTuple):
    """Where a thread is, in the user's terms."""

    line: str
    """The innermost line of the user's own code, as in "train.py:91"."""
    function: str
    """The function of that line, or for a wait the one that it has called, such as "backward"."""
    wait: Wait = ""


class Gpu(TypedDict):
    """What NVML has said of a rank's GPU in the last 15 s."""

    name: str | None
    uuid: str
    utilization_percent: Count | None
    temperature_celsius: Count | None
    clock_mhz: Count | None
    throttled: list[str] | None
    ecc_errors: Count | None


class _WithGpu(TypedDict, total=False):
    gpu: Gpu


class Machine(_WithGpu):
    """What a rank's process uses. It has a `gpu` only if NVML knows that."""

    cpu_percent: Annotated[float, Meta(ge=0, le=1e9)] | None
    memory_bytes: Count | None
    gpu_memory_bytes: Count | None


class Group(NamedTuple):
    """A process group, as one of its members sees it."""

    name: str
    """Torch's, which all members share."""
    first: Count
    """Its lowest rank."""
    description: str
    """Such as "default_pg" or "mesh_tp"."""
    size: Count
    place: Count
    """This rank's number within it."""
    issued: Count | None
    """How many collectives this rank has issued there."""

    @property
    def key(self) -> tuple[str, int]:
        """What tells it from the job's other groups."""
        return self.name, self.first


def dimension_of(description: str) -> str | None:
    """Return "tp" for a group of that dimension, as DeviceMesh or Megatron describes it."""
    return description[5:] if description.startswith("mesh_") else _MEGATRONS.get(description)


class Collective(NamedTuple):
    """One entry of torch's flight recorder."""

    group: str
    """The group's name."""
    number: Count
    """It counts from 1 in its group. A send or a receive has 0."""
    operation: str
    sizes: str
    state: Literal["queued", "started", "done"]
    """Only NCCL tells that one has started, and only under TORCH_NCCL_ENABLE_TIMING=1."""


class Error(TypedDict):
    """Why a rank has failed."""

    type: str
    message: str
    traceback: str
    line: str


class _Sometimes(TypedDict, total=False):
    groups: list[Group]
    paused: Count
    """How many of the samples lie in gaps between collectives that are far longer than usual."""
    fetching: Count
    """How busy the DataLoader's workers were. A sample counts 1/4 if one of four was fetching."""
    busy: list[Count]
    """Only on a GPU. For each of `places`: in how many samples it was known to be at work."""
    # The rest is for a rank that stands still.
    collectives: list[Collective]
    survived: Count
    """The seconds of the longest standstill that it has come through in this function."""
    handling: Error
    """The exception whose `except` or `finally` it is in."""


class Health(_Sometimes):
    """The training thread now, and in the samples of the last minute."""

    stack: list[str]
    place: Place
    samples: Count
    places: list[tuple[Place, Count]]
    """The most frequent, with their numbers of samples."""
    waits: list[tuple[Count, Count]]
    """How many samples one wait for other ranks has lasted, and how many waits have."""
    machine: Machine


class Fingerprint(TypedDict):
    """Digests of some tensors."""

    tag: str
    expect: Literal["same", "different"]
    parts: dict[str, str]
    """By name. A DTensor's shard has a NUL and its coordinates after the name."""
