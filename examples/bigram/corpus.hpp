#pragma once

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/cache/key.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/storage/local.hpp>

#include <support/vocabulary.hpp>

#include <cstdio>

namespace dp = dataparallel;

using token_id = std::uint16_t;
using token_files = dp::megatron_records<token_id>;

struct corpus_options {
    std::filesystem::path text = fortunes_folder;
    std::filesystem::path cache = "bigram-cache";
    std::size_t vocabulary = 512;
    /// Takes one text of so many.
    std::size_t every = 1;
};

inline void tokenise(corpus_options const& options, std::filesystem::path const& folder) {
    auto const fortunes = read_fortunes(options.text);
    std::vector<labelled_text> texts;
    for (std::size_t k = 0; k < fortunes.size(); k += options.every) texts.push_back(fortunes[k]);
    auto const has_words = [](labelled_text const& entry) { return !words_of(entry.text).empty(); };
    if (std::ranges::none_of(texts, has_words))
        throw std::runtime_error("there are no words in " + options.text.string());
    vocabulary const known(texts, options.vocabulary);

    dp::megatron_writer<token_id> writer(folder / "tokens");
    for (labelled_text const& entry : texts)
        if (auto const tokens = known.tokens_of(entry.text); !tokens.empty()) writer.add_document(tokens);
    writer.finish();
    std::printf("tokenised %zu texts\n", texts.size());
    std::fflush(stdout);
}

/// Collective among the owners, of which one tokenises unless that was done before.
inline token_files open_corpus(dp::any_communicator& owners, corpus_options const& options) {
    auto const key = dp::cache_key("bigram-tokens-1")
                         .add_content(options.text)
                         .add("vocabulary", options.vocabulary)
                         .add("every", options.every);
    auto const folder = dp::build_once(owners, {.directory = options.cache, .key = key},
                                       [&](auto const& staging) { tokenise(options, staging); });
    return {dp::local_storage({.root = folder}), "tokens"};
}
