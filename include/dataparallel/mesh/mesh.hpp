#pragma once

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/mesh/options.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

namespace dataparallel {

/// One rank's place among the pipeline, data, context and tensor-parallel ranks of a job.
/// It is a small value of a fixed size, and keeps no communicator.
class mesh {
public:
    /// A single process.
    mesh() = default;

    /// Does not communicate. `job` is this rank and the size of the whole job.
    mesh(mesh_options const& options, dataparallel::data_shard job) { arrange(options, job); }

    /// Collective: every rank throws if the shape does not fit the job, or if ranks disagree on the options.
    template <communicator C>
    mesh(mesh_options const& options, C&& comm) {
        run_together(comm, [&] { arrange(options, {comm.rank(), comm.size()}); });
        check_agreement(comm, to_string(*this), "the mesh");
    }

    int rank() const { return rank_; }
    /// Of the whole job.
    int size() const { return size_; }

    /// The number of ranks in a group.
    int size(axes along) const {
        int product = 1;
        for (axis const one : detail::all_axes) product *= along.contains(one) ? extent(one) : 1;
        return product;
    }

    /// This rank's place in `group(along)`.
    int coordinate(axes along) const {
        int place = 0;
        int stride = 1;
        for (axis const one : fastest_first_) {
            if (!along.contains(one)) continue;
            place += rank_ / stride_of(one) % extent(one) * stride;
            stride *= extent(one);
        }
        return place;
    }

    /// The rank at `place` in `group(along)`.
    int rank_at(axes along, count place) const {
        if (place >= size(along))
            detail::fail<config_error>("mesh: place ", place, " is outside a group of ", size(along),
                                       " ranks; places count from 0");
        int rest = static_cast<int>(place);
        int found = rank_;
        for (axis const one : fastest_first_) {
            if (!along.contains(one)) continue;
            found += (rest % extent(one) - coordinate(one)) * stride_of(one);
            rest /= extent(one);
        }
        return found;
    }

    /// The ranks that differ from this one only along these axes, ascending. It is one of them.
    std::vector<int> group(axes along) const {
        std::vector<int> ranks(static_cast<std::size_t>(size(along)));
        for (std::size_t place = 0; place < ranks.size(); ++place) ranks[place] = rank_at(along, place);
        return ranks;
    }

    /// What `deal` and `shard` take.
    dataparallel::data_shard data_shard() const { return {coordinate(axis::dp), size(axis::dp)}; }
    /// What `cp_slice` takes.
    dataparallel::cp_shard cp_shard() const { return {coordinate(axis::cp), size(axis::cp)}; }
    /// The `rank` and `ranks` that `divide` takes: it treats data- and context-parallel ranks alike.
    dataparallel::data_shard dp_cp_shard() const {
        return {coordinate({axis::dp, axis::cp}), size({axis::dp, axis::cp})};
    }

    /// What lengths must be rounded up to, for batches to be sliced in this way.
    std::uint64_t multiple_of(cp_options const& slicing = {}) const {
        return detail::cp_parts(count(size(axis::cp)), slicing.split) *
               count(slicing.sequence_parallel ? size(axis::tp) : 1);
    }

    ownership_options const& ownership() const { return ownership_; }

    /// Whether this rank gets batches, from its own loader or its owner's.
    bool needs_data() const {
        int const stage = coordinate(axis::pp);
        return !ownership_.end_stages_only || stage == 0 || stage == size(axis::pp) - 1;
    }

    /// The axes along which ranks share one loader. The first rank of such a group owns it.
    axes sharing_axes() const { return ownership_.one_per_cp_group ? axes{axis::cp, axis::tp} : axes(axis::tp); }

    /// Whether this rank loads batches, for itself and for the group along `sharing_axes()`.
    bool owns_loader() const { return needs_data() && coordinate(sharing_axes()) == 0; }

    /// Whether `open_on_owners` runs the factory here.
    bool opens_data() const { return ownership_.every_rank_opens || owns_loader(); }

    /// Such as "pp=1 dp=2 cp=2 tp=2, fastest first tp-cp-dp-pp". It is the same on all ranks.
    friend std::string to_string(mesh const& shape) {
        std::string text;
        for (axis const one : detail::all_axes)
            text += detail::message(text.empty() ? "" : " ", detail::name_of(one), '=', shape.extent(one));
        for (axis const one : shape.fastest_first_)
            text +=
                detail::message(one == shape.fastest_first_.front() ? ", fastest first " : "-", detail::name_of(one));
        return detail::message(text, shape.ownership_.end_stages_only ? ", end_stages_only" : "",
                               shape.ownership_.one_per_cp_group ? ", one_per_cp_group" : "",
                               shape.ownership_.every_rank_opens ? ", every_rank_opens" : "");
    }

private:
    int extent(axis one) const { return extents_[detail::place_of(one)]; }
    int stride_of(axis one) const { return strides_[detail::place_of(one)]; }

    /// Returns dp.
    static std::uint64_t fit(mesh_options const& options, std::uint64_t ranks) {
        auto const times = [](std::uint64_t product, count factor, std::string_view name) {
            if (detail::require_positive(factor, name) > ~std::uint64_t{0} / product)
                detail::fail<config_error>(name, " is ", factor, ", so the shape overflows 64 bits; make it smaller");
            return product * factor;
        };
        std::uint64_t const model =
            times(times(times(1, options.pp, "mesh: pp"), options.cp, "mesh: cp"), options.tp, "mesh: tp");
        if (options.dp && times(model, *options.dp, "mesh: dp") != ranks)
            detail::fail<config_error>("mesh: pp*dp*cp*tp is ", model * *options.dp, " but the job has ", ranks,
                                       " ranks; change the shape or the launch");
        if (ranks % model != 0)
            detail::fail<config_error>("mesh: pp*cp*tp is ", model, ", which does not divide the job's ", ranks,
                                       " ranks; change the shape or the launch");
        return ranks / model;
    }

    void arrange(mesh_options const& options, dataparallel::data_shard job) {
        if (job.ranks > std::numeric_limits<int>::max() || job.ranks == 0)
            detail::fail<config_error>("mesh: ranks is ", job.ranks, "; set it to the size of the job, from 1 to ",
                                       std::numeric_limits<int>::max());
        detail::check_shard(job, "mesh");
        for (axis const one : detail::all_axes)
            if (std::count(options.fastest_first.begin(), options.fastest_first.end(), one) == 0)
                detail::fail<config_error>("mesh: fastest_first lacks ", detail::name_of(one),
                                           "; list each of the four axes once");
        std::uint64_t const data = fit(options, job.ranks);
        extents_ = {static_cast<int>(options.pp), static_cast<int>(data), static_cast<int>(options.cp),
                    static_cast<int>(options.tp)};
        fastest_first_ = options.fastest_first;
        ownership_ = options.ownership;
        rank_ = static_cast<int>(job.rank);
        for (axis const one : fastest_first_) {
            strides_[detail::place_of(one)] = size_;
            size_ *= extent(one);
        }
    }

    std::array<int, 4> extents_ = {1, 1, 1, 1};
    std::array<int, 4> strides_ = {1, 1, 1, 1};
    std::array<axis, 4> fastest_first_ = mesh_options().fastest_first;
    ownership_options ownership_;
    int rank_ = 0;
    int size_ = 1;
};

/// Such as "pp=1 dp=2 cp=2 tp=2, fastest first tp-cp-dp-pp".
std::string to_string(mesh const& shape);

} // namespace dataparallel
