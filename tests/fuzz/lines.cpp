#include "fuzz.hpp"

#include <dataparallel/format/lines.hpp>
#include <dataparallel/testing/memory_storage.hpp>

/// The first byte says where to cut the rest into two files, and the search into two parts.
void fuzz(std::string_view input) {
    if (input.empty()) return;
    auto const text = input.substr(1);
    std::size_t const cut = static_cast<unsigned char>(input[0]);
    auto const head = text.substr(0, cut % 16);
    dp::testing::memory_storage from;
    from.write("a", head);
    from.write("b", text.substr(head.size()));
    dp::line_records const records(from, from.list(""));
    auto const block = records.read({0, records.size()});

    std::size_t next = 0;
    for (auto rest : {head, text.substr(head.size())}) {
        for (; !rest.empty(); rest.remove_prefix(std::min(rest.find('\n'), rest.size() - 1) + 1)) {
            auto const line = dp::detail::bare_line(rest);
            if (line.find_first_not_of(" \t\r") == line.npos) continue;
            require(next < records.size() && block[next] == line);
            ++next;
        }
    }
    require(next == records.size());

    auto const scan = [&](std::uint64_t first, std::uint64_t end, std::vector<std::uint64_t>& starts) {
        dp::detail::line_scan(records, records.files()[1], true, dp::no_limit).run(first, end, head.size(), starts);
    };
    auto const middle = std::min<std::uint64_t>(cut / 16, records.files()[1].size);
    std::vector<std::uint64_t> parts;
    scan(0, middle, parts);
    scan(middle, records.files()[1].size, parts);
    require(std::ranges::equal(parts, records.index_of(1)));

    // As an unpacker gives it, in pieces of any size.
    auto const second = text.substr(head.size());
    next = records.records_of(1).first;
    auto const take = [&](dp::detail::found_line const& line) {
        require(next < records.size());
        require(block[next++] == second.substr(line.bare.offset, line.bare.size));
    };
    dp::detail::line_splitter lines(records, records.files()[1], true, dp::no_limit);
    while (lines.position() < second.size()) lines.add(second.substr(lines.position(), 1 + cut / 16), take);
    lines.finish(take);
    require(next == records.size());
}
