// Trains a classifier on Fashion-MNIST stored sorted by label, with five kinds of shuffling, and draws their accuracy.

#include "chart.hpp"
#include "sorted_data.hpp"

#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/storage/hdfs.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/progress.hpp>
#include <support/ranks.hpp>

#include <cstdio>

namespace {

struct settings {
    std::string data = "fashion-sorted";
    std::string original = debian_fashion_folder;
    dp::hdfs_storage_options hdfs;
    std::string svg = "fashion.svg";
    std::vector<std::string> only;
    int epochs = 5;
    int seeds = 1;
    int buffer_blocks = 12;
};

struct method {
    shuffling how;
    char const* name;
};
constexpr std::array methods{method{shuffling::none, "none"}, method{shuffling::blocks_only, "blocks"},
                             method{shuffling::corgipile, "corgipile"}, method{shuffling::stratified, "stratified"},
                             method{shuffling::full, "full"}};
constexpr std::array titles{"no shuffle", "blocks only", "CorgiPile", "stratified", "full shuffle"};
constexpr std::uint64_t tests_per_epoch = 4;

struct training {
    dp::any_communicator comm;
    dp::fixed_records records;
    std::vector<picture> test; ///< Only on rank 0.
    std::uint64_t epochs;

    /// Adds the accuracies of one run to `sums`, and returns how often this rank read from the storage.
    std::uint64_t run(shuffling how, epoch_shape shape, std::string const& title, std::vector<double>& sums) const {
        auto const plan_of = [=, size = records.size()](std::uint64_t epoch) {
            return plan_epoch(size, how, shape, epoch);
        };
        dp::loader loader(plan_of, records, decode_picture, dp::collect,
                          {.rank = comm.rank(), .ranks = comm.size(), .epochs = epochs});
        std::uint64_t const steps = plan_of(0).size();
        progress_bar bar(title, epochs * steps, comm.rank() == 0);
        classifier model;
        std::size_t tests = 0;
        for (auto const& batch : loader) { // There is a lane for each rank, so each batch ends a step.
            if (!batch.is_filler())
                for (picture const& shown : batch.data) model.learn(shown);
            dp::all_reduce(comm, model.gradient(), dp::op::sum);
            model.update(batch.step.samples(), batch.epoch);

            std::uint64_t const done = batch.epoch * steps + batch.step.number() + 1;
            for (; !test.empty() && tests < done * tests_per_epoch / steps; ++tests)
                sums[tests] += model.accuracy(test);
            bar.show(done);
        }
        return loader.stats().reads;
    }
};

dp::any_storage open_storage(dp::any_communicator& comm, settings const& given) {
    if (!given.hdfs.host.empty()) {
        auto options = given.hdfs;
        options.root = given.data;
        return dp::hdfs_storage(options);
    }
    dp::run_together(comm, [&] {
        if (comm.rank() == 0) store_sorted(given.original, given.data);
    });
    return dp::local_storage({.root = given.data});
}

void compare(dp::any_communicator& comm, settings const& given) {
    auto const storage = open_storage(comm, given);
    training const job{comm, open_pictures(storage, "train.bin"),
                       comm.rank() == 0 ? read_pictures(open_pictures(storage, "test.bin")) : std::vector<picture>(),
                       static_cast<std::uint64_t>(given.epochs)};
    epoch_shape shape{.lanes = static_cast<std::uint64_t>(comm.size()),
                      .buffer_blocks = static_cast<std::uint64_t>(given.buffer_blocks)};
    std::vector<curve> curves;
    if (comm.rank() == 0) std::printf("%-14s %9s %15s\n", "shuffling", "accuracy", "reads an epoch");
    for (auto const [how, name] : methods) {
        if (!given.only.empty() && std::ranges::count(given.only, name) == 0) continue;
        curve mean{titles.at(static_cast<std::size_t>(how)), std::vector<double>(job.epochs * tests_per_epoch)};
        std::uint64_t reads = 0;
        for (shape.seed = 0; std::cmp_less(shape.seed, given.seeds); ++shape.seed)
            reads += job.run(how, shape, mean.name, mean.accuracy);
        for (double& value : mean.accuracy) value /= given.seeds;
        auto const all_reads = static_cast<double>(dp::all_reduce(comm, reads, dp::op::sum));
        if (comm.rank() == 0)
            std::printf("%-14s %8.1f%% %15.0f\n", mean.name.c_str(), mean.accuracy.back(),
                        all_reads / given.seeds / given.epochs);
        curves.push_back(std::move(mean));
    }
    if (comm.rank() != 0) return;
    std::ostringstream subtitle;
    subtitle << "Softmax regression. Ranks: " << comm.size() << ". Each has a buffer of " << given.buffer_blocks
             << " blocks of 100 pictures, out of " << job.records.size() << " pictures. Seeds averaged: " << given.seeds
             << '.';
    if (!(std::ofstream(given.svg) << accuracy_chart("Fashion-MNIST stored sorted by label", subtitle.str(), curves,
                                                     given.epochs)
                                   << std::flush))
        throw dp::storage_error("cannot write " + given.svg + "; choose another place with --svg");
    std::printf("wrote %s\n", given.svg.c_str());
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app(
        "Trains on Fashion-MNIST stored sorted by label, with five kinds of shuffling, and draws their accuracy.");
    app.option_defaults()->always_capture_default();
    rank_runner const ranks(app, 2);
    settings given;
    std::uint16_t port = 9870;
    std::vector<std::string> names;
    std::ranges::transform(methods, std::back_inserter(names), &method::name);
    auto* const data =
        app.add_option("--data", given.data, "Folder of train.bin and test.bin; a local one is made if missing");
    app.add_option("--original", given.original, "Folder of the four .gz files that it is made from");
    auto* const host = app.add_option("--hdfs-host", given.hdfs.host, "Read --data from this NameNode")->needs(data);
    app.add_option("--hdfs-port", port, "Its web port")->needs(host);
    app.add_option("--hdfs-user", given.hdfs.user, "The user to read as")->needs(host);
    app.add_option("--svg", given.svg, "Where to write the chart");
    app.add_option("--only", given.only, "Train with just these kinds of shuffling")
        ->check(CLI::IsMember(names))
        ->default_str("");
    app.add_option("--epochs", given.epochs, "Epochs of each run")->check(CLI::Range(1, 1000));
    app.add_option("--seeds", given.seeds, "Runs to average")->check(CLI::Range(1, 1000));
    app.add_option("--buffer-blocks", given.buffer_blocks, "Blocks of 100 pictures in each rank's buffer")
        ->check(CLI::Range(1, 1'000'000));
    CLI11_PARSE(app, argc, argv);
    given.hdfs.port = port;
    return ranks.run([&](dp::any_communicator& comm) { compare(comm, given); });
}
