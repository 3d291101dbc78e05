#include "cluster.hpp"

#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>

namespace {

constexpr std::size_t corpus_samples = 120;

std::string text_of_sample(dp::index sample) { return std::to_string(sample) + std::string(100 + sample, 'x'); }

/// Returns how many samples of two epochs came right.
template <class Records, class AsText>
std::size_t load_two_epochs(dp::any_communicator& comm, Records const& records, AsText const& as_text) {
    auto const plan_of = [](std::uint64_t epoch) -> dp::plan {
        return dp::indices(corpus_samples) | dp::shuffle({.seed = 3, .epoch = epoch}) |
               dp::batch({.size = 5, .batches_per_step = 4});
    };
    dp::loader batches(plan_of, records, as_text, dp::collect,
                       {.rank = comm.rank(), .ranks = comm.size(), .epochs = 2});
    std::size_t right = 0;
    while (auto const batch = batches.next())
        for (std::size_t k = 0; k < batch->data.size(); ++k)
            right += batch->data[k] == text_of_sample(batch->batch[k]) ? 1U : 0U;
    return right;
}

} // namespace

TEST_CASE("Megatron files, lines and tar load through chunks, and the job reads each byte of them once") {
    cluster job;
    job.way = {GENERATE(dp::peer_placement::home, dp::peer_placement::first_reader), 3000};
    auto const root = job.scratch / "source";
    std::filesystem::create_directories(root);
    dp::megatron_writer<std::uint16_t> writer(root / "corpus");
    std::string lines;
    for (dp::index sample = 0; sample < corpus_samples; ++sample) {
        auto const text = text_of_sample(sample);
        writer.add_document(std::vector<std::uint16_t>(text.begin(), text.end()));
        lines += text + '\n';
        write_file(job.scratch / "members" / (std::to_string(1000 + sample) + ".txt"), text);
    }
    writer.finish();
    write_file(root / "corpus.txt", lines);
    REQUIRE(std::system(("cd '" + (job.scratch / "members").string() + "' && tar cf ../source/corpus.tar *").c_str()) ==
            0);

    dp::local_storage const source({.root = root});
    std::atomic<std::size_t> right = 0;
    std::atomic<std::uint64_t> fetched = 0;
    dp::testing::run_ranks(4, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, source, job.options_for(comm.rank() % 3, {.capacity = 1 << 20}));
        auto const files = [&](char const* suffix) { return dp::list_files(cache, {.suffix = suffix}); };
        auto const as_text = [](auto const& record) { return std::string(record.begin(), record.end()); };
        right += load_two_epochs(comm, dp::megatron_records(cache, "corpus"), as_text);
        right += load_two_epochs(
            comm, dp::line_records(comm, cache, files(".txt"), {.directory = job.scratch / "index"}), as_text);
        right += load_two_epochs(comm, dp::tar_records(cache, files(".tar")),
                                 [](dp::tar_sample const& sample) { return std::string(sample.text("txt")); });
        cache.close();
        fetched += cache.stats().fetched.bytes;
    });
    CHECK(right == corpus_samples * 2 * 3);
    std::uint64_t stored = 0;
    for (auto const& file : source.list("")) stored += file.size;
    CHECK(fetched <= stored);
}
