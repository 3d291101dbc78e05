#include "fuzz.hpp"

#include <dataparallel/plan/detail/run_history_text.hpp>

// A checkpoint's checksum would keep nearly all input from this parser.
void fuzz(std::string_view input) {
    std::string const text = dp::detail::history_text(dp::detail::parse_history(input));
    require(dp::detail::history_text(dp::detail::parse_history(text)) == text);
}
