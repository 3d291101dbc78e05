#pragma once

// The documents or rows that one source gives in one stage of a run.

#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/detail/buffer_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/plan/detail/stage_draws.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What the present recipe has of a source.
struct source_data {
    std::string name;
    /// Not set if they are gone.
    std::optional<order> items{};
    column lengths{};
};

/// The draws from `first_draw` on, as far as they go through the passes of one span in sequence.
struct straight_draws {
    index first_draw;
    /// The span's units before that draw.
    std::uint64_t offset;
    std::uint64_t first_pass;
    interval items;
    buffer_shuffle const* shuffle;

    /// A position in the source's items.
    index item(index draw) const {
        std::uint64_t const unit = offset + (draw - first_draw);
        std::uint64_t const pass = first_pass + unit / items.size();
        index place = 0;
        shuffle->fill({pass, pass + items.size()}, unit % items.size(), {&place, 1});
        return items.first + place;
    }
};

/// Shuffles each pass over a source when it is first read. Any thread may call it.
class source_draws {
public:
    source_draws(std::shared_ptr<stage_draws const> stage, std::size_t source, source_data data)
        : stage_(std::move(stage)), place_(stage_->place(source)), cuts_(stage_->cuts(source)), data_(std::move(data)) {
        for (pass_span const& span : place_.spans()) {
            std::uint64_t const items = span.items.size();
            bool const has_table = size() != 0 && !is_cached(span) && items <= permutation::max_table_size;
            std::uint64_t const key = digest_of("source", span.seed, data_.name, span.items.first);
            shuffled_span& made = spans_.emplace_back(key, has_table ? items : 0);
            // The lanes of a small source may each be in another pass.
            made.passes.keep_at_least(std::min(2 * stage_->recipe().lanes + 2, (std::uint64_t{1} << 22) / (items + 1)));
        }
    }

    std::uint64_t size() const { return cuts_.size(); }
    stage_recipe const& recipe() const { return stage_->recipe(); }
    source_data const& data() const { return data_; }

    /// Of the draw's first unit.
    unit_place place_of(index draw) const {
        return place_.locate(place_.left()[cuts_[draw] * recipe().units_per_draw()]);
    }

    /// In a run without rows.
    index document(index draw) const { return document_at(place_of(draw)); }

    /// The draws of documents after the last gap that earlier stages left, latest first. None with lanes or blocks.
    std::vector<straight_draws> straight() const {
        std::vector<straight_draws> found;
        index const unbroken = place_.left().last_stretch().first;
        for (std::size_t k = spans_.size(); k-- != 0 && size() != 0 && data_.items && recipe().lanes == 1;) {
            pass_span const& span = place_.spans()[k];
            if (is_cached(span)) break;
            index const first = std::max(span.first_unit, unbroken);
            found.push_back({place_.left().size_below(first), first - span.first_unit, span.first_pass, span.items,
                             &spans_[k].shuffle});
            if (first == unbroken) break;
        }
        return found;
    }

    /// Calls `visit(piece, pass)` for the stretches of documents in a row. Its overlap is what follows its last token
    /// in the source, even if an earlier row had that.
    template <class Visit>
    void for_each_piece(index draw, Visit const& visit) const {
        index const first = cuts_[draw] * recipe().row_length;
        interval open;
        place_.left().for_values({first, first + recipe().row_length},
                                 [&](interval units) { for_each_piece_in(std::exchange(open, units), visit); });
        for_each_piece_in({open.first, open.end + recipe().overlap}, visit);
    }

    /// The draws that hold some of a document, in the passes up to that of the unit `last`. They are `merged`.
    std::vector<interval> draws_with(index document, index last) const {
        std::uint64_t const each = recipe().units_per_draw();
        std::vector<interval> draws;
        auto const add = [&](interval positions) {
            cuts_.for_positions({positions.first / each, ceil_div(positions.end, each)},
                                [&](interval part) { draws.push_back(part); });
        };
        for (index unit = place_.left()[0]; unit <= last;) {
            unit_place at = place_.locate(unit);
            index const start = unit - at.offset;
            pass_span const& span = place_.spans()[at.span];
            auto const pass = is_cached(span) ? pass_at(at) : nullptr;
            document_starts const* const starts = pass ? pass->starts.get() : nullptr;
            for (at.offset = 0; at.offset < span.items.size(); ++at.offset) {
                if ((pass ? pass->documents[at.offset] : document_at(at)) != document) continue;
                interval own{at.offset, at.offset + 1};
                if (starts != nullptr) own = {(*starts)[own.first], (*starts)[own.end]};
                place_.left().for_positions({start + own.first, start + own.end}, add);
            }
            unit = start + span.units;
        }
        return merged(std::move(draws));
    }

private:
    struct shuffled_pass {
        order documents;
        /// Only for rows.
        std::unique_ptr<document_starts const> starts;
    };

    struct shuffled_span {
        shuffled_span(std::uint64_t given, std::uint64_t table_size) : key(given), shuffle(table_size, given) {}

        std::uint64_t key;
        buffer_shuffle shuffle;
        window_cache<shuffled_pass> passes;
    };

    /// Otherwise a look-up needs nothing that is made for its pass.
    bool is_cached(pass_span const& span) const { return span.block_size != 0 || recipe().row_length != 0; }

    order const& items() const {
        if (!data_.items || (recipe().row_length != 0 && data_.lengths.size() == 0))
            fail<config_error>("blend_run: those steps hold documents of the source '", data_.name,
                               "', which the recipe lacks; list it with weight 0");
        return *data_.items;
    }

    index document_at(unit_place at) const {
        pass_span const& span = place_.spans()[at.span];
        if (is_cached(span)) return pass_at(at)->documents[at.offset];
        return items().source().at(straight_draws{0, 0, at.pass, span.items, &spans_[at.span].shuffle}.item(at.offset));
    }

    std::shared_ptr<shuffled_pass const> pass_at(unit_place at) const {
        constexpr std::uint64_t fewest_to_store = 1 << 16;
        constexpr std::uint64_t strata = 8;
        return spans_[at.span].passes.get(at.pass, [&] {
            pass_span const& span = place_.spans()[at.span];
            std::uint64_t const key = spans_[at.span].key;
            order const part = slice(items(), span.items.first, span.items.size());
            auto made = std::make_shared<shuffled_pass>();
            made->documents =
                span.block_size == 0
                    ? part | shuffle({.seed = key, .epoch = at.pass})
                    : order_of<block_source>(part, block_shuffle_options{key, at.pass, span.block_size, strata});
            if (recipe().row_length != 0)
                made->starts = std::make_unique<document_starts const>(
                    made->documents, data_.lengths,
                    part.size() < fewest_to_store ? plan_tables() : plan_tables(data_.lengths).with("blend_run"),
                    [](std::uint64_t /*tokens*/) { return digest(); });
            return made;
        });
    }

    template <class Visit>
    void for_each_piece_in(interval units, Visit const& visit) const {
        while (units.size() != 0) {
            unit_place const at = place_.locate(units.first);
            auto const pass = pass_at(at);
            document_starts const& starts = *pass->starts;
            std::uint64_t const end = std::min(starts.tokens(), at.offset + units.size());
            for (index next = at.offset, position = starts.position_of(next); next < end; ++position) {
                std::uint64_t const after = std::min(end, starts[position + 1]);
                if (after != next)
                    visit(piece{pass->documents[position], next - starts[position], after - next}, at.pass);
                next = after;
            }
            units.first += end - at.offset;
        }
    }

    std::shared_ptr<stage_draws const> stage_;
    source_place const& place_;
    stretch_map const& cuts_;
    source_data data_;
    std::deque<shuffled_span> spans_;
};

/// A source's draws as the order of their documents.
class drawn_documents final : public order_source {
public:
    drawn_documents(std::shared_ptr<source_draws const> draws, std::uint64_t identity)
        : order_source(draws->size()),
          straight_(draws->straight()),
          items_(draws->data().items.value_or(order())),
          is_numbered_(items_.source().is_identity()),
          draws_(std::move(draws)),
          digest_(identity) {}

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = at(position);
    }

    index at(index position) const override {
        for (straight_draws const& run : straight_)
            if (position >= run.first_draw)
                return is_numbered_ ? run.item(position) : items_.source().at(run.item(position));
        return draws_->document(position);
    }

    std::uint64_t digest() const override { return digest_; }

private:
    // Copies, since with many sources most of a look-up's time goes into following pointers.
    std::vector<straight_draws> straight_;
    order items_;
    bool is_numbered_;
    std::shared_ptr<source_draws const> draws_;
    std::uint64_t digest_;
};

/// A source's draws as rows.
class drawn_rows final : public row_list {
public:
    drawn_rows(std::shared_ptr<source_draws const> draws, std::uint64_t identity)
        : row_list(draws->size()), draws_(std::move(draws)), digest_(identity) {}

    std::uint64_t tokens_in(index /*row*/) const override {
        return draws_->recipe().row_length + draws_->recipe().overlap;
    }
    std::uint64_t dropped_tokens() const override { return 0; }
    void pieces(index row, std::vector<piece>& found) const override {
        draws_->for_each_piece(row, [&found](piece const& part, std::uint64_t /*pass*/) { found.push_back(part); });
    }
    std::uint64_t digest() const override { return digest_; }

private:
    std::shared_ptr<source_draws const> draws_;
    std::uint64_t digest_;
};

} // namespace dataparallel::detail
