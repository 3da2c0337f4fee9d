"""Log from every rank under Lightning Fabric."""

from tbmux._errors import missing_extra

try:
    from lightning.fabric.loggers import tensorboard as loggers
except ImportError as error:
    raise ImportError(missing_extra(__name__, "lightning", "lightning")) from error

from tbmux.integrations._conversion import leave_tensors_on_their_device
from tbmux.integrations._lightning import EveryRank, with_ticket

__all__ = ["TensorBoardLogger"]

leave_tensors_on_their_device("lightning.fabric.fabric")


class TensorBoardLogger(EveryRank, loggers.TensorBoardLogger):
    """The stock logger, with the same arguments, whose `experiment` is real on every rank."""

    __init__ = with_ticket(loggers.TensorBoardLogger.__init__)
