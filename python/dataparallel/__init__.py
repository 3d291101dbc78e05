"""Samplers, packing and data loading for distributed training.

The names are those of the C++ library. Options are keywords, and constant accessors are properties.
"""

from importlib.metadata import version as _version

from ._core import *  # noqa: F403
from ._fsspec import fsspec_storage as fsspec_storage
from ._sampler import batch_sampler as batch_sampler
from ._sampler import planned_batch as planned_batch
from ._torch import torch_communicator as torch_communicator

__version__ = _version(__name__)
