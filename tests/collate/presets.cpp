#include "corpus.hpp"

#include <dataparallel/collate.hpp>
#include <dataparallel/plan.hpp>

#include <map>

namespace {

using preset_numbers = std::vector<double>;
constexpr double no_label = -100;

/// Each value as "group.name", with its type and shape or itself.
std::map<std::string, std::string> outline_of_values(dp::token_batch<> const& batch) {
    std::map<std::string, std::string> outline;
    for (auto const& [name, group, value] : dp::named_values(batch)) {
        auto const describe = []<class T>(T const& held) {
            if constexpr (std::is_same_v<T, dp::array_view>)
                return dp::detail::message(dp::element_name(held.type()), dp::detail::shape_text(held.shape()));
            else if constexpr (std::is_same_v<T, bool>)
                return std::string(held ? "true" : "false");
            else
                return dp::detail::message(held);
        };
        outline[dp::detail::message(group, group.empty() ? "" : ".", name)] = std::visit(describe, value);
    }
    return outline;
}

preset_numbers numbers_named(dp::token_batch<> const& batch, std::string_view name) {
    for (dp::named_value const& entry : dp::named_values(batch))
        if (entry.name == name) return std::get<dp::array_view>(entry.value).to_vector<double>();
    throw std::out_of_range(std::string(name));
}

dp::token_batch<> collated_for(dp::preset preset, dp::collate_options options,
                               std::vector<std::vector<int>> const& texts = {{1, 2, 3}, {4, 5}}) {
    options.preset = preset;
    options.layout = options.layout.value_or(dp::batch_layout::packed);
    dp::token_batch<> out;
    dp::collate(texts, out, options);
    return out;
}

using value_outline = std::map<std::string, std::string>;

} // namespace

TEST_CASE("a packed batch for Hugging Face has labels of both kinds and no attention_mask") {
    auto const batch = collated_for(dp::preset::hugging_face, {.multiple_of = 2, .width = 10});
    CHECK(outline_of_values(batch) == value_outline{{"input_ids", "int64(1, 10)"},
                                                    {"labels", "int64(1, 10)"},
                                                    {"shift_labels", "int64(1, 10)"},
                                                    {"position_ids", "int64(1, 10)"},
                                                    {"seq_idx", "int32(1, 10)"},
                                                    {"cu_seq_lens_q", "int32(4,)"},
                                                    {"cu_seq_lens_k", "int32(4,)"},
                                                    {"max_length_q", "4"},
                                                    {"max_length_k", "4"},
                                                    {"use_cache", "false"}});
    double const x = no_label;
    CHECK(numbers_named(batch, "input_ids") == preset_numbers{1, 2, 3, 0, 4, 5, 0, 0, 0, 0});
    CHECK(numbers_named(batch, "labels") == preset_numbers{x, 2, 3, x, x, 5, x, x, x, x});
    CHECK(numbers_named(batch, "shift_labels") == preset_numbers{2, 3, x, x, 5, x, x, x, x, x});
    CHECK(numbers_named(batch, "position_ids") == preset_numbers{0, 1, 2, 3, 0, 1, 0, 1, 2, 3});
    CHECK(numbers_named(batch, "seq_idx") == preset_numbers{0, 0, 0, 0, 1, 1, 2, 2, 2, 2});
    CHECK(numbers_named(batch, "cu_seq_lens_q") == preset_numbers{0, 4, 6, 10});
}

TEST_CASE("8,000 slots of padding are one sequence") {
    auto const batch = collated_for(dp::preset::hugging_face, {.width = 8005});
    CHECK(std::ranges::count(numbers_named(batch, "position_ids"), 0) == 3);
    CHECK(numbers_named(batch, "cu_seq_lens_k") == preset_numbers{0, 3, 5, 8005});
    CHECK(outline_of_values(batch)["max_length_k"] == "8000");
    CHECK(batch.shape.sequences == 2);
    CHECK(batch.shape.tokens == 5);

    auto const empty = collated_for(dp::preset::hugging_face, {.width = 4}, {});
    CHECK(numbers_named(empty, "cu_seq_lens_k") == preset_numbers{0, 4});
    CHECK(numbers_named(empty, "position_ids") == preset_numbers{0, 1, 2, 3});
    CHECK(outline_of_values(collated_for(dp::preset::hugging_face, {}, {}))["labels"] == "int64(1, 0)");
}

TEST_CASE("only rows that are one sequence each get an attention_mask") {
    auto const rows = collated_for(dp::preset::hugging_face, {.layout = dp::batch_layout::padded});
    CHECK(numbers_named(rows, "attention_mask") == preset_numbers{1, 1, 1, 1, 1, 0});
    CHECK(numbers_named(rows, "labels") == preset_numbers{no_label, 2, 3, no_label, 5, no_label});
    CHECK(!outline_of_values(rows).contains("cu_seq_lens_q"));

    auto const documents =
        collated_for(dp::preset::hugging_face, {.layout = dp::batch_layout::padded, .end_of_document = 2});
    CHECK(!outline_of_values(documents).contains("attention_mask"));
    CHECK(numbers_named(documents, "position_ids") == preset_numbers{0, 1, 0, 0, 1, 2});
    CHECK(numbers_named(documents, "cu_seq_lens_q") == preset_numbers{0, 2, 3, 6});
}

TEST_CASE("FlashAttention's offsets cover every slot") {
    auto const batch = collated_for(dp::preset::flash_attention, {.layout = dp::batch_layout::padded});
    CHECK(outline_of_values(batch) == value_outline{{"tokens", "int64(6,)"},
                                                    {"labels", "int64(6,)"},
                                                    {"positions", "int64(6,)"},
                                                    {"attention.cu_seqlens_q", "int32(3,)"},
                                                    {"attention.cu_seqlens_k", "int32(3,)"},
                                                    {"attention.max_seqlen_q", "3"},
                                                    {"attention.max_seqlen_k", "3"}});
    CHECK(numbers_named(batch, "cu_seqlens_k") == preset_numbers{0, 3, 6});
}

TEST_CASE("TransformerEngine gets the padded max_seqlen and the whole's offsets under context parallelism") {
    std::vector<std::vector<int>> const texts{{1, 2, 3, 4, 5}, {11, 12, 13, 14, 15, 16, 17}};
    auto const whole = collated_for(dp::preset::transformer_engine, {.multiple_of = 4}, texts);
    dp::token_batch<> slice;
    dp::cp_slice(whole, slice, {.rank = 0, .ranks = 2});
    CHECK(outline_of_values(slice) == value_outline{{"tokens", "int64(8,)"},
                                                    {"labels", "int64(8,)"},
                                                    {"positions", "int64(8,)"},
                                                    {"attention.qkv_format", "thd"},
                                                    {"attention.pad_between_seqs", "true"},
                                                    {"attention.cu_seqlens_q", "int32(3,)"},
                                                    {"attention.cu_seqlens_kv", "int32(3,)"},
                                                    {"attention.cu_seqlens_q_padded", "int32(3,)"},
                                                    {"attention.cu_seqlens_kv_padded", "int32(3,)"},
                                                    {"attention.max_seqlen_q", "8"},
                                                    {"attention.max_seqlen_kv", "8"}});
    CHECK(numbers_named(slice, "tokens") == preset_numbers{1, 2, 0, 0, 11, 12, 17, 0});
    CHECK(numbers_named(slice, "cu_seqlens_kv") == preset_numbers{0, 5, 12});
    CHECK(numbers_named(slice, "cu_seqlens_kv_padded") == preset_numbers{0, 8, 16});
    CHECK_THROWS_AS(dp::cp_slice(whole, slice, {.rank = 0, .ranks = 2}, {.scope = dp::cp_scope::row}),
                    dp::config_error);

    CHECK(outline_of_values(
              collated_for(dp::preset::transformer_engine, {.width = 20}))["attention.pad_between_seqs"] == "false");

    // Trailing padding is sliced as the sequence that the offsets say it is.
    dp::cp_slice(collated_for(dp::preset::transformer_engine, {.multiple_of = 4, .width = 20}, texts), slice,
                 {.rank = 1, .ranks = 2});
    CHECK(numbers_named(slice, "positions") == preset_numbers{2, 3, 4, 5, 2, 3, 4, 5, 1, 2});
    CHECK(numbers_named(slice, "cu_seqlens_q") == preset_numbers{0, 5, 12, 16});
    CHECK(numbers_named(slice, "cu_seqlens_q_padded") == preset_numbers{0, 8, 16, 20});
}

TEST_CASE("Megatron gets labels that are indices, a loss_mask and PackedSeqParams") {
    std::vector<std::vector<int>> const texts{{1, 0, 3}, {4, 5}};
    auto const batch = collated_for(dp::preset::megatron, {.multiple_of = 2}, texts);
    CHECK(outline_of_values(batch) == value_outline{{"tokens", "int64(1, 6)"},
                                                    {"labels", "int64(1, 6)"},
                                                    {"loss_mask", "float32(1, 6)"},
                                                    {"position_ids", "int64(1, 6)"},
                                                    {"packed_seq_params.qkv_format", "thd"},
                                                    {"packed_seq_params.cu_seqlens_q", "int32(3,)"},
                                                    {"packed_seq_params.cu_seqlens_kv", "int32(3,)"},
                                                    {"packed_seq_params.cu_seqlens_q_padded", "int32(3,)"},
                                                    {"packed_seq_params.cu_seqlens_kv_padded", "int32(3,)"},
                                                    {"packed_seq_params.max_seqlen_q", "4"},
                                                    {"packed_seq_params.max_seqlen_kv", "4"}});
    CHECK(numbers_named(batch, "labels") == preset_numbers{0, 3, 0, 0, 5, 0});
    CHECK(numbers_named(batch, "loss_mask") == preset_numbers{1, 1, 0, 0, 1, 0});
    CHECK(numbers_named(batch, "cu_seqlens_q") == preset_numbers{0, 4, 6});

    auto const rows = collated_for(dp::preset::megatron, {.layout = dp::batch_layout::padded, .drop_last_token = true});
    CHECK(outline_of_values(rows) == value_outline{{"tokens", "int64(2, 2)"},
                                                   {"labels", "int64(2, 2)"},
                                                   {"loss_mask", "float32(2, 2)"},
                                                   {"position_ids", "int64(2, 2)"}});

    auto const plan = dp::indices(1) | dp::batch({.size = 1, .batches_per_step = 2});
    auto const mine = plan | dp::deal({.rank = 1, .ranks = 2});
    dp::token_batch<> filler;
    dp::collate(mine[0][0], [&](dp::index k) -> auto& { return texts[k]; }, filler, {.preset = dp::preset::megatron});
    CHECK(numbers_named(filler, "loss_mask") == preset_numbers{0, 0, 0});
}

TEST_CASE("offsets of a fixed size repeat their last entry") {
    dp::collate_options const fixed{.layout = dp::batch_layout::packed, .width = 8, .fixed_sequences = 4};
    auto const batch = collated_for(dp::preset::flash_attention, fixed);
    CHECK(numbers_named(batch, "cu_seqlens_q") == preset_numbers{0, 3, 5, 8, 8});
    CHECK(outline_of_values(batch) ==
          outline_of_values(collated_for(dp::preset::flash_attention, fixed, {{1, 2, 3, 4, 5, 6, 7, 8}})));
    CHECK_THROWS_WITH(collated_for(dp::preset::flash_attention, fixed, {{1}, {2}, {3}, {4}}),
                      says("fixed_sequences is 4 but the batch has 5, its padding included"));
    CHECK_THROWS_WITH(collated_for(dp::preset::none, {.fixed_sequences = 4}), says("width"));

    std::vector<std::vector<int>> const texts{{1, 2, 3}, {4, 5}};
    std::vector<std::int64_t> tokens(8);
    std::vector<std::int32_t> offsets(5);
    dp::collate(texts, dp::token_buffers<>{.tokens = tokens, .offsets = offsets}, fixed);
    CHECK(offsets == std::vector<std::int32_t>{0, 3, 5, 5, 5});
    CHECK_THROWS_AS(dp::collate(texts, dp::token_buffers<>{.tokens = tokens, .offsets = {offsets.data(), 4}}, fixed),
                    dp::config_error);
}

TEST_CASE("a preset keeps a sample's sequences and further columns") {
    std::vector<std::vector<int>> const pairs{{1, 2, 3, 4, 5}};
    std::vector<std::vector<int>> const lengths{{3, 2}};
    auto const plan = dp::indices(1) | dp::pack(dp::sequence_lengths(lengths), {.max_tokens = 16, .multiple_of = 4});
    dp::collate_options const options{.width = 12, .preset = dp::preset::megatron, .fixed_sequences = 5};
    auto const itself = [](std::vector<int> const& tokens) -> auto& { return tokens; };
    dp::token_batch<> whole;
    dp::token_batch<> slice;
    dp::collate(plan[0][0], pairs, whole, options, dp::per_label("old", itself),
                dp::per_sequence("reward", [](auto const&) { return std::array{0.5F, 1.5F}; }));
    dp::cp_slice(whole, slice, {.rank = 1, .ranks = 2});
    CHECK(numbers_named(slice, "labels") == preset_numbers{3, 0, 0, 0, 0, 0});
    CHECK(numbers_named(slice, "old") == preset_numbers{3, 0, 0, 0, 0, 0});
    CHECK(numbers_named(slice, "reward") == preset_numbers{0.5, 1.5});
    CHECK(numbers_named(slice, "sample_offsets") == preset_numbers{0, 2});
    CHECK(numbers_named(slice, "cu_seqlens_q_padded") == preset_numbers{0, 4, 8, 12, 12, 12});

    dp::collate(plan[0][0], pairs, whole, options, dp::per_token("position_ids", itself));
    CHECK_THROWS_WITH(dp::named_values(whole), says("'position_ids'"));
    dp::collate(plan[0][0], pairs, whole, {.arrays = {.mask = true}});
    CHECK(outline_of_values(whole) ==
          value_outline{{"tokens", "int64(1, 8)"}, {"mask", "bool(1, 8)"}, {"sample_offsets", "int32(2,)"}});
}

TEST_CASE("options that a preset cannot follow are refused") {
    CHECK_THROWS_WITH(collated_for(dp::preset::megatron, {.ignore_label = 0}), says("ignore_label"));
    CHECK_THROWS_WITH(collated_for(dp::preset::megatron, {.arrays = {.labels = true}}), says("positions"));
    dp::token_batch<std::int32_t> narrow;
    CHECK_THROWS_WITH(dp::collate(std::vector<std::vector<int>>{{1}}, narrow, {.preset = dp::preset::megatron}),
                      says("64-bit"));
}
