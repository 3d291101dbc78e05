// The C++ side of feed.py, which runs it: bench_python_feed FOLDER MAX_TOKENS WORKERS EPOCHS prints tokens a second.

#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/format/tokens.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

int main(int argc, char** argv) try {
    namespace dp = dataparallel;
    std::vector<std::string> const arguments(argv + 1, argv + argc);
    dp::mapped_storage const disk({.root = arguments.at(0)});
    dp::token_records<> const source(disk, {disk.stat("tokens.npy")}, {.end_of_document = 0});
    auto const plan_of = [&, max_tokens = std::stoull(arguments.at(1))](std::uint64_t epoch) {
        return dp::indices(source.size()) | dp::shuffle({.seed = 1, .epoch = epoch}) |
               dp::pack(source.lengths(), {.max_tokens = max_tokens, .batches_per_step = 8});
    };
    dp::feed_options const options{
        .loader = {.epochs = std::stoull(arguments.at(3)), .workers = std::stoull(arguments.at(2))}};

    auto const start = std::chrono::steady_clock::now();
    std::uint64_t tokens = 0;
    for (auto const& batch : dp::feed(dp::single_communicator(), dp::mesh(), plan_of, source,
                                      dp::collate_tokens<>{{.preset = dp::preset::hugging_face}}, options))
        tokens += batch.data.tokens.size();
    std::chrono::duration<double> const taken = std::chrono::steady_clock::now() - start;
    std::cout << static_cast<double>(tokens) / taken.count() << '\n';
} catch (std::exception const& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
}
