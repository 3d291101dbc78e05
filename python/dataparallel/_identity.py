"""What tells make_token_store that data in memory has changed."""

from __future__ import annotations

import hashlib
import pickle
from types import SimpleNamespace
from typing import Any

from ._core import config_error


class _pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:  # noqa: ANN401
        # The pickle of a tensor holds its address.
        return (list, ([value.tolist()],)) if hasattr(type(value), "__torch_function__") else NotImplemented


def identity_of(source: object) -> str:
    """The fingerprint of a Hugging Face data set, or a digest of anything else."""
    if hasattr(source, "_fingerprint"):
        return str(source._fingerprint)
    digest = hashlib.sha256()
    pickler = _pickler(SimpleNamespace(write=digest.update), protocol=5)
    pickler.fast = True  # Equal values then give equal bytes, whether or not they are one object.
    try:
        pickler.dump(source)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError) as failure:
        raise config_error(
            f"the source cannot be pickled ({failure}), so a change to it would go unnoticed; "
            "name its content in data_identity"
        ) from failure
    return digest.hexdigest()
