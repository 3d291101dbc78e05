#pragma once

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/core/data_shard.hpp>

#include <climits>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace dataparallel::testing {

/// Stands in for one rank of a job of any size, with no threads. Unless `answer` says otherwise, the other ranks pass
/// what this one does, and succeed. Copies and subgroups share one script and one record.
class scripted_communicator {
public:
    static constexpr comm_refinements refinements{
        .barrier = true, .broadcast = true, .all_reduce = true, .subgroup = true, .observe = true, .all_to_all = true};

    explicit scripted_communicator(data_shard place)
        : rank_(static_cast<int>(place.rank)), size_(static_cast<int>(place.ranks)) {
        detail::check_shard(place, "scripted_communicator");
        if (place.ranks > INT_MAX)
            detail::fail<config_error>("scripted_communicator: ranks is ", place.ranks, "; the limit is ", INT_MAX);
    }

    int rank() const { return rank_; }
    int size() const { return size_; }

    /// In the next collective of this kind that has no answer yet, each other rank passes `value_of(rank)`. That is the
    /// colour for `subgroup`, and for `run_together` the message of a failure or an empty string. For the reduction of
    /// a map it is a vector in the order of the keys. A broadcast from another rank needs an answer. For `all_to_all`
    /// it is that rank's part for this one; without an answer, each rank sends back the part that it is sent.
    template <std::invocable<int> ValueOf>
        requires sendable<std::invoke_result_t<ValueOf, int>>
    void answer(collective kind, ValueOf value_of) {
        using value = detail::received_t<std::invoke_result_t<ValueOf, int>>;
        auto const as = [value_of](auto const& convert) {
            return [value_of, convert](int rank) -> std::string { return convert(detail::content_of(value_of(rank))); };
        };
        reply next{kind, detail::signature_of<value>(), as([](value const& v) { return detail::encode(v); }), nullptr};
        if (kind == collective::check_agreement) next.shown = as([](value const& v) { return detail::show(v); });
        if constexpr (detail::raw_range<value>)
            if (kind == collective::broadcast || kind == collective::all_reduce)
                next.bytes = as([](value const& v) { return text_of(std::as_bytes(std::span(v))); });
        if (kind == collective::all_to_all) {
            next.signature = detail::part_signature<value>();
            next.bytes = as([](value const& v) { return detail::encode_part(v); });
        }
        if constexpr (detail::number<value>)
            next.numbers = detail::number_type_of<value>();
        else if constexpr (detail::number_range<value&>)
            next.numbers = detail::number_type_of<std::ranges::range_value_t<value>>();
        if (kind == collective::subgroup) {
            if constexpr (detail::integer<value>)
                next.bytes = as([](value colour) { return detail::encode(static_cast<std::int64_t>(colour)); });
            else
                detail::fail<config_error>("scripted_communicator: the answer to subgroup must be an integer colour");
        }
        if (kind == collective::run_together) {
            if constexpr (std::same_as<value, std::string>)
                next.bytes = as([](value const& why) {
                    if (why.empty()) return std::string();
                    return detail::encode(detail::failure_report::of(std::make_exception_ptr(comm_error(why))));
                });
            else
                detail::fail<config_error>("scripted_communicator: the answer to run_together must be a std::string");
        }
        script_->replies.push_back(std::move(next));
    }

    /// From now on every collective throws `comm_error`, as if `rank` had died.
    void lose_rank(int rank) { script_->loss = detail::message("rank ", rank, " died (a scripted fault)"); }

    /// The collectives that this rank has made, in order.
    std::vector<collective_call> const& calls() const { return script_->calls; }
    /// The answers that no collective has used.
    std::size_t unused_answers() const { return script_->replies.size(); }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size_);
        if (std::exchange(opens_all_to_all_, false)) return open_all_to_all(mine, all);
        bool const opens = std::exchange(is_opening_, false);
        bool const continues = !opens && sent_ < longest_;
        for (std::size_t rank = 0; rank < static_cast<std::size_t>(size_); ++rank) {
            auto const part = all.subspan(rank * mine.size(), mine.size());
            detail::copy_bytes(part.data(), mine.data(), mine.size());
            if (std::cmp_equal(rank, rank_)) continue;
            if (opens) open_as(theirs_[rank], part);
            if (continues && sent_ < theirs_[rank].size())
                theirs_[rank].copy(reinterpret_cast<char*>(part.data()), part.size(), sent_);
        }
        sent_ = opens ? sizeof(detail::message_header::start) : sent_ + mine.size();
    }

    // The refinements. Use them through the free functions.

    void observe(collective_call const& call) {
        script_->calls.push_back(call);
        if (!script_->loss.empty()) throw detail::rank_lost(script_->loss);
        // A failed agreement check goes on to gather what each rank has, as text.
        bool const explains = call.kind == collective::check_agreement && call.signature == 0;
        auto const bytes_of = explains ? shown_ : take_reply(call);
        if (call.kind == collective::broadcast && call.root != rank_ && !bytes_of)
            detail::fail<config_error>("scripted_communicator: a broadcast from rank ", call.root, " needs an answer");
        theirs_.assign(bytes_of || call.kind == collective::run_together ? static_cast<std::size_t>(size_) : 0, {});
        longest_ = 0;
        for (int rank = 0; bytes_of && rank < size_; ++rank) {
            if (rank == rank_ || (call.kind == collective::broadcast && rank != call.root)) continue;
            longest_ = std::max(longest_, (theirs_[static_cast<std::size_t>(rank)] = bytes_of(rank)).size());
        }
        style_ = call.kind == collective::subgroup                       ? style::colour
                 : call.kind == collective::check_agreement && !explains ? style::digest
                                                                         : style::header;
        is_opening_ = !theirs_.empty() && !call.in_place && call.kind != collective::barrier;
        opens_all_to_all_ = call.kind == collective::all_to_all;
        sends_sizes_ = opens_all_to_all_ && !call.in_place;
        if (opens_all_to_all_) is_opening_ = false;
        if (!is_opening_ || style_ != style::header || call.kind == collective::broadcast) longest_ = 0;
    }

    static bool barrier(std::uint64_t /*token*/) { return true; }

    void broadcast(std::span<std::byte> data, int root) const {
        if (root != rank_) std::memcpy(data.data(), sent_by(root, data.size()), data.size());
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) const {
        std::vector<std::byte> const mine(data.begin(), data.end());
        for (int rank = 0; rank < size_; ++rank) {
            auto const* const input = rank == rank_ || theirs_.empty() ? mine.data() : sent_by(rank, data.size());
            if (rank == 0)
                std::memcpy(data.data(), input, data.size());
            else
                how.combine(data.data(), data.data(), input, data.size());
        }
    }

    void all_to_all(detail::sent_parts to, detail::received_parts from, std::uint64_t /*longest*/) {
        bool const is_sizes = std::exchange(sends_sizes_, false);
        for (std::size_t rank = 0; rank < to.size(); ++rank) {
            if (std::cmp_equal(rank, rank_)) continue;
            std::string const part = theirs_.empty() ? text_of(to[rank])
                                     : is_sizes      ? detail::encode(std::uint64_t{theirs_[rank].size()})
                                                     : theirs_[rank];
            if (part.size() != from[rank].size())
                detail::fail<config_error>("scripted_communicator: rank ", rank, " sends ", part.size(),
                                           " bytes where this rank expects ", from[rank].size(),
                                           "; give an answer of that size");
            detail::copy_bytes(from[rank].data(), part.data(), part.size());
        }
    }

    scripted_communicator subgroup(std::span<int const> members) const {
        scripted_communicator group(
            {.rank = std::ranges::find(members, rank_) - members.begin(), .ranks = members.size()});
        group.script_ = script_;
        return group;
    }

private:
    using text_by_rank = std::function<std::string(int)>;
    enum class style { header, digest, colour };

    struct reply {
        collective kind;
        std::uint64_t signature;
        text_by_rank bytes;
        text_by_rank shown;
        std::optional<number_type> numbers{};
    };

    struct script {
        std::vector<reply> replies;
        std::vector<collective_call> calls;
        std::string loss;
    };

    static std::string text_of(std::span<std::byte const> bytes) {
        return {reinterpret_cast<char const*>(bytes.data()), bytes.size()};
    }

    text_by_rank take_reply(collective_call const& call) {
        shown_ = nullptr;
        auto const found = std::ranges::find(script_->replies, call.kind, &reply::kind);
        if (found == script_->replies.end()) return nullptr;
        reply const next = std::move(*found);
        script_->replies.erase(found);
        bool const is_untyped = call.kind == collective::subgroup || call.kind == collective::run_together;
        if (call.kind == collective::all_reduce ? next.numbers != call.type
                                                : !is_untyped && call.signature != next.signature)
            detail::fail<config_error>("scripted_communicator: the answer to ", detail::name_of(call.kind),
                                       " is not of the type that this rank passes");
        shown_ = next.shown;
        return next.bytes;
    }

    /// Turns a copy of this rank's payload into that of a rank that passes `bytes`.
    void open_as(std::string const& bytes, std::span<std::byte> payload) const {
        auto const put = [&](std::span<std::byte const> content) { std::ranges::copy(content, payload.begin()); };
        if (style_ == style::header) put(detail::bytes_of(detail::message_header::of(bytes, false)));
        if (style_ == style::digest) put(detail::bytes_of(detail::agreement_payload({bytes})));
        if (style_ == style::colour) put(std::as_bytes(std::span(bytes)));
    }

    /// The others succeed, and the next rank's header makes the sizes agree. `all_to_all` checks them, so it must run.
    void open_all_to_all(std::span<std::byte const> mine, std::span<std::byte> all) const {
        detail::parts_header own;
        std::memcpy(&own, mine.data(), sizeof own);
        std::uint64_t longest = 1;
        for (std::string const& part : theirs_) longest = std::max<std::uint64_t>(longest, part.size());
        for (int rank = 0; rank < size_; ++rank) {
            detail::parts_header theirs{longest, longest, rank == (rank_ + 1) % size_ ? 0 - own.balance : 0};
            std::memcpy(all.data() + static_cast<std::size_t>(rank) * sizeof own,
                        rank == rank_ ? &own : &theirs.sealed(), sizeof own);
        }
    }

    std::byte const* sent_by(int rank, std::size_t bytes) const {
        auto const& sent = theirs_[static_cast<std::size_t>(rank)];
        if (sent.size() != bytes)
            detail::fail<config_error>("scripted_communicator: the answer for rank ", rank, " has ", sent.size(),
                                       " bytes where this rank has ", bytes, "; give the same type and size");
        return reinterpret_cast<std::byte const*>(sent.data());
    }

    int rank_;
    int size_;
    std::shared_ptr<script> script_ = std::make_shared<script>();

    // The collective under way.
    std::vector<std::string> theirs_; ///< empty if the others echo this rank
    text_by_rank shown_;
    style style_ = style::header;
    bool is_opening_ = false;
    bool opens_all_to_all_ = false;
    bool sends_sizes_ = false;
    std::size_t sent_ = 0;
    std::size_t longest_ = 0;
};

} // namespace dataparallel::testing
