// Trains an image classifier from WebDataset shards. docs/tutorials/shards.md walks through it.
//
//   write_shards.py fashion
//   shards fashion --ranks 4 --stop-after 100 --save run && shards fashion --ranks 3 --resume run

#include "model.hpp"

#include <dataparallel/collate/arrays.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/records.hpp>

#include <support/ranks.hpp>

#include <charconv>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <limits>

namespace {

struct settings {
    std::filesystem::path data;
    std::uint64_t epochs = 2;
    std::uint64_t stop_after = dp::no_limit;
    std::filesystem::path save;
    std::filesystem::path resume;
};

struct picture {
    std::vector<float> pixels;
    std::int64_t label = 0;
};

/// A real job calls its JPEG or FLAC library here.
picture decode(dp::tar_sample const& sample) {
    constexpr std::string_view header = "P5\n28 28\n255\n";
    std::string_view const image = sample.text("pgm");
    if (!image.starts_with(header) || image.size() != header.size() + linear_classifier::inputs)
        throw dp::data_error("the image is no PGM of 28 by 28 pixels");
    picture made{.pixels = {}, .label = -1};
    std::string_view const label = sample.text("cls");
    std::from_chars(label.data(), label.data() + label.size(), made.label);
    if (made.label < 0 || made.label > 9) throw dp::data_error("the class is no number from 0 to 9");
    for (char const grey : image.substr(header.size()))
        made.pixels.push_back(static_cast<float>(static_cast<unsigned char>(grey)) / 255 - 0.25F);
    return made;
}

dp::feed<dp::array_batch> feed_from(dp::any_communicator& comm, std::filesystem::path const& data,
                                    std::string const& part, dp::loader_options const& options) {
    dp::local_storage const disk({.root = data / part});
    dp::tar_records const samples(comm, disk, dp::list_files(disk, {.suffix = ".tar"}), {.directory = data / "index"});
    auto const plan_of = [size = samples.size()](std::uint64_t epoch) {
        return dp::indices(size) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::batch({.size = 8, .batches_per_step = 12});
    };
    dp::collate_arrays const collation(
        dp::stacked("image", [](picture const& one) { return dp::shaped(one.pixels, {28, 28}); }),
        dp::stacked("label", &picture::label));
    return {comm, dp::mesh({}, comm), plan_of, samples, decode, collation, {.loader = options, .averaged_over = 1}};
}

struct saved_run {
    dp::checkpoint place;
    std::vector<float> weights;

    void serialize(auto& archive) { archive(place, weights); }
};

/// The weights and the checkpoint are one file, which replaces the old one whole, so they never disagree.
void write_run(std::filesystem::path const& path, saved_run const& run) {
    std::filesystem::path const unfinished = path.string() + ".part";
    std::ofstream file(unfinished);
    file << to_string(run.place) << '\n' << std::setprecision(std::numeric_limits<float>::max_digits10);
    for (float const weight : run.weights) file << weight << '\n';
    file.close();
    if (!file) throw std::runtime_error("cannot write " + unfinished.string());
    std::filesystem::rename(unfinished, path);
}

saved_run read_run(std::filesystem::path const& path) {
    std::ifstream file(path);
    std::string place;
    std::getline(file, place);
    std::vector<float> weights = linear_classifier().weights;
    for (float& weight : weights) file >> weight;
    if (!file) throw std::runtime_error("cannot read a whole run from " + path.string());
    return {dp::parse_checkpoint(place), weights};
}

void evaluate(dp::any_communicator& comm, settings const& given, linear_classifier const& model) {
    std::uint64_t right = 0;
    std::uint64_t all = 0;
    for (auto const& batch : feed_from(comm, given.data, "test", {})) {
        if (batch.is_filler) continue;
        right += model.count_right(batch.data.values<float>("image"), batch.data.values<std::int64_t>("label"));
        all += batch.data.size();
    }
    right = dp::all_reduce(comm, right, dp::op::sum);
    all = dp::all_reduce(comm, all, dp::op::sum);
    if (comm.rank() == 0) std::printf("%ju of %ju test images are right\n", std::uintmax_t{right}, std::uintmax_t{all});
}

void train(dp::any_communicator& comm, settings const& given) {
    linear_classifier model;
    dp::loader_options options{.epochs = given.epochs};
    if (!given.resume.empty()) {
        saved_run const saved = dp::from_rank_zero(comm, [&] { return read_run(given.resume); });
        model.weights = saved.weights;
        options.resume = saved.place;
    }

    auto batches = feed_from(comm, given.data, "train", options);
    std::uint64_t steps = 0;
    for (auto const& batch : batches) {
        model.backward(batch.data.values<float>("image"), batch.data.values<std::int64_t>("label"), batch.weight);
        if (!batch.ends_step) continue;
        model.update(comm);
        if (++steps == given.stop_after) break;
    }

    if (comm.rank() == 0) std::printf("%ju steps on %d ranks\n", std::uintmax_t{steps}, comm.size());
    if (!given.save.empty())
        dp::from_rank_zero(comm, [&] { write_run(given.save, {batches.checkpoint(), model.weights}); });
    evaluate(comm, given, model);
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Trains an image classifier from WebDataset shards.");
    rank_runner runner(app);
    settings given;
    app.add_option("folder", given.data, "What write_shards.py wrote")->required()->check(CLI::ExistingDirectory);
    app.add_option("--epochs", given.epochs, "Passes over the images")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    app.add_option("--stop-after", given.stop_after, "Steps to take")->check(CLI::PositiveNumber);
    app.add_option("--save", given.save, "Write the model and its checkpoint to this file at the end");
    app.add_option("--resume", given.resume, "Go on from a saved file, on any number of ranks");
    CLI11_PARSE(app, argc, argv);
    return runner.run([&](dp::any_communicator& comm) { train(comm, given); });
}
