#include <dataparallel/load/loader.hpp>
#include <dataparallel/plan/steps.hpp>
#include <dataparallel/records/computed_records.hpp>

#include <support/catch.hpp>

#include <functional>
#include <vector>

TEST_CASE("a resume on too few ranks fails at once, though only a later epoch holds the longest sample") {
    std::vector<int> const lengths{100, 8, 8, 8};
    auto const plan_of = [&](std::uint64_t) { return dp::indices(4) | dp::steps(lengths, {.samples = 2}); };
    auto const resume_for = [&](int epochs) {
        dp::loader_options options{.epochs = epochs, .resume = dp::make_checkpoint(plan_of(0), {.step = 1})};
        options.divide = dp::divide_options{.max_tokens = 32, .max_cp = 4};
        dp::computed_records const records(4, [](dp::index sample) { return sample; });
        return dp::loader(plan_of, records, std::identity(), dp::collect, options).next().has_value();
    };
    CHECK(resume_for(1));
    CHECK_THROWS_WITH(resume_for(2), says("sample 0 has length 100"));
}
