from conan import ConanFile
from conan.errors import ConanInvalidConfiguration

NEEDED = ("filesystem_layer", "parquet", "with_snappy", "with_zlib", "with_lz4", "with_zstd")


class ArrowOptions(ConanFile):
    """Has the options of ConanCenter's Arrow that we need, and refuses to go without them."""

    name = "arrow"
    version = "20.0.0"
    options = {name: [True, False] for name in NEEDED}
    default_options = {name: False for name in NEEDED}

    def validate(self):
        for name in NEEDED:
            if not self.options.get_safe(name):
                raise ConanInvalidConfiguration(f"Arrow's {name} was not asked for")
