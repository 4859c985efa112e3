"""Networks, augmentation, the one loop and export. The only user of PyTorch."""
