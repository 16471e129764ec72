"""Measure what a model forgets as it learns task after task."""

import lazy_loader

__version__ = "0.4.0"
# The stub beside this file lists the exports. Each loads on first use, so that `--help` and
# `score` never wait for PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
