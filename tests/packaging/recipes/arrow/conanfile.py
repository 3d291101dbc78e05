from conan import ConanFile
from conan.errors import ConanInvalidConfiguration


class ArrowOptions(ConanFile):
    """Has the option of ConanCenter's Arrow that we need, and refuses to go without it."""

    name = "arrow"
    version = "20.0.0"
    options = {"filesystem_layer": [True, False]}
    default_options = {"filesystem_layer": False}

    def validate(self):
        if not self.options.filesystem_layer:
            raise ConanInvalidConfiguration("Arrow's file systems were not asked for")
