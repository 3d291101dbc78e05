// The file whose compile time is measured.

#include <dataparallel/dataparallel.hpp>

namespace dp = dataparallel;

dp::plan packed(std::vector<int> const& lengths) {
    return dp::indices(lengths.size()) | dp::shuffle({.seed = 7}) | dp::pack(lengths, {.max_tokens = 8192});
}
