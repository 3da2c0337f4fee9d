"""`SummaryWriter`: takes torch's arguments and tensors, and hands plain data to `_record`."""
