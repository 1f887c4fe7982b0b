"""Decoders from PyTorch modules and Hugging Face folders. Nothing is ever unpickled."""
