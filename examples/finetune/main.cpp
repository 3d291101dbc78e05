// Fine-tunes on chats of several turns from Parquet files, with a loss only on the assistant's turns.
// docs/tutorials/finetuning.md walks through it.
//
//   write_chats.py chats
//   finetune chats --ranks 4 --stop-after 20 --save run && finetune chats --ranks 3 --resume run

#include <bigram/model.hpp>
#include <bigram/snapshot.hpp>

#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/format/table.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/train_on.hpp>

#include <support/ranks.hpp>

namespace {

struct settings {
    std::filesystem::path data;
    std::string split;
    std::filesystem::path cache = "finetune-cache";
    std::uint64_t stop_after = dp::no_limit;
    std::filesystem::path save;
    std::filesystem::path resume;
};

/// Tokens below 256 are bytes.
enum special_token : std::int32_t { prompt_starts = 256, answer_starts, turn_ends, vocabulary };

dp::tokenised_sample tokenise_chat(dp::table_row chat) {
    auto const roles = chat.texts("messages.role");
    auto const contents = chat.texts("messages.content");
    dp::tokenised_sample sample;
    for (std::size_t turn = 0; turn < roles.size(); ++turn) {
        bool const is_answer = roles[turn] == "assistant";
        sample.tokens.push_back(is_answer ? answer_starts : prompt_starts);
        std::size_t const first = sample.tokens.size();
        for (char const letter : contents[turn]) sample.tokens.push_back(static_cast<unsigned char>(letter));
        sample.tokens.push_back(turn_ends);
        if (is_answer) sample.trained.push_back({.first = first, .size = sample.tokens.size() - first});
    }
    if (sample.trained.empty()) throw dp::data_error("no turn of this chat has the role 'assistant'");
    return sample;
}

auto feed_chats(dp::any_communicator& comm, settings const& given, std::optional<dp::checkpoint> const& saved) {
    dp::local_storage const disk({.root = given.data});
    dp::table_records const chats(comm, disk, dp::list_files(disk, {.suffix = ".parquet"}), {.directory = given.cache},
                                  {.columns = {"messages.role", "messages.content"}, .split = given.split});
    auto const store = dp::make_token_store(comm, chats, tokenise_chat, {.directory = given.cache, .key = "chat-v1"});
    auto const plan_of = [store](std::uint64_t epoch) {
        return dp::indices(store.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::pack(store.lengths(),
                        {.max_tokens = 512, .batches_per_step = 6, .oversize = dp::oversize::keep_end}) |
               dp::train_on(store.trained_spans());
    };
    return dp::feed(comm, dp::mesh({}, comm), plan_of, store,
                    {.loader = {.epochs = 2, .resume = saved, .data_identity = store.identity()},
                     .denominator = dp::loss_denominator::mean_targets});
}

void train(dp::any_communicator& comm, settings const& given) {
    bigram_model model(comm, dp::mesh({}, comm), vocabulary);
    std::optional<dp::checkpoint> saved;
    if (!given.resume.empty()) {
        snapshot const run = dp::from_rank_zero(comm, [&] { return read_snapshot(given.resume); });
        model.restore(run.values);
        saved = dp::parse_checkpoint(run.checkpoint);
    }

    std::uint64_t steps = 0;
    auto batches = feed_chats(comm, given, saved);
    for (auto const& batch : batches) {
        model.backward(batch.data.tokens, batch.data.labels, batch.weight);
        if (!batch.ends_step) continue;
        double const summed_loss = model.reduce() * batch.step.denominator;
        model.update();
        if (comm.rank() == 0)
            std::printf("epoch %ju step %2ju: %ju chats, %ju targets, loss %.6f\n", std::uintmax_t{batch.step.epoch},
                        std::uintmax_t{batch.step.number}, std::uintmax_t{batch.step.samples},
                        std::uintmax_t{batch.step.targets},
                        summed_loss / std::max(1.0, static_cast<double>(batch.step.targets)));
        if (++steps == given.stop_after) break;
    }

    snapshot const run{to_string(batches.checkpoint()), model.state()};
    if (!given.save.empty()) dp::from_rank_zero(comm, [&] { write_snapshot(given.save, run); });

    double const question = model.loss_on("17+25=?");
    double const answer = model.loss_on("forty-two");
    if (comm.rank() == 0)
        std::printf("loss untrained %.6f, on a question %.6f, on an answer %.6f\n", std::log(double{vocabulary}),
                    question, answer);
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Fine-tunes on chats from Parquet files, with a loss only on the assistant's turns.");
    rank_runner runner(app);
    settings given;
    app.add_option("folder", given.data, "Parquet files with a column 'messages'")
        ->required()
        ->check(CLI::ExistingDirectory);
    app.add_option("--split", given.split, "Which to train on, if the folder has several");
    app.add_option("--cache", given.cache, "Where the tokens are kept")->capture_default_str();
    app.add_option("--stop-after", given.stop_after, "Steps to take")->check(CLI::PositiveNumber);
    app.add_option("--save", given.save, "Write the model and its checkpoint to this file at the end");
    app.add_option("--resume", given.resume, "Go on from a saved file, on any number of ranks");
    CLI11_PARSE(app, argc, argv);
    return runner.run([&](dp::any_communicator& comm) { train(comm, given); });
}
