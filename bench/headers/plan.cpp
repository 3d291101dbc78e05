// The file whose compile time is measured. compile_time.sh also puts wider headers in place of these two.

#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>

namespace dp = dataparallel;

dp::plan packed(std::vector<int> const& lengths) {
    return dp::indices(lengths.size()) | dp::shuffle({.seed = 7}) | dp::pack(lengths, {.max_tokens = 8192});
}
