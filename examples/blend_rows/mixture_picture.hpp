#pragma once

#include <support/svg.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <iomanip>
#include <sstream>
#include <string>
#include <vector>

struct mixture {
    struct source {
        std::string name;
        /// In each step.
        std::vector<double> tokens;
    };
    struct event {
        std::size_t step;
        std::string text;
    };

    /// At least one, with at least one step.
    std::vector<source> sources;
    std::vector<event> events;
};

/// The tokens of each step, stacked by source.
inline std::string mixture_picture(mixture const& run) {
    constexpr double left = 64;
    constexpr double top = 84;
    constexpr double width = 680;
    constexpr double height = 250;
    constexpr std::array colours{"#0072b2", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#d55e00"};
    std::size_t const steps = run.sources[0].tokens.size();
    // The lower edge of each source's band, and then the upper edge of the last.
    std::vector<std::vector<double>> edges(1, std::vector<double>(steps));
    for (mixture::source const& source : run.sources) {
        edges.push_back(edges.back());
        for (std::size_t step = 0; step < steps; ++step) edges.back()[step] += source.tokens[step];
    }
    double const most = std::ranges::max(edges.back());
    auto const x_of = [&](std::size_t step) {
        return left + width * static_cast<double>(step) / static_cast<double>(steps);
    };
    auto const y_of = [&](double tokens) { return top + height * (1 - tokens / most); };

    std::ostringstream svg;
    svg << std::fixed << std::setprecision(1);
    auto const text = [&](double x, double y, std::string const& content, char const* style) {
        svg << "<text x='" << x << "' y='" << y << "' " << style << '>' << xml_escaped(content) << "</text>\n";
    };
    svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 880 384' width='880' height='384' role='img' "
           "font-family='sans-serif' font-size='12' fill='#222'>\n<title>Tokens in each step, by source</title>\n"
           "<rect width='880' height='384' fill='white'/>\n";
    text(16, 28, "Tokens in each step, by source", "font-size='16' font-weight='bold'");
    text(16, 48, "Read from the history in the last checkpoint", "fill='#555'");
    for (int quarter = 0; quarter <= 4; ++quarter) {
        double const tokens = most * quarter / 4;
        svg << "<path d='M" << left << ' ' << y_of(tokens) << 'h' << width << "' stroke='#ddd'/>\n";
        text(left - 8, y_of(tokens) + 4, std::to_string(static_cast<long>(tokens)), "text-anchor='end'");
    }
    for (std::size_t k = 0; k < run.sources.size(); ++k) {
        char const* const colour = colours.at(k % colours.size());
        svg << "<path fill='" << colour << "' d='M" << left << ' ' << y_of(0);
        for (std::size_t step = 0; step < steps; ++step)
            svg << 'V' << y_of(edges[k + 1][step]) << 'H' << x_of(step + 1);
        for (std::size_t step = steps; step-- != 0;) svg << 'V' << y_of(edges[k][step]) << 'H' << x_of(step);
        double const y = top + 12 + 22 * static_cast<double>(run.sources.size() - 1 - k);
        svg << "z'/>\n<rect x='760' y='" << y - 10 << "' width='12' height='12' fill='" << colour << "'/>\n";
        text(778, y, run.sources[k].name, "");
    }
    for (auto const& [step, what] : run.events) {
        svg << "<path d='M" << x_of(step) << ' ' << top - 20 << 'V' << y_of(0)
            << "' stroke='#222' stroke-dasharray='3 3'/>\n";
        text(x_of(step) + 5, top - 9, what, "");
    }
    for (std::size_t step = 0; step <= steps; step += (steps + 7) / 8)
        text(x_of(step), y_of(0) + 18, std::to_string(step), "text-anchor='middle'");
    text(left + width / 2, y_of(0) + 38, "step", "text-anchor='middle'");
    svg << "</svg>\n";
    return svg.str();
}
