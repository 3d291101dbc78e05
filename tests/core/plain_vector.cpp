#include <dataparallel/core/detail/plain_vector.hpp>
#include <dataparallel/core/random.hpp>

#include <support/catch.hpp>

#include <algorithm>
#include <new>
#include <utility>
#include <vector>

TEST_CASE("a plain_vector does what a std::vector does") {
    struct odd_size {
        char letters[3];
        bool operator==(odd_size const&) const = default;
    };
    dp::detail::random_stream random(1);
    dp::detail::plain_vector<odd_size> ours;
    std::vector<odd_size> theirs;
    for (int turn = 0; turn < 2000; ++turn) {
        odd_size const value{{static_cast<char>(random.below(100)), 1, 2}};
        std::uint64_t const choice = random.below(20);
        if (choice == 0) {
            ours.resize(value.letters[0] % 2 == 0 ? 0 : random.below(300), value);
            theirs.resize(ours.size(), value);
        } else if (choice == 1) {
            auto copy = ours;
            ours.clear();
            ours = std::move(copy);
        } else if (choice == 2) {
            ours.reserve(random.below(500));
        } else if (choice == 3 && !theirs.empty()) {
            ours.pop_back();
            theirs.pop_back();
        } else if (choice == 4 && !theirs.empty()) {
            ours.push_back(ours[0]);
            theirs.push_back(theirs[0]);
        } else {
            ours.push_back(value);
            theirs.push_back(value);
        }
        REQUIRE(std::ranges::equal(ours, theirs));
    }
    CHECK_THROWS_AS(ours.resize(~std::size_t{0} / 2), std::bad_alloc);
    CHECK(std::ranges::equal(ours, theirs));
}
