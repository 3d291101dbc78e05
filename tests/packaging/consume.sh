#!/usr/bin/env bash
# Usage: consume.sh installed|subdirectory|fetched|conan|vcpkg
# Gets the library in one of the ways that users do, then builds and runs a consumer outside the checkout.
# Nothing is downloaded: Conan and vcpkg, from $TOOLS/packaging, are told that the system has the dependencies.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp -r "$checkout"/tests/packaging/{consumer,downstream} .
mkdir source
cp -r "$checkout"/{CMakeLists.txt,LICENSE,cmake,include,conan,ports} source # no tests/: a consumer must not need it
light=(shm mpi cache format archive stored_plan loader peer hdfs)
without_boost_and_mpi=(-DCMAKE_DISABLE_FIND_PACKAGE_{Boost,MPI,CURL}"=ON" --no-warn-unused-cli)

fail() { echo "FAILED: $*" >&2; exit 1; }
joined() { local IFS=$1; shift; echo "$*"; }

# configure FOLDER OPTION...
configure() { cmake -S consumer -B "$@" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON; }

# build_and_run FOLDER PROGRAM
build_and_run() { cmake --build "$1" --target "$2" && "$1/$2"; }

# refused TEXT COMMAND...
refused() {
  if "${@:2}" >said 2>&1; then fail "this worked: ${*:2}"; fi
  tr -s '\n ' ' ' <said | grep -F -- "$1" >/dev/null || { cat said; fail "that does not say: $1"; }
}

# The consumer built in $1 got none of our tests, flags or other dependencies.
check_nothing_leaks() {
  if grep -E '"command".* -(W|O|D|f|m)' "$1/compile_commands.json"; then fail "flags leak"; fi
  if grep -E '^(BUILD_TESTING|Catch2_DIR|CLI11_DIR|benchmark_DIR|Boost_DIR|MPI_CXX_COMPILER):' "$1/CMakeCache.txt"; then
    fail "options or dependencies leak"
  fi
  ctest --test-dir "$1" -N | grep -x 'Total Tests: 0' || fail "tests leak"
}

# Asks for the components in the consumer that is configured in $1.
check_components() {
  configure "$1" -DCOMPONENTS="$(joined ';' "${light[@]}")"
  build_and_run "$1" components
}

installed() {
  cmake -S source -B packing -DBUILD_TESTING=OFF -DCMAKE_DISABLE_FIND_PACKAGE_range-v3=ON --no-warn-unused-cli
  cmake --install packing --prefix first >/dev/null
  mv first 'moved prefix'
  rm -r source packing
  local prefix="-DCMAKE_PREFIX_PATH=$work/moved prefix"

  configure bare "$prefix" "${without_boost_and_mpi[@]}"
  build_and_run bare core
  check_nothing_leaks bare
  refused 'dataparallel::shm needs find_package(Boost 1.74)' configure bare -DCOMPONENTS=shm
  refused "no component 'nonsense'" configure bare -DCOMPONENTS=nonsense
  configure bare -DCOMPONENTS=dataparallel -DOPTIONAL=mpi | grep 'mpi found: FALSE'
  sed 's/dataparallel 1.0/dataparallel 2.0/' -i consumer/CMakeLists.txt
  refused 'compatible with requested version "2.0"' configure bare
  sed 's/dataparallel 2.0/dataparallel 1.0/' -i consumer/CMakeLists.txt

  configure full "$prefix"
  check_components full
}

subdirectory() {
  configure build -DSUBDIRECTORY="$work/source"
  check_nothing_leaks build
  cmake --install build --prefix theirs
  [[ ! -e theirs/include ]] || fail "our headers are installed unasked"
  check_components build

  configure build -DDATAPARALLEL_INSTALL=ON
  cmake --install build --prefix both >/dev/null
  rm -r source
  cmake -S downstream -B further -DCMAKE_PREFIX_PATH="$work/both"
  build_and_run further core
}

fetched() {
  local git=(git -C source -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false)
  "${git[@]}" init -q && "${git[@]}" add . && "${git[@]}" commit -qm release && "${git[@]}" tag v1.0.0
  configure build -DGIT_URL="file://$work/source" "${without_boost_and_mpi[@]}"
  build_and_run build core
  check_nothing_leaks build
  refused 'dataparallel::mpi needs find_package(MPI' configure build -DCOMPONENTS=mpi
  configure build -DCMAKE_DISABLE_FIND_PACKAGE_{Boost,MPI,CURL}=OFF -DCOMPONENTS=shm | grep 'shm found: TRUE'
}

# Every component, by the list that CMake gives for an unknown one.
components() { sed -nE 's/^ *"(shm, .*)\."\)$/\1/p' source/cmake/dataparallel-components.cmake | tr -d ,; }

conan() {
  export CONAN_HOME=$work/conan-home
  local conan=$TOOLS/packaging/bin/conan name options=() all
  mkdir "$CONAN_HOME"
  echo '{"remotes": []}' >"$CONAN_HOME/remotes.json"
  "$conan" profile detect
  printf '%s\n' 'include(default)' '[settings]' compiler.cppstd=20 '[platform_requires]' range-v3/0.12.0 >core
  printf '%s\n' 'include(core)' '[platform_requires]' boost/1.74.0 xxhash/0.8.1 openmpi/4.1.4 libcurl/7.88.1 \
    nlohmann_json/3.11.2 libarchive/3.6.2 zlib/1.2.13 >full
  for name in arrow libtorch; do "$conan" export "$checkout/tests/packaging/recipes/$name" --no-remote; done

  "$conan" create source/conan --no-remote --profile core
  rm -r source/include
  local install=("$conan" install --requires dataparallel/1.1.0 --no-remote -g CMakeDeps -g CMakeToolchain -of deps)
  refused "Package 'boost/" "${install[@]}" --profile core -o 'dataparallel/*:shm=True'
  read -ra all < <(components)
  for name in "${all[@]}"; do options+=(-o "dataparallel/*:$name=True"); done
  "${install[@]}" --profile full --build missing "${options[@]}"
  configure build -DCMAKE_TOOLCHAIN_FILE="$work/deps/conan_toolchain.cmake" -DCMAKE_BUILD_TYPE=Release
  grep "^dataparallel_DIR:PATH=$CONAN_HOME" build/CMakeCache.txt
  check_components build
  configure build -DCOMPONENTS=torch
  build_and_run build uses_torch
}

vcpkg() {
  export VCPKG_ROOT=$work/vcpkg VCPKG_FORCE_SYSTEM_BINARIES=1 VCPKG_DISABLE_METRICS=1 VCPKG_BINARY_SOURCES=clear
  local name all
  mkdir vcpkg
  cp -r "$TOOLS"/packaging/share/vcpkg/{scripts,triplets,LICENSE.txt} vcpkg
  ln -s "$TOOLS/packaging/share/vcpkg/ports" "$TOOLS/packaging/bin/vcpkg" vcpkg
  touch vcpkg/.vcpkg-root
  local install=(vcpkg/vcpkg install --no-downloads --overlay-ports=source/ports)

  # The names of all dependencies and their features must be those of real ports.
  read -ra all < <(components | tr _ -)
  "${install[@]}" --dry-run "dataparallel[$(joined , "${all[@]}")]" >planned || { cat planned; exit 1; }
  for name in range-v3 boost-asio boost-interprocess xxhash mpi curl nlohmann-json libarchive zlib; do
    grep -E "^ +\* $name\[" planned
    mkdir -p "system/$name"
    cp "vcpkg/ports/$name/vcpkg.json" "system/$name"
    "$TOOLS/packaging/bin/python" - "system/$name/vcpkg.json" <<'END'
import json, sys
port = json.load(open(sys.argv[1]))
features = {name: {"description": name} for name in port.get("features", {})}
json.dump({"name": port["name"], "version": "1", "features": features}, open(sys.argv[1], "w"))
END
    echo 'set(VCPKG_POLICY_EMPTY_PACKAGE enabled)' >"system/$name/portfile.cmake"
  done

  "${install[@]}" --overlay-ports=system "dataparallel[$(joined , "${light[@]//_/-}")]"
  rm -r source/include
  configure build -DCMAKE_TOOLCHAIN_FILE="$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake"
  grep "^dataparallel_DIR:PATH=$VCPKG_ROOT/installed" build/CMakeCache.txt
  check_components build
}

"$1"
