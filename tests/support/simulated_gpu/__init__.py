"""An accelerator for torch that has CUDA's timing. `device.cpp` says how it behaves."""
