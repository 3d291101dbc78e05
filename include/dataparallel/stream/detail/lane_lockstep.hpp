#pragma once

#include <dataparallel/stream/detail/batch_exchange.hpp>
#include <dataparallel/stream/detail/lane_schedule.hpp>
#include <dataparallel/stream/detail/lockstep.hpp>

#include <algorithm>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline bool asks_for_lanes(stream_options const& options) {
    if (options.split != stream_split::automatic) return options.split == stream_split::lanes;
    return options.lanes || (options.resume && options.resume->has_lanes);
}

/// The split `lanes`. Rank r reads the lanes r, r + ranks, and so on. Every rank follows the schedule of all lanes, and
/// learns in each step what they gave. If one ran dry, the others are asked for the rest of the step.
class lane_lockstep final : public lockstep {
public:
    lane_lockstep(any_communicator given, std::unique_ptr<erased_stream_source> source, stream_batching batching,
                  stream_options const& options)
        : lockstep(std::move(given), std::move(source), std::move(batching), options), held_by_rank_(ranks()) {
        std::uint64_t const lanes = checked_lanes(options);
        digest data;
        data.add(at_.data_digest);
        for (std::uint64_t const size : source_->sizes()) data.add(size);
        at_.data_digest = data.value();
        at_.has_lanes = true;
        at_.places.resize(lanes);
        if (options.resume) resume_from(*options.resume);
        places_ = at_.places;
        auto lists = even_part_lists(sequence_of_parts(), source_->sizes(), lanes);
        for (std::uint64_t number = 0; number < lanes; ++number) {
            weights_.push_back(lists[number].weight);
            is_catching_up_.push_back(places_[number].dealt != 0 && places_[number].ended == 0);
            if (number % ranks() == rank())
                mine_.push_back({number, new_reader(number, std::move(lists[number]), false)});
        }
    }

    void read(std::uint64_t steps) override {
        auto const wanted = next_from_lanes(weights_, places_, steps * width() - whole_.batches);
        for (own_lane& lane : mine_) {
            try {
                while (lane.ready.size() < wanted[lane.number] && !lane.is_dry && !lane.failure) read_batch(lane);
            } catch (...) {
                lane.failure = std::current_exception();
            }
        }
    }

private:
    /// What a lane gives to a step, and where it stands after that.
    struct lane_share {
        std::uint64_t lane = 0;
        step_counts counts{};
        stream_place place{};

        void serialize(auto& archive) { archive(lane, counts, place); }
    };

    struct ready_batch {
        window_batch batch;
        step_counts counts;
        stream_place place;
    };

    struct own_lane {
        std::uint64_t number;
        window_batches reader;
        std::deque<ready_batch> ready{};
        // What comes after those batches.
        bool is_dry = false;
        std::uint64_t dropped_samples = 0;
        std::exception_ptr failure{};
    };

    std::uint64_t checked_lanes(stream_options const& options) const {
        constexpr std::uint64_t max_lanes = std::uint64_t{1} << 16;
        bool const were_saved = options.resume && options.resume->has_lanes;
        std::uint64_t const lanes = options.lanes.value_or(were_saved ? options.resume->places.size() : width());
        if (lanes == 0 || lanes > max_lanes)
            fail<config_error>("stream: lanes is ", lanes, "; set it from 1 to ", max_lanes);
        if (lanes > at_.parts)
            fail<config_error>("stream: lanes is ", lanes, " but there are only ", at_.parts, " parts; set lanes to ",
                               at_.parts, ", which serves any number of ranks, or cut the data into more parts");
        if (std::size_t const sizes = source_->sizes().size(); sizes != 0 && sizes != at_.parts)
            fail<config_error>("stream: the source has ", sizes, " sizes for ", at_.parts, " parts; give one for each");
        if (ranks() > 1 && !source_->can_send())
            fail<config_error>("stream: with lanes a batch may go to another rank, but records of this type cannot; ",
                               "give the source to_bytes and from_bytes, or stream text and parse it afterwards");
        return lanes;
    }

    void add_reading(stream_stats& all) const override {
        for (own_lane const& lane : mine_) lane.reader.add_to(all);
    }

    /// Only a lane's last batch can be short.
    void read_batch(own_lane& lane) const {
        auto batch = lane.reader.next();
        step_counts const counts = batch ? step_counts::of(batch->view()) : step_counts();
        if (batch && (!drops_tail() || counts.samples >= batching_.full_size)) {
            lane.ready.push_back({std::move(*batch), counts, lane.reader.place()});
        } else {
            lane.is_dry = true;
            lane.dropped_samples = counts.samples;
        }
    }

    lane_share take_batches(own_lane& lane, std::uint64_t wanted) {
        lane_share taken{.lane = lane.number};
        for (; taken.counts.batches < wanted && !lane.ready.empty(); lane.ready.pop_front()) {
            held_.push_back(std::move(lane.ready.front().batch));
            taken.counts += lane.ready.front().counts;
            taken.place = lane.ready.front().place;
        }
        if (taken.counts.batches < wanted) {
            taken.place = {.ended = 1};
            taken_.dropped_samples += lane.dropped_samples;
        }
        taken.place.dealt = places_[lane.number].dealt + taken.counts.batches;
        return taken;
    }

    /// Asks the lanes for what the step lacks.
    void gather_batches() {
        auto const wanted = next_from_lanes(weights_, places_, width() - whole_.batches);
        std::vector<lane_share> shares;
        std::exception_ptr failure;
        for (own_lane& lane : mine_) {
            if (lane.ready.size() < wanted[lane.number] && !failure) failure = lane.failure;
            if (wanted[lane.number] != 0) shares.push_back(take_batches(lane, wanted[lane.number]));
        }
        // To find its place after a resume, a lane may read a whole part.
        std::optional<without_deadline> unbounded;
        if (std::find(is_catching_up_.begin(), is_catching_up_.end(), true) != is_catching_up_.end())
            unbounded.emplace(comm_);
        for (auto const& of_rank : gather_unless_failed(shares, failure)) {
            for (lane_share const& each : of_rank) {
                whole_ += each.counts;
                held_by_rank_[each.lane % ranks()] += each.counts.batches;
                places_[each.lane] = each.place;
                is_catching_up_[each.lane] = false;
            }
        }
    }

    std::optional<dealt_step> advance() override {
        gather_batches();
        if (whole_.batches < width()) {
            if (!std::ranges::all_of(places_, &stream_place::ended)) return std::nullopt;
            if (whole_.batches == 0 || drops_tail()) {
                for (window_batch const& batch : held_) taken_.dropped_samples += batch.view().size();
                ended_ = true;
                return std::nullopt;
            }
        }
        dealt_step step = deal_batches();
        whole_ = {};
        held_.clear();
        std::ranges::fill(held_by_rank_, 0);
        at_.places = places_;
        count_taken(step);
        return step;
    }

    dealt_step deal_batches() {
        dealt_step step{at_.step, whole_, held_, batches_for(rank(), ranks(), whole_.batches)};
        step.batches.resize(std::min<std::uint64_t>(held_.size(), step.real));
        if (auto const transfers = transfers_for(held_by_rank_); !transfers.empty()) {
            taken_.sent_batches += held_.size() - step.batches.size();
            for (auto& batch : exchange_batches(comm_, transfers, held_, *source_, batching_.empty.state().context))
                step.batches.push_back(std::move(batch));
        }
        window_batch const filler = step.batches.front();
        step.batches.resize(share(), filler);
        return step;
    }

    std::vector<std::uint64_t> weights_;
    std::vector<bool> is_catching_up_;
    std::deque<own_lane> mine_;
    // The step so far.
    std::vector<stream_place> places_;
    step_counts whole_;
    std::vector<window_batch> held_;
    std::vector<std::uint64_t> held_by_rank_;
};

} // namespace dataparallel::detail
