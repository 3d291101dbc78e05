#pragma once

#include <dataparallel/load/detail/feed_owner.hpp>
#include <dataparallel/load/detail/feed_rules.hpp>
#include <dataparallel/mesh/owners.hpp>
#include <dataparallel/mesh/sharing.hpp>
#include <dataparallel/os/recycled_memory.hpp>

#include <concepts>
#include <exception>
#include <functional>
#include <optional>
#include <utility>

namespace dataparallel::detail {

/// All of a feed that depends only on the type of its data: it hands out each step's batches once all ranks agree on
/// it.
template <class Data>
class feed_core {
public:
    /// Collective. `open` runs where the mesh opens data, and then `make_loader` on the owners.
    feed_core(any_communicator comm, mesh const& shape, feed_options const& options,
              std::function<void(any_communicator&)> const& open, bool open_communicates,
              std::function<loader<Data>(feed_options const&, loader_options)> const& make_loader)
        : comm_(std::move(comm)),
          shape_(shape),
          options_(agreed(options)),
          peers_(comm_, shape),
          steps_(comm_, options_) {
        open_data(comm_, shape_, {}, open_communicates, open);
        std::optional<checkpoint> start;
        run_and_wait(comm_, [&] {
            if (!shape_.owns_loader()) return;
            auto const make = [&](loader_options given) { return make_loader(options_, std::move(given)); };
            start = owner_.emplace(shape_, options_, make).own_loader().checkpoint();
        });
        steps_.start_at(start);
    }

    /// Once it has thrown, it throws the same again.
    std::optional<fed_batch<Data>> next() {
        if (failure_) std::rethrow_exception(failure_);
        try {
            if (!has_ended_ && steps_.batches_left() == 0)
                has_ended_ = !steps_.begin(owner_ ? owner_->load_step() : step_proposal());
            if (has_ended_) return std::nullopt;
            return hand_out(take_shared());
        } catch (...) {
            failure_ = std::current_exception();
            throw;
        }
    }

    checkpoint const& place() const { return steps_.place(); }
    loader_stats stats() const { return owner_ ? owner_->own_loader().stats() : loader_stats(); }

private:
    static constexpr bool can_be_empty = std::default_initializable<Data>;
    static constexpr data_abilities abilities{token_data<Data>, can_be_empty&& travels<Data>, can_be_empty};

    feed_options agreed(feed_options const& given) const {
        check_same_mesh(comm_, shape_, "a feed");
        feed_options complete = run_together(comm_, [&] {
            check_feed_options(shape_, given, abilities);
            return with_defaults(given, shape_, abilities);
        });
        check_same_options(comm_, complete);
        return complete;
    }

    /// The owner's next batch, on it and on its peers.
    shared_batch<Data> take_shared() {
        if constexpr (can_be_empty) {
            if (!owner_) {
                shared_batch<Data> received{empty_data<Data>(options_.loader.memory),
                                            options_.loader.divide ? cp_shard() : shape_.cp_shard()};
                if (shape_.needs_data()) share(received);
                return received;
            }
        }
        // NOLINTBEGIN(bugprone-unchecked-optional-access): `check_feed_options` has ruled out ranks without a loader
        auto [batch, reports] = owner_->pop();
        share(batch);
        for (sample_report const& report : reports) options_.loader.on_sample(report);
        // The next epoch's plan may depend on how this one ends.
        if (!steps_.ends_epoch()) owner_->make_room_ahead(steps_.step().batches_per_rank);
        // NOLINTEND(bugprone-unchecked-optional-access)
        return std::move(batch);
    }

    void share([[maybe_unused]] shared_batch<Data>& batch) {
        if constexpr (abilities.travels)
            if (!peers_.next(batch, [](shared_batch<Data> const& /*is_filled*/) { return true; }))
                fail<comm_error>("feed: the owner's message is corrupt: it holds no batch");
    }

    fed_batch<Data> hand_out(shared_batch<Data> batch) {
        bool const has_data = shape_.needs_data();
        if (has_data && shape_.ownership().one_per_cp_group) {
            batch.cp = shape_.cp_shard();
            keep_slice(batch.data, batch.cp, options_.cp);
        }
        steps_.advance();
        bool const ends_step = steps_.batches_left() == 0;
        return {std::move(batch.data),
                has_data && !batch.is_filler ? steps_.weight() : 0.0,
                batch.cp,
                steps_.step(),
                batch.is_filler,
                ends_step,
                ends_step && steps_.ends_epoch()};
    }

    os::recycled_memory::user keeps_buffers_; // For peers, which have no loader to do so.
    any_communicator comm_;
    mesh shape_;
    feed_options options_;
    sharing_group peers_;
    feed_steps steps_;
    std::optional<feed_owner<Data>> owner_;
    bool has_ended_ = false;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
