#include "fuzz.hpp"

#include <dataparallel/stream/stream_checkpoint.hpp>

void fuzz(std::string_view input) {
    dp::stream_checkpoint const at = dp::parse_stream_checkpoint(input);
    require(dp::parse_stream_checkpoint(dp::to_string(at)) == at);
}
