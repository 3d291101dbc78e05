#include "helpers.hpp"

#include <dataparallel/format/lengths.hpp>

namespace {

std::vector<std::uint32_t> lengths_in(std::string const& text, dp::read_lengths_options const& options = {}) {
    std::istringstream in(text);
    return dp::read_lengths(in, "the text", options);
}

} // namespace

TEST_CASE("lengths are read as people and spreadsheets save them") {
    auto const text = GENERATE(as<std::string>(), "7\n7\n300\n", "7\r\n7\r\n300", "7\r7\r300\r",
                               "\xEF\xBB\xBF"
                               "7\n\n 7 \n\t300\t\n\n",
                               "7.0\n+7\n\"300\"\n", "Token counts of my corpus\n7\n7\n300\n", "length\n7\n7\n300\n",
                               "7.000e+00\n7E0\n3.0e+02\n", "length,count\n7,2\n5,0\n300,1\n",
                               "\xEF\xBB\xBF"
                               "Count;Length\r\n2;7,0\r\n;\r\n1;300\r\n",
                               "sep=;\nlength;count;\n7;2;\n300;1;\n",
                               "Lengths, by count\n\nid\tLENGTH \tcounts\nx\t7\t2\ny\t300\t1\n",
                               "Length,\n,\nlength,count\n7,2\n300,1\n", "# length,count\n7, 2\n300, 1\n",
                               ",length\n0,7\n1,7\n2,300\n", "\"length\",\"count\"\n\"7\",\"2\"\n\"300\",\"1\"",
                               "text,length\n\"a, \"\"b\"\"\n\n9,9\n\",7\n5\" nail,7\ncaf\xE9,300\n");
    INFO(text);
    CHECK(lengths_in(text) == std::vector<std::uint32_t>{7, 7, 300});
}

TEST_CASE("anything else in a file of lengths is an error with its line") {
    auto const [text, expected] =
        GENERATE(table<std::string, std::string>({{"", "holds no lengths"},
                                                  {"length,count\n5,0\n", "holds no lengths"},
                                                  {"7\n\nabc\n", "line 3: the length 'abc'"},
                                                  {"12x\n7\n", "line 1: '12x'"},
                                                  {"tokens\n7\n", "line 1: 'tokens'"},
                                                  {"size,count\n7,2\n", "line 1: 'size,count'"},
                                                  {"7\n-3\n", "line 2: the length '-3'"},
                                                  {"7\n2.5\n", "line 2"},
                                                  {"1.000\n", "'1.000'"},
                                                  {"1.25e1\n", "'1.25e1'"},
                                                  {"1e-3\n", "'1e-3'"},
                                                  {"1e99\n", "over the limit"},
                                                  {"1 000\n", "'1 000'"},
                                                  {"1,000\n", "line 1: '1,000' has 2 columns"},
                                                  {"length,count\n1,024,5\n", "line 2"},
                                                  {"length;count\n1,024;5\n", "'1,024'"},
                                                  {"length,count\n7\n", "line 2: '7' has no count"},
                                                  {"length,count\n,7\n", "has no length"},
                                                  {"length,count\n7,2\nTotal,2\n", "line 3"},
                                                  {"length,Length\n1,2\n", "two columns"},
                                                  {"5\nlength\n7\n", "line 2"},
                                                  {"text,length\n\"a,7\nb,8\n", "line 2: a quote"},
                                                  {"4294967296\n", "limit of 4294967295"},
                                                  {"length,count\n7,99999999999999999999\n", "over the limit"},
                                                  {"length,count\n7,1\n7,18446744073709551615\n", "line 3"},
                                                  {"\xFF\xFE"
                                                   "7\0\n\0"s,
                                                   "UTF-16"}}));
    INFO(text);
    CHECK_THROWS_AS(lengths_in(text), dp::data_error);
    CHECK_THROWS_WITH(lengths_in(text), says("the text") && says(expected));
}

TEST_CASE("lengths past the limit are refused before they are expanded") {
    CHECK(lengths_in("length,count\n1,3\n", {.max_samples = 3}).size() == 3);
    CHECK_THROWS_WITH(lengths_in("1\n2\n3\n4\n", {.max_samples = 3}), says("line 4") && says("max_samples"));
    CHECK_THROWS_WITH(lengths_in("length,count\n1,900000000\n2,900000000\n"), says("line 3") && says("1000000000"));
}

TEST_CASE("a file of lengths is named when it cannot be read") {
    scratch_folder const folder;
    write_file(folder / "lengths.csv", "5\n");
    CHECK(dp::read_lengths(folder / "lengths.csv") == std::vector<std::uint32_t>{5});
    CHECK_THROWS_WITH(dp::read_lengths(folder / "typo.csv"), says("typo.csv") && says("No such file"));
    CHECK_THROWS_WITH(dp::read_lengths(folder.path()), says(folder.path()));
}

TEST_CASE("stray quotes in a column of text do not swallow the rows between them") {
    CHECK_THROWS_WITH(lengths_in("text\tlength\n\"Go on\t7\nplain\t8\na 5\" nail\t9\n"), says("line 2: a quote"));
    CHECK_THROWS_WITH(lengths_in("text,length\n\"One,7\n\"Two,8\nthree,9\n"), says("line 2: a quote"));
    CHECK(lengths_in("text\tlength\n\"Go,\" she said\t7\n\"a\nb\" \t8\n") == std::vector<std::uint32_t>{7, 8});
}

TEST_CASE("a column is read if its name plainly means a length in tokens") {
    std::string const name =
        GENERATE("num_tokens", "n_tokens", "ntokens", "NumTokens", "Number of tokens", "token_count", "Token counts",
                 "tokens.len", "total_tokens", "Length (tokens)", "length_in_tokens", "len", "seq_len", "seqlens",
                 "sequence-length", "input_length", "num_input_tokens", "input_ids_len", "doc_token_count");
    INFO(name);
    std::vector<std::uint32_t> const expected{7, 7, 300};
    CHECK(lengths_in(name + "\n7\n7\n300\n") == expected);
    CHECK(lengths_in("Title\nid;num_chars;" + name + "\n1;20;7\n2;21;7\n3;22;300\n") == expected);
    CHECK(lengths_in(name + ",count\n7,2\n300,1\n") == expected);
}

TEST_CASE("any other column is read only if it is named") {
    std::string const name = GENERATE("tokens", "size", "max_seq_len", "num_unique_tokens", "text_length", "word_count",
                                      "token_id", "num_sequences", "count", "größe", "0");
    INFO(name);
    auto const text = "id," + name + "\n1,7\n2,300\n";
    CHECK_THROWS_WITH(lengths_in(text), says("line 1") && says("`column`"));
    CHECK(lengths_in(text, {.column = name}) == std::vector<std::uint32_t>{7, 300});
    CHECK_THROWS_WITH(lengths_in(text, {.column = "typo"}), says("'typo'") && says("id," + name));
}

TEST_CASE("columns of lengths and counts are chosen by option, and never guessed among two") {
    using lengths = std::vector<std::uint32_t>;
    std::string const both = "input_length,output_length,freq\n7,9,2\n";
    CHECK_THROWS_WITH(lengths_in(both),
                      says("line 1") && says("'input_length' and 'output_length'") && says("`column`"));
    CHECK(lengths_in(both, {.column = "output_length", .count_column = "freq"}) == lengths{9, 9});
    CHECK_THROWS_WITH(lengths_in(both, {.column = "input_length", .count_column = "times"}), says("'times'"));
    CHECK_THROWS_AS(lengths_in(both, {.column = "freq", .count_column = "freq"}), dp::config_error);
    CHECK_THROWS_WITH(lengths_in("7\n8\n", {.column = "length"}), says("no header"));
    CHECK_THROWS_WITH(lengths_in("token,count\n5,0\n"), says("line 1"));
    CHECK(lengths_in("length,num_tokens\n30,7\n") == lengths{30});
    CHECK(lengths_in("length,num_tokens\n30,7\n", {.column = "num_tokens"}) == lengths{7});
}

TEST_CASE("a title that is like a column's name is still a title, and data that is like one is still data") {
    auto const text = GENERATE(as<std::string>(), "Token counts\nof my corpus\nid,length\n1,7\n2,300\n",
                               "Wikipedia, token counts\n7\n300\n", "word,length\nlength,7\nlen,300\n",
                               "word,num_tokens\nlength,7\nx,300\n", "\"\"\n,\nlength\n7\n300\n",
                               "id,length\n1,7\n\n2,300\n,\n,\n", "length\r\r\n7\r\r\n300\r\r\n");
    INFO(text);
    CHECK(lengths_in(text) == std::vector<std::uint32_t>{7, 300});
}

TEST_CASE("a missing length is an error with its line, and never shifts later samples") {
    auto const [text, line] = GENERATE(table<std::string, int>({{"length\n7\n\"\"\n300\n", 3},
                                                                {"num_tokens\n\"\"\n7\n", 2},
                                                                {"length\n7.0\n\"\"\n", 3},
                                                                {"length\n\"\"\n", 2},
                                                                {"\"\"\n7\n", 1},
                                                                {"My own corpus\n\"\"\n7\n", 2},
                                                                {"7\n\" \"\n8\n", 2},
                                                                {"length,count\n7,1\n\"\"\n8,1\n", 3},
                                                                {"text,length\na,7\n,\nb,8\n", 3},
                                                                {"text\tlength\n\t\nb\t8\n", 2},
                                                                {"text,length\na,7\n\"\",\"\"\n", 3},
                                                                {"text,length\na,\nb,8\n", 2},
                                                                {"text,length\na,NA\n,\nb,\n", 2},
                                                                {"length\nnan\n7\n", 2}}));
    INFO(text);
    CHECK_THROWS_AS(lengths_in(text), dp::data_error);
    CHECK_THROWS_WITH(lengths_in(text), says("line " + std::to_string(line) + ":"));
}

TEST_CASE("a blank line is a missing length on request") {
    CHECK(lengths_in("Title\n\nlength\n7\n8\n", {.skip_blank = false}).size() == 2);
    CHECK_THROWS_WITH(lengths_in("length\n7\n\n8\n", {.skip_blank = false}), says("line 3") && says("missing"));
    CHECK_THROWS_WITH(lengths_in("7\n\n", {.skip_blank = false}), says("line 2"));
}

TEST_CASE("a line end of two bytes is one, wherever the reader's chunks end") {
    for (std::size_t const spaces : {4093U, 4094U, 4095U})
        CHECK(lengths_in(std::string(spaces, ' ') + "7\r\n8\r\n", {.skip_blank = false}) ==
              std::vector<std::uint32_t>{7, 8});
}

TEST_CASE("a spreadsheet's row of totals is not taken for a sample") {
    CHECK_THROWS_WITH(lengths_in("id,length\na,7\nb,8\nTotal,15\n"), says("line 4") && says("total"));
    CHECK(lengths_in("word,length\na,7\nb,8\nc,15\ntotal,5\n").size() == 4);
}
