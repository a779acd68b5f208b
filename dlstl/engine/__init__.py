"""The one training loop, and the device that it runs on."""
