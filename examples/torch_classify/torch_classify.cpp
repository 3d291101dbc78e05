// Trains an embedding classifier to tell a fortune's category, with dynamic batches and gradients averaged over Gloo.
// A run that is stopped resumes on any number of processes, and learns what it would have learnt without the stop.

#include <support/vocabulary.hpp>

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/torch/collectives.hpp>
#include <dataparallel/torch/gloo_backend.hpp>
#include <dataparallel/torch/sampler.hpp>
#include <dataparallel/torch/tensors.hpp>

#include <CLI/CLI.hpp>
#include <torch/data/dataloader.h>
#include <torch/data/datasets/base.h>
#include <torch/serialize/archive.h>
#include <torch/utils.h>

#include <cstdio>
#include <map>

namespace dp = dataparallel;

namespace {

struct settings {
    std::uint64_t epochs = 3;
    std::uint64_t max_steps = dp::no_limit;
    std::filesystem::path checkpoint;
};

/// Texts as numbers of words. Rare words share the number 0.
struct corpus {
    std::vector<std::vector<std::uint32_t>> texts;
    std::vector<std::size_t> lengths;
    std::vector<std::int64_t> categories;
    std::int64_t words = 1;
};

corpus read_corpus() {
    constexpr std::size_t max_words = 5000;
    auto const fortunes = read_fortunes();
    vocabulary const known(fortunes, max_words);
    corpus data;
    data.words = static_cast<std::int64_t>(known.size());
    std::map<std::string, std::int64_t> categories;
    for (auto const& fortune : fortunes) {
        std::vector<std::uint32_t> text = known.tokens_of(fortune.text);
        if (text.empty()) continue;
        data.lengths.push_back(text.size());
        data.texts.push_back(std::move(text));
        data.categories.push_back(categories.try_emplace(fortune.label, std::ssize(categories)).first->second);
    }
    return data;
}

struct example_batch {
    dp::torch_request request;
    dp::token_tensors words;
    torch::Tensor categories;
};

class fortune_dataset : public torch::data::datasets::BatchDataset<fortune_dataset, example_batch, dp::torch_request> {
public:
    explicit fortune_dataset(corpus const& data) : data_(&data) {}

    example_batch get_batch(dp::torch_request request) override {
        dp::token_batch<> words;
        dp::collate(request.batch(), [&](dp::index sample) { return std::span(data_->texts[sample]); }, words);
        std::vector<std::int64_t> categories;
        for (dp::index const sample : request.batch()) categories.push_back(data_->categories[sample]);
        return {std::move(request), dp::as_tensors(std::move(words)), torch::tensor(categories)};
    }

    std::optional<std::size_t> size() const override { return data_->texts.size(); }

private:
    corpus const* data_;
};

/// The sum of a text's word vectors, scaled for its length, under a linear layer.
struct classifier {
    static constexpr std::int64_t width = 32;
    static constexpr double learning_rate = 3;
    static constexpr double max_norm = 0.2; // Of a gradient; a batch of long texts would otherwise derail training.

    explicit classifier(corpus const& data)
        : embedding(torch::randn({data.words, width}) / 10),
          output(torch::randn({width, data.categories.back() + 1}) / 10) {}

    torch::Tensor scores(dp::token_tensors const& words) const {
        auto const mask = words.mask.unsqueeze(2);
        return ((torch::embedding(embedding, words.tokens) * mask).sum(1) / mask.sum(1).sqrt()).matmul(output);
    }

    void descend(dp::any_communicator const& comm) {
        torch::NoGradGuard const no_grad;
        for (auto const& weights : {embedding, output}) {
            dp::all_reduce(comm, weights.grad(), dp::op::mean);
            double const norm = weights.grad().norm().item<double>();
            weights.sub_(weights.grad(), learning_rate * max_norm / std::max(norm, max_norm));
            weights.grad().zero_();
        }
    }

    torch::Tensor embedding;
    torch::Tensor output;
};

/// The weights and the place in the data go into one file, which appears whole or not at all.
void save(std::filesystem::path const& file, classifier const& model, dp::checkpoint const& at) {
    torch::serialize::OutputArchive archive;
    archive.write("embedding", model.embedding);
    archive.write("output", model.output);
    archive.write("at", c10::IValue(dp::to_string(at)));
    archive.save_to(file.string() + ".new");
    std::filesystem::rename(file.string() + ".new", file);
}

std::string load(std::filesystem::path const& file, classifier& model) {
    torch::serialize::InputArchive archive;
    archive.load_from(file.string());
    archive.read("embedding", model.embedding);
    archive.read("output", model.output);
    c10::IValue at;
    archive.read("at", at);
    return at.toStringRef();
}

void train(dp::any_communicator const& comm, settings const& run) {
    corpus const data = read_corpus();
    auto const plan_of = [&](std::uint64_t epoch) {
        return dp::indices(data.texts.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::bucket(data.lengths, {.max_tokens = 1024, .max_samples = 32, .batches_per_step = 6});
    };
    bool const leads = comm.rank() == 0;
    torch::manual_seed(7);
    classifier model(data);

    // Only rank 0 needs to see the file. If it cannot read or write it, every rank throws.
    std::string saved = dp::to_string(dp::make_checkpoint(plan_of(0), {}));
    dp::run_together(comm, [&] {
        if (leads && std::filesystem::exists(run.checkpoint)) saved = load(run.checkpoint, model);
    });
    dp::broadcast(comm, saved);
    for (auto const& weights : {model.embedding, model.output}) {
        dp::broadcast(comm, weights);
        weights.requires_grad_();
    }

    dp::checkpoint at = dp::parse_checkpoint(saved);
    for (std::uint64_t steps = 0; at.epoch < run.epochs && steps < run.max_steps;) {
        auto const whole = plan_of(at.epoch);
        auto const mine = whole | dp::resume(at) | dp::deal({.rank = comm.rank(), .ranks = comm.size()});
        auto const loader = torch::data::make_data_loader(fortune_dataset(data), dp::torch_sampler(mine),
                                                          torch::data::DataLoaderOptions().workers(1));
        double loss_sum = 0;
        for (auto const& [request, words, categories] : *loader) {
            double const share = request.batch().is_filler() ? 0 : 1 / static_cast<double>(request.step().samples());
            auto const loss =
                torch::cross_entropy_loss(model.scores(words), categories, {}, at::Reduction::Sum) * share;
            (loss * comm.size()).backward(); // the average over ranks divides by their number again
            loss_sum += loss.item<double>();
            if (!request.ends_step()) continue;

            model.descend(comm);
            double const mean_loss = dp::all_reduce(comm, std::exchange(loss_sum, 0), dp::op::sum);
            at.step = request.step().number() + 1;
            if (leads && at.step % 20 == 1) std::printf("epoch %lu step %lu loss %.4f\n", at.epoch, at.step, mean_loss);
            if (++steps == run.max_steps) break;
        }
        if (at.step == whole.size()) at = dp::make_checkpoint(plan_of(at.epoch + 1), {.epoch = at.epoch + 1});
        dp::run_together(comm, [&] {
            if (leads && !run.checkpoint.empty()) save(run.checkpoint, model, at);
        });
    }
    if (leads) std::printf("stopped at step %lu of epoch %lu, with %d ranks\n", at.step, at.epoch, comm.size());
}

/// Flags that stand in for a launcher's variables, to start the ranks by hand.
class launch_flags {
public:
    explicit launch_flags(CLI::App& app) {
        app.add_option("--rank", given_["RANK"], "This process's rank, unless a launcher sets it");
        app.add_option("--ranks", given_["WORLD_SIZE"], "Number of processes, unless a launcher sets it");
        app.add_option("--master-address", given_["MASTER_ADDR"], "An address of rank 0's machine [127.0.0.1]");
        app.add_option("--master-port", given_["MASTER_PORT"], "A free port there [29500]");
        app.add_option("--interface", given_["GLOO_SOCKET_IFNAME"], "The network interface that joins the ranks");
    }

    char const* operator()(char const* name) const {
        std::string_view const variable = name;
        if (is_given(name)) return given_.at(name).c_str();
        if (char const* const value = std::getenv(name)) return value;
        if (variable == "RANK" && is_given("WORLD_SIZE")) return launch_rank_.c_str();
        if (variable == "WORLD_SIZE" && is_given("RANK")) return launch_ranks_.c_str();
        if (variable == "MASTER_ADDR") return "127.0.0.1";
        return variable == "MASTER_PORT" ? "29500" : nullptr;
    }

private:
    bool is_given(char const* name) const { return given_.contains(name) && !given_.at(name).empty(); }

    std::map<std::string, std::string> given_;
    std::string launch_rank_ = std::to_string(dp::detect_launch().rank);
    std::string launch_ranks_ = std::to_string(dp::detect_launch().ranks);
};

} // namespace

int main(int argc, char** argv) try {
    settings run;
    CLI::App app("Trains a classifier of fortunes with libtorch. Start one process for each rank.");
    launch_flags flags(app);
    app.option_defaults()->always_capture_default();
    app.add_option("--epochs", run.epochs, "Train until this many epochs are done")->check(CLI::NonNegativeNumber);
    app.add_option("--max-steps", run.max_steps, "Stop after this many steps")
        ->check(CLI::NonNegativeNumber)
        ->default_str("");
    app.add_option("--checkpoint", run.checkpoint, "A file to resume from, if it exists, and to save to");
    CLI11_PARSE(app, argc, argv);

    torch::set_num_threads(1); // the model is small, and ranks may share a machine
    auto const comm = dp::connect({dp::gloo_backend()}, {.environment = flags});
    train(comm, run);
    dp::barrier(comm);
    return EXIT_SUCCESS;
} catch (c10::Error const& problem) {
    std::fprintf(stderr, "error: %s\n", problem.what_without_backtrace());
    return EXIT_FAILURE;
} catch (std::exception const& problem) {
    std::fprintf(stderr, "error: %s\n", problem.what());
    return EXIT_FAILURE;
}
