#pragma once

// A whole job on a DP x TP mesh: it builds a cache, loads through the peer cache, and checkpoints after each step.
// Its model is a count of how often each sample of each epoch has been trained on.

#include "injector.hpp"

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/dataparallel.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/peer/peer_cache.hpp>

#include <cstring>
#include <fstream>
#include <optional>
#include <vector>

namespace trainer {

using namespace std::chrono_literals;

inline constexpr std::uint64_t files = 8;
inline constexpr std::uint64_t records_in_file = 20;
inline constexpr std::uint64_t samples = files * records_in_file;
inline constexpr std::uint64_t record_words = 64;
inline constexpr std::uint64_t epochs = 2;
inline constexpr int tp = 2;

// Each leaves room for those before it, so that the first to run out is the nearest to the cause.
inline constexpr auto peer_timeout = 700ms;
inline constexpr auto loader_timeout = 2500ms;
inline constexpr auto comm_timeout = 5000ms;

inline std::string file_name(std::uint64_t file) { return std::to_string(file) + "/records.bin"; }

inline std::vector<std::uint64_t> record_of(dp::index sample) {
    std::vector<std::uint64_t> words(record_words);
    for (std::size_t k = 0; k < words.size(); ++k) words[k] = dp::sample_key(sample, {.draw = k});
    return words;
}

inline std::vector<std::uint64_t> words_of(std::span<std::byte const> record) {
    std::vector<std::uint64_t> words(record.size() / sizeof(std::uint64_t));
    std::memcpy(words.data(), record.data(), record.size());
    return words;
}

struct model {
    std::optional<dp::checkpoint> at;
    std::vector<int> counts = std::vector<int>(epochs * samples);

    static model load(std::filesystem::path const& folder) {
        model saved;
        std::ifstream in(folder / "model");
        if (std::string line; std::getline(in, line)) {
            saved.at = dp::parse_checkpoint(line);
            for (int& count : saved.counts) in >> count;
        }
        return saved;
    }

    void save(std::filesystem::path const& folder, std::string const& checkpoint) const {
        std::ofstream out(folder / "model.new");
        out << checkpoint << '\n';
        for (int const count : counts) out << count << ' ';
        out.close();
        if (!out) throw std::system_error(errno, std::generic_category(), "cannot save the model");
        std::filesystem::rename(folder / "model.new", folder / "model");
    }
};

struct shared_batch {
    std::uint64_t epoch = 0;
    std::vector<dp::index> samples; ///< None for filler.
    std::vector<std::vector<std::uint64_t>> records;
    std::string checkpoint; ///< Empty unless it ends a step.

    void serialize(auto& archive) { archive(epoch, samples, records, checkpoint); }
};

inline dp::plan plan_of(std::uint64_t epoch) {
    return dp::indices(samples) | dp::shuffle({.seed = 7, .epoch = epoch}) |
           dp::batch({.size = 5, .batches_per_step = 4});
}

/// Its stream is unchecked, as users' often are.
inline void write_part(std::uint64_t part, std::filesystem::path const& staging, injector const& faults) {
    std::ofstream out(staging / "records.bin", std::ios::binary);
    for (std::uint64_t k = 0; k < records_in_file; ++k) {
        if (k % 4 == 0) faults.point();
        auto const words = record_of(part * records_in_file + k);
        out.write(reinterpret_cast<char const*>(words.data()), record_words * sizeof(std::uint64_t));
    }
}

using batch_loader = dp::loader<std::pmr::vector<std::vector<std::uint64_t>>>;

/// A forked child throws it to destroy its copies of everything.
struct child_done {};

/// Does what a worker of PyTorch would, and what it should not.
[[noreturn]] inline void be_child(dp::fixed_records const& records, std::optional<batch_loader>& loader,
                                  injector const& faults) {
    bool is_well = true;
    for (dp::index sample = 0; sample < samples; ++sample)
        is_well &= words_of(records.read({sample, 1})[0]) == record_of(sample);
    try {
        if (loader) is_well &= (loader->next(), false);
    } catch (dp::error const& refusal) {
        is_well &= std::string_view(refusal.what()).find("fork") != std::string_view::npos;
    }
    faults.shared().child_result = is_well ? 1 : 2;
    throw child_done();
}

inline void train(dp::any_communicator& comm, std::filesystem::path const& folder, injector const& faults,
                  dp::peer_placement placement, bool in_chunks) {
    dp::mesh const mesh({.tp = tp}, comm);
    auto const replicas = dp::subgroup(comm, mesh, dp::axis::dp);
    dp::sharing_group peers(comm, mesh);
    faults.point();

    auto const data = dp::build_once(
        comm, {.directory = folder / "cache", .key = "records"}, files,
        [&](std::uint64_t part, std::filesystem::path const& staging) { write_part(part, staging, faults); });
    faulty_storage const source{dp::local_storage({.root = data}), faults};
    // There is room for a part of the data only, so the source is read throughout.
    dp::peer_cache cached(comm, source,
                          {.directory = folder / ("node" + std::to_string(comm.rank() % 3)),
                           .capacity = 2 * records_in_file * record_words * sizeof(std::uint64_t),
                           .timeout = peer_timeout,
                           .busy_timeout = peer_timeout,
                           .placement = placement,
                           .keep_remote = in_chunks,
                           .chunk_bytes = (in_chunks ? 4 : records_in_file) * record_words * sizeof(std::uint64_t)});
    dp::fixed_records const records(cached, dp::list_files(source),
                                    {.record_bytes = record_words * sizeof(std::uint64_t)});

    model trained = model::load(folder);
    dp::barrier(comm);
    std::optional<batch_loader> loader;
    if (mesh.owns_loader()) {
        auto const decode = [faults](std::span<std::byte const> record) {
            faults.point();
            return words_of(record);
        };
        loader.emplace(plan_of, records, decode, dp::collect,
                       dp::loader_options{.rank = mesh.data_shard().rank,
                                          .ranks = mesh.data_shard().ranks,
                                          .epochs = epochs,
                                          .resume = trained.at,
                                          .timeout = loader_timeout});
    }
    auto const load = [&](shared_batch& item) {
        auto const batch = loader ? loader->next() : std::nullopt;
        if (!batch) return false;
        item = {.epoch = batch->epoch,
                .samples = {batch->batch.begin(), batch->is_filler() ? batch->batch.begin() : batch->batch.end()},
                .records = {batch->data.begin(), batch->data.end()},
                .checkpoint = batch->ends_step ? dp::to_string(loader->checkpoint()) : ""};
        return true;
    };

    std::vector<int> gradient(trained.counts.size());
    for (shared_batch item; peers.next(item, load);) {
        faults.point();
        if (faults.takes(fault_kind::fork) && ::fork() == 0) be_child(records, loader, faults);
        for (std::size_t k = 0; k < item.samples.size(); ++k)
            // Wrong bytes stay in the model, so that no resume can hide them.
            gradient[item.epoch * samples + item.samples[k]] +=
                item.records[k] == record_of(item.samples[k]) ? 1 : 1000;
        if (item.checkpoint.empty()) continue;
        dp::all_reduce(replicas, gradient, dp::op::sum);
        for (std::size_t k = 0; k < gradient.size(); ++k) trained.counts[k] += std::exchange(gradient[k], 0);
        dp::check_agreement(peers.peers(), trained.counts, "the model");
        if (comm.rank() == 0) trained.save(folder, item.checkpoint);
    }
    cached.close(comm_timeout);
}

} // namespace trainer
