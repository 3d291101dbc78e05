// Distributed evaluation that is exact: every held-out text counts once, whatever the number of ranks.
//   evaluate --ranks 7        evaluate --backend shm        mpirun -n 3 evaluate

#include <dataparallel/dataparallel.hpp>

#include <support/fortunes.hpp>
#include <support/ranks.hpp>

#include <algorithm>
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

    // All ranks get equally many batches, so a model that communicates stays in step. Filler has no results.
    auto const plan = dp::indices(held_out.size()) | dp::batch({.size = 16, .batches_per_step = comm.size()});
    dp::batch_results<std::string> mine;
    for (auto const step : plan | dp::deal({.rank = comm.rank(), .ranks = comm.size()})) {
        for (auto const batch : step) {
            std::vector<std::string> predictions;
            for (dp::index const text : batch) predictions.push_back(model.predict(held_out[text].text));
            mine.add(batch, predictions);
        }
    }

    // Every rank throws unless each text of the plan has exactly one result.
    auto const all = dp::all_gather_in_order(comm, plan, mine);
    dp::on_rank_zero(comm, [&] {
        auto const is_right = [&](auto const& result) { return result.value == held_out[result.sample].label; };
        std::printf("%td of %zu texts right\n", std::ranges::count_if(all, is_right), all.size());
        for (std::size_t text = 0; text < all.size(); text += 301)
            std::printf("text %4zu  is %-14s predicted %s\n", text, held_out[text].label.c_str(),
                        all[text].value.value_or("nothing").c_str());
    });
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Evaluates a text classifier on several ranks");
    rank_runner ranks(app);
    CLI11_PARSE(app, argc, argv);
    return ranks.run(evaluate);
}
