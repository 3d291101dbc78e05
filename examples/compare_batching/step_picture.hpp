#pragma once

#include <support/svg.hpp>

#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/stats.hpp>

#include <algorithm>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace dp = dataparallel;

struct strategy {
    std::string name;
    dp::dealt_view steps;
    /// The ranks that each of the view's stands for, under a fixed context-parallel size.
    std::uint64_t cp = 1;
    dp::plan_stats stats{};
};

/// Draws the first step of each strategy: a row for each rank, with a bar as wide as the budget for each batch.
class step_picture {
public:
    static constexpr std::uint64_t max_ranks = 16;
    static constexpr std::uint64_t max_slots = 16;

    step_picture(std::ostream& out, std::uint64_t max_tokens, std::uint64_t ranks)
        : out_(out), max_tokens_(static_cast<double>(max_tokens)), ranks_(ranks) {}

    /// `title` is UTF-8.
    void draw(std::string const& title, std::vector<strategy> const& strategies) {
        std::uint64_t const shown = std::min(ranks_, max_ranks);
        auto const height = 70 + static_cast<double>(strategies.size()) * (34 + row * static_cast<double>(shown));
        out_ << R"(<svg xmlns="http://www.w3.org/2000/svg" width="800" height=")" << height
             << R"(" font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>)" << '\n';
        text(10, 22, title + (shown < ranks_ ? "; the first " + std::to_string(shown) + " ranks" : ""), true);
        double x = margin;
        for (auto const& [colour, meaning] : {std::pair{token_colour, "a sample's tokens"},
                                              {shared_colour, "its part of a spread one"},
                                              {padding_colour, "padding"},
                                              {unused_colour, "unused budget"},
                                              {filler_colour, "filler"}}) {
            box(x, 34, 20, colour);
            text(x + 26, 44, meaning);
            x += 50 + 5.5 * static_cast<double>(std::string_view(meaning).size());
        }
        double y = 52;
        for (strategy const& way : strategies) {
            text(10, y + 22, way.name + ": " + std::to_string(way.stats.steps) + " steps", true);
            y += 34;
            for (std::uint64_t rank = 0; rank < shown && !way.steps.empty(); ++rank, y += row) {
                text(10, y + 10, "rank " + std::to_string(rank));
                dp::step_view const step = way.steps.for_rank(rank / way.cp)[0];
                std::uint64_t const slots = std::min(step.size(), max_slots);
                double const pitch = (row_width + slot_gap) / static_cast<double>(slots);
                for (std::uint64_t slot = 0; slot < slots; ++slot)
                    bar(margin + pitch * static_cast<double>(slot), y, pitch - slot_gap, step[slot], way.cp);
            }
        }
        out_ << "</svg>\n";
    }

private:
    static constexpr double margin = 70;
    static constexpr double row_width = 720;
    static constexpr double slot_gap = 8;
    static constexpr double row = 15;
    static constexpr char const* token_colour = "#2f6fb0";
    static constexpr char const* shared_colour = "#2e9e6b";
    static constexpr char const* padding_colour = "#f2b35e";
    static constexpr char const* unused_colour = "#e8e8e8";
    static constexpr char const* filler_colour = "#9a9a9a";

    void text(double x, double y, std::string const& words, bool bold = false) {
        out_ << "<text x=\"" << x << "\" y=\"" << y << (bold ? R"(" font-weight="bold">)" : "\">") << xml_escaped(words)
             << "</text>\n";
    }

    void box(double x, double y, double width, char const* colour) {
        out_ << "<rect x=\"" << x << "\" y=\"" << y << "\" width=\"" << width << R"(" height="12" fill=")" << colour
             << "\"/>\n";
    }

    void bar(double x, double y, double bar_width, dp::batch_view const& batch, std::uint64_t fixed_cp) {
        std::uint64_t const cp = fixed_cp * batch.cp_shard().ranks;
        double const scale = bar_width / max_tokens_ / static_cast<double>(cp);
        auto const width = [scale](std::uint64_t tokens) { return scale * static_cast<double>(tokens); };
        char const* const real_colour = cp > 1 ? shared_colour : token_colour;
        char const* const colour = batch.is_filler() ? filler_colour : real_colour;
        box(x, y, bar_width, unused_colour);
        if (static_cast<double>(batch.size()) > bar_width / 2) { // Too many to tell apart.
            box(x, y, width(batch.padded_tokens()), padding_colour);
            return box(x, y, width(batch.tokens()), colour);
        }
        std::uint64_t const longest = batch.longest();
        for (dp::piece const part : batch.pieces()) {
            double const taken = width(batch.layout() == dp::batch_layout::padded ? longest : part.length);
            double const visible = taken - std::min(1.0, taken / 4); // The rest is the gap between samples.
            box(x, y, visible, padding_colour);
            box(x, y, std::min(visible, width(part.length)), colour);
            x += taken;
        }
    }

    std::ostream& out_;
    double max_tokens_;
    std::uint64_t ranks_;
};
