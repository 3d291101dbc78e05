#include "corpus.hpp"

#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/prompts.hpp>

#include <array>
#include <cstdlib>
#include <memory_resource>
#include <new>

namespace {
thread_local std::size_t allocations = 0;
} // namespace

// Out of line, or g++ takes the `free` of a pointer from `new` for a mistake.
[[gnu::noinline]] void* operator new(std::size_t bytes, std::nothrow_t const& /*tag*/) noexcept {
    ++allocations;
    return std::malloc(std::max<std::size_t>(bytes, 1));
}
[[gnu::noinline]] void* operator new(std::size_t bytes) {
    if (void* const memory = operator new(bytes, std::nothrow)) return memory;
    throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE("collating and slicing allocate nothing for a batch") {
    auto const texts = counting({30, 7, 12, 64, 1, 19, 40, 3, 22, 9});
    auto const plan = dp::indices(texts.size()) | dp::pack(lengths_in(texts), {.max_tokens = 64, .multiple_of = 4}) |
                      dp::mask_prompts(ints(texts.size(), 1));
    batch32 whole;
    batch32 slice;
    std::array<std::int32_t, 64> tokens{};
    auto const allocations_in_an_epoch = [&] {
        std::size_t const before = allocations;
        for (auto const step : plan) {
            dp::collate(step[0], lookup_in(texts), dp::token_buffers<std::int32_t>{.tokens = tokens});
            dp::collate(step[0], lookup_in(texts), whole, {.end_of_document = 20});
            dp::cp_slice(whole, slice, {.rank = 1, .ranks = 2}, {.scope = dp::cp_scope::row});
        }
        return allocations - before;
    };
    CHECK(allocations_in_an_epoch() > 0);
    CHECK(allocations_in_an_epoch() == 0);
}

TEST_CASE("a token_batch takes all its memory from the user's allocator") {
    std::array<std::byte, 4096> pinned{};
    std::pmr::monotonic_buffer_resource memory(pinned.data(), pinned.size(), std::pmr::null_memory_resource());
    auto const texts = counting({5, 3});
    std::size_t const before = allocations;
    dp::token_batch<std::int32_t, std::pmr::polymorphic_allocator<>> out(&memory);
    dp::collate(texts, out);
    std::size_t const after = allocations;
    CHECK(after == before);
    CHECK(out.tokens.size() == 10);
}

TEST_CASE("a batch_allocator takes aligned memory from its resource, and leaves it as it is") {
    alignas(64) std::array<std::int32_t, 256> pinned{};
    pinned.fill(77);
    std::pmr::monotonic_buffer_resource memory(&pinned[1], 1000, std::pmr::null_memory_resource());
    dp::token_batch<std::int32_t, dp::batch_allocator<>> out(&memory);
    out.tokens.resize(3);
    CHECK(out.tokens.data() == &pinned[16]);
    CHECK(std::ranges::count(pinned, 77) == 256);

    dp::collate(counting({3}), out, {.arrays = {.labels = true}});
    decltype(out) moved;
    moved = std::move(out);
    CHECK(moved.tokens.data() == &pinned[16]);
    CHECK(std::ranges::equal(moved.labels, ints{11, 12, ignored}));
    CHECK(decltype(out)(moved).tokens.get_allocator().resource() == std::pmr::get_default_resource());
}
