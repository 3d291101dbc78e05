#include "fuzz.hpp"

#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/storage/storage.hpp>

#include <filesystem>
#include <map>
#include <unordered_set>
#include <variant>

void fuzz(std::string_view input) {
    using object = std::vector<std::variant<std::monostate, std::optional<bool>, dp::file_info, std::filesystem::path,
                                            std::map<std::string, std::vector<float>>, std::unordered_set<int>>>;
    if (input.starts_with("dpob")) return void(dp::from_bytes<object>(std::as_bytes(std::span(input))));
    // The others get a right header, or none would pass the checksum.
    auto const framed = dp::detail::with_header(input, dp::detail::signature_of<object>());
    auto const bytes = dp::to_bytes(dp::from_bytes<object>(framed));
    require(dp::to_bytes(dp::from_bytes<object>(bytes)) == bytes);
}
