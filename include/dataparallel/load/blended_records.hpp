#pragma once

// Needs only the standard library.

#include <dataparallel/load/detail/joined_records.hpp>
#include <dataparallel/load/detail/stored_form.hpp>
#include <dataparallel/order/blend.hpp>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel {

/// The record source of a blend: record k is what the blend's index k stands for. A loader sees through it, and reads
/// each source as it would alone. Sources of different types can be held as `any_record_source`. Copies share them.
template <record_source Source>
class blended_records {
public:
    /// `sources[k]` has the records that the items of the blend's source k number.
    blended_records(blend_view mixed, std::vector<Source> sources) {
        auto made = std::make_shared<state>(state{std::move(mixed), std::move(sources)});
        if (std::uint64_t const wanted = made->mixed.sources(); made->sources.size() != wanted)
            detail::fail<config_error>("blended_records: the blend has ", wanted, " sources but there are ",
                                       made->sources.size(), " record sources; give one for each");
        for (Source const& source : made->sources) made->stored.add(detail::stored_form<Source>::stored_in(source));
        state_ = std::move(made);
    }
    blended_records(blend_view mixed, std::initializer_list<Source> sources)
        : blended_records(std::move(mixed), std::vector<Source>(sources)) {}

    std::uint64_t size() const { return state_->mixed.items(); }

    record_origin origin(index record) const {
        auto const [source, item] = find(record);
        return state_->sources[source].origin(item);
    }

    /// A run's records lie anywhere, so its first stands for all.
    std::uint64_t bytes(record_run run) const {
        if (run.size == 0) return 0;
        auto const [source, item] = find(run.first);
        return run.size * state_->sources[source].bytes({item, 1});
    }

    static record_run unit(index record) { return {record, 1}; }

    detail::block_list<block_t<Source>> read(record_run run) const {
        detail::block_list<block_t<Source>> blocks;
        for (index record = run.first; record < run.end();) {
            auto const [source, item] = find(record);
            record_run within{item, 1};
            for (++record; record < run.end() && find(record) == blend_origin{source, within.end()}; ++record)
                ++within.size;
            blocks.add(state_->sources[source].read(within), within.size);
        }
        return blocks;
    }

private:
    friend detail::stored_form<blended_records>;

    struct state {
        blend_view mixed;
        std::vector<Source> sources;
        detail::joined_records<detail::stored_t<Source>> stored{};
    };

    blend_origin find(index record) const {
        blend_origin const found = state_->mixed.origin(record);
        if (std::uint64_t const known = state_->sources[found.source].size(); found.item >= known)
            detail::fail<data_error>("blended_records: the blend has item ", found.item, " of source ", found.source,
                                     ", which has ", known, " records; list the sources in the blend's sequence");
        return found;
    }

    std::shared_ptr<state const> state_;
};

template <class Source>
struct detail::stored_form<blended_records<Source>> {
    using stored = joined_records<stored_t<Source>>;
    static constexpr bool joins_parts = stored_form<Source>::joins_parts;

    static stored const& stored_in(blended_records<Source> const& blended) { return blended.state_->stored; }

    static void locate(blended_records<Source> const& blended, piece wanted, std::vector<piece>& parts) {
        auto const [source, item] = blended.find(wanted.sample);
        std::size_t k = parts.size();
        stored_form<Source>::locate(blended.state_->sources[source], {item, wanted.offset, wanted.length}, parts);
        for (; k < parts.size(); ++k) parts[k].sample += blended.state_->stored.first_of(source);
    }
};

} // namespace dataparallel
