#include "fuzz.hpp"

#include <dataparallel/format/tokens.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <algorithm>

/// The first byte is `token_bytes`, and the second the end of a document.
void fuzz(std::string_view input) {
    if (input.size() < 2) return;
    auto const width = static_cast<unsigned char>(input[0]);
    auto const end = static_cast<unsigned char>(input[1]);
    dp::testing::memory_storage from;
    from.write("a", input.substr(2));
    dp::token_records const text(from, from.list(""), {.token_bytes = width});
    dp::token_records const documents(from, from.list(""), {.token_bytes = width, .end_of_document = end});
    auto const block = documents.read({0, documents.size()});
    std::vector<std::int32_t> joined;
    for (std::size_t k = 0; k < documents.size(); ++k) {
        auto const tokens = block[k];
        require(tokens.size() == documents.lengths()[k] && !tokens.empty());
        require(std::ranges::count(tokens.first(tokens.size() - 1), end) == 0);
        require(tokens.back() == end || k + 1 == documents.size());
        joined.insert(joined.end(), tokens.begin(), tokens.end());
    }
    require(text.size() == 0 ? joined.empty() : std::ranges::equal(text.read({0, 1})[0], joined));
}
