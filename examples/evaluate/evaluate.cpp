// Distributed evaluation that is exact: every held-out text counts once, whatever the number of ranks.
//   evaluate --ranks 7        evaluate --backend shm        mpirun -n 3 evaluate

#include <dataparallel/dataparallel.hpp>

#include <support/fortunes.hpp>
#include <support/ranks.hpp>

#include <cstdio>
#include <map>
#include <unordered_map>

namespace {

/// A stand-in for a trained model: each word votes for the labels that it was seen with, and rare words count most.
class word_votes {
public:
    void learn(labelled_text const& sample) {
        for (auto const& word : words_of(sample.text)) ++seen_[word][sample.label];
    }

    std::string predict(std::string const& text) const {
        std::map<std::string, double> votes{{"unknown", 0}};
        for (auto const& word : words_of(text)) {
            auto const labels = seen_.find(word);
            if (labels == seen_.end()) continue;
            double total = 0;
            for (auto const& [label, times] : labels->second) total += times;
            for (auto const& [label, times] : labels->second) votes[label] += times / (total * total);
        }
        return std::ranges::max_element(votes, {}, [](auto const& vote) { return vote.second; })->first;
    }

private:
    std::unordered_map<std::string, std::map<std::string, double>> seen_;
};

void evaluate(dp::any_communicator& comm) {
    word_votes model;
    std::vector<labelled_text> held_out;
    int number = 0;
    for (auto const& sample : read_fortunes()) ++number % 10 == 0 ? held_out.push_back(sample) : model.learn(sample);
    dp::check_agreement(comm, held_out.size(), "the number of held-out texts");

    // All ranks get equally many entries, so a model that communicates stays in step. Filler weighs nothing.
    auto const mine = dp::indices(held_out.size()) | dp::shard({.rank = comm.rank(), .ranks = comm.size()});
    std::vector<std::string> predictions;
    std::map<std::string, int> totals{{"texts", 0}, {"right", 0}};
    for (std::size_t k = 0; k < mine.size(); ++k) {
        auto const& sample = held_out[mine[k]];
        predictions.push_back(model.predict(sample.text));
        if (mine.is_filler(k)) continue;
        totals["texts"] += 1;
        totals["right"] += predictions.back() == sample.label ? 1 : 0;
    }

    dp::all_reduce(comm, totals, dp::op::sum);
    auto const all = dp::all_gather_in_order(comm, mine, predictions);
    dp::on_rank_zero(comm, [&] {
        std::printf("%d of %d texts right\n", totals["right"], totals["texts"]);
        for (std::size_t text = 0; text < all.size(); text += 301)
            std::printf("text %4zu  is %-14s predicted %s\n", text, held_out[text].label.c_str(), all[text].c_str());
    });
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Evaluates a text classifier on several ranks");
    rank_runner ranks(app);
    CLI11_PARSE(app, argc, argv);
    return ranks.run(evaluate);
}
