#include "fuzz.hpp"

#include <dataparallel/plan/checkpoint_text.hpp>

void fuzz(std::string_view input) {
    dp::checkpoint const at = dp::parse_checkpoint(input);
    std::string const text = dp::to_string(at);
    require(dp::parse_checkpoint(text) == at && dp::to_string(dp::parse_checkpoint(text)) == text);
}
