#pragma once

#include <cstdint>

namespace dataparallel {

/// The library whose inputs a batch is collated for. `named_values` then gives them under that library's names.
enum class preset : std::uint8_t {
    none,               ///< The arrays of `token_batch`, under their own names.
    hugging_face,       ///< The keywords of a causal model of Transformers.
    flash_attention,    ///< Flat tokens, and the keywords of `flash_attn_varlen_func`.
    transformer_engine, ///< Flat tokens, and the keywords of `DotProductAttention` in the format `thd`.
    megatron            ///< A batch of Megatron-LM's GPT, and the fields of `PackedSeqParams`.
};

namespace detail {

/// What a `token_batch` remembers of its preset. A slice has that of the whole.
struct preset_facts {
    dataparallel::preset preset = dataparallel::preset::none;
    bool shares_rows = false;     ///< Whether the options let a row hold several sequences.
    bool pads_between = false;    ///< Whether they let padding lie between sequences.
    std::uint64_t max_seqlen = 0; ///< The most slots of a sequence; with `fixed_sequences`, those of a row.

    /// Whether the offsets go to TransformerEngine, which takes each sequence as sliced for itself.
    bool is_thd() const {
        return preset == dataparallel::preset::transformer_engine ||
               (preset == dataparallel::preset::megatron && shares_rows);
    }

    void serialize(auto& archive) { archive(preset, shares_rows, pads_between, max_seqlen); }
    friend bool operator==(preset_facts const&, preset_facts const&) = default;
};

} // namespace detail
} // namespace dataparallel
