import os

from conan import ConanFile


class InstalledLibtorch(ConanFile):
    """An installed libtorch, under the package and target names that ConanCenter gives it."""

    name = "libtorch"
    version = "2.9.1"

    def package_info(self):
        prefix = os.path.join(os.environ["TOOLS"], "torch")
        self.cpp_info.set_property("cmake_file_name", "Torch")
        torch = self.cpp_info.components["torch"]
        torch.includedirs = [os.path.join(prefix, "include")]
        torch.libdirs = [os.path.join(prefix, "lib")]
        torch.libs = ["c10"]
