"""Samplers, packing and data loading for distributed training.

The names are those of the C++ library. Options are keywords, and constant accessors are properties.
"""

from importlib.metadata import version as _version

from ._core import *  # noqa: F403

__version__ = _version(__name__)
