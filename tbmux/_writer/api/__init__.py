"""`SummaryWriter`: takes torch's arguments and tensors, and hands plain data to `core`."""

# After `tbmux.patch()`, this import asks for our writer. So it comes before any of our modules
# has begun to load.
import torch.utils.tensorboard  # noqa: F401
