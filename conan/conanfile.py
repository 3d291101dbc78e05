import os
import re
from typing import Any

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, load

BOOST = "boost/[>=1.74.0]"
XXHASH = "xxhash/[>=0.8.0]"
ARROW = "arrow/[>=15]"

# Each component is an option, which brings these packages.
COMPONENTS = {
    "shm": [BOOST],
    "mpi": ["openmpi/[>=4.1]"],
    "cache": [XXHASH],
    "format": [XXHASH],
    "archive": ["libarchive/[>=3.6]", "zlib/[>=1.2.11 <2]", XXHASH],
    "table": [ARROW, XXHASH],
    "stored_plan": [XXHASH],
    "loader": [],
    "peer": [BOOST, XXHASH],
    "hdfs": ["libcurl/[>=7.78.0]", "nlohmann_json/[^3.9]"],
    "arrow": [ARROW],
    "torch": ["libtorch/[>=2.9]"],
}


class DataparallelConan(ConanFile):
    name = "dataparallel"
    description = "Samplers, packing and data loading for distributed training"
    license = "BSL-1.0"
    topics = ("distributed-training", "data-loading", "sampler", "header-only")
    package_type = "header-library"
    # Conan replaces these two declarations by objects of its own.
    settings: Any = "os", "arch", "compiler", "build_type"
    options: Any = {name: [True, False] for name in COMPONENTS}
    default_options = {
        **{name: False for name in COMPONENTS},
        "openmpi/*:enable_cxx": True,  # its recipe defines MPI::MPI_CXX only then
        "arrow/*:filesystem_layer": True,
    }
    no_copy_source = True

    @property
    def _checkout(self) -> str:
        return os.path.join(self.recipe_folder, "..")

    def set_version(self) -> None:
        project = load(self, os.path.join(self._checkout, "CMakeLists.txt"))
        self.version = re.findall(r"project\(dataparallel VERSION (\S+)", project)[0]

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*"):
            copy(self, pattern, self._checkout, self.export_sources_folder, excludes="build")

    def configure(self) -> None:
        # ConanCenter builds these without the compressions that real files have.
        if self.options.archive:
            for name in ("with_zlib", "with_bzip2", "with_lzma", "with_lz4", "with_zstd"):
                setattr(self.options["libarchive"], name, True)
        if self.options.table:
            for name in ("parquet", "with_snappy", "with_zlib", "with_lz4", "with_zstd"):
                setattr(self.options["arrow"], name, True)

    def layout(self) -> None:
        cmake_layout(self)

    def requirements(self) -> None:
        wanted = {"range-v3/[>=0.12.0]"}
        for name, packages in COMPONENTS.items():
            if self.options.get_safe(name):
                wanted.update(packages)
        for package in sorted(wanted):
            self.requires(package)

    def package_id(self) -> None:
        self.info.clear()

    def validate(self) -> None:
        if self.settings.compiler.get_safe("cppstd"):
            check_min_cppstd(self, 20)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["BUILD_TESTING"] = False
        toolchain.cache_variables["CMAKE_INSTALL_DATADIR"] = "share"
        toolchain.generate()

    def build(self) -> None:
        CMake(self).configure()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, os.path.join(self.package_folder, "licenses"))

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.system_libs = ["pthread"]
        # Consumers read our own CMake package, so that components mean the same however the library came.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = [os.path.join("share", "dataparallel")]
