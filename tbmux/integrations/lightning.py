"""Log from every rank under `lightning.pytorch`."""

from tbmux._errors import missing_extra

try:
    from lightning.pytorch import Callback, loggers
except ImportError as error:
    raise ImportError(missing_extra(__name__, "lightning", "lightning")) from error

from tbmux.integrations._callbacks import ReplicaCheck, TimingHooks
from tbmux.integrations._conversion import leave_tensors_on_their_device
from tbmux.integrations._lightning import EveryRank, with_ticket, without_short_name

__all__ = ["ReplicaCheckCallback", "TensorBoardLogger", "TimingCallback"]

leave_tensors_on_their_device(
    "lightning.pytorch.trainer.connectors.logger_connector.logger_connector"
)


@without_short_name
class TensorBoardLogger(EveryRank, loggers.TensorBoardLogger):
    """The stock logger, with the same arguments, whose `experiment` is real on every rank."""

    __init__ = with_ticket(loggers.TensorBoardLogger.__init__)


class TimingCallback(TimingHooks, Callback):
    """Logs each rank's `time/data`, `forward`, `epoch`, `elapsed` and `remaining`."""


class ReplicaCheckCallback(ReplicaCheck, Callback):
    """Logs fingerprints, so that `tbmux status` finds weights that drift and repeated batches."""
