#include "cluster.hpp"

TEST_CASE("the vector kernel gives xxHash's value at any alignment") {
    namespace peer = dp::detail::peer;
    for (std::size_t shift = 0; shift < 70; ++shift) {
        auto const bytes = shift == 0 ? std::string(peer::block_size, '\xff') : noise(peer::block_size + shift, shift);
        auto const block = bytes_of(bytes).subspan(shift);
        REQUIRE(peer::hash_block(block) == XXH3_64bits(block.data(), block.size()));
    }
}

TEST_CASE("any range is right by every path") {
    static constexpr std::size_t block = dp::detail::peer::block_size;
    std::size_t const size = GENERATE(std::size_t{1}, block, 35 * block + 5);
    bool const fits = GENERATE(true, false);
    cluster job;
    job.start({0, 0, 1}, {.capacity = fits ? size : std::max<std::size_t>(1, size - 1)});
    auto const name = name_at_home(job[0], job[0].serving_rank());
    auto const content = noise(size, 1);
    job.source.write(name, content);
    std::set<std::size_t> edges{0, size - 1, size};
    for (auto const edge : {std::size_t{1}, block - 1, block, block + 1, 17 * block, 35 * block})
        if (edge < size) edges.insert(edge);
    for (auto const& rank : job.ranks)
        for (auto const first : edges)
            for (auto last = edges.find(first); last != edges.end(); ++last)
                REQUIRE((read_part(*rank, name, first, *last - first) == content.substr(first, *last - first)));
    if (fits) CHECK(job.source.stats().bytes == size);
}

TEST_CASE("an object larger than one request arrives whole", "[slow]") {
    cluster job;
    job.start({0, 1});
    auto const name = name_at_home(job[0], 1);
    auto const content = noise(dp::detail::peer::max_request_size + 70'001, 2);
    job.source.write(name, content);
    CHECK((read_part(job[0], name, 3, content.size() - 3) == std::string_view(content).substr(3)));
    CHECK(job.source.stats().bytes == content.size());
    CHECK_THROWS_WITH(read_part(job[0], name, 1, content.size()), says("too few"));
}
