#include "helpers.hpp"

#include <dataparallel/format/idx.hpp>
#include <dataparallel/format/lengths.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/megatron.hpp>

#include <cstdlib>
#include <map>
#include <random>
#include <sstream>

namespace {

void check_refused_as(std::string const& content, std::string const& name) {
    auto const from = storage_of({{"f", content}});
    CHECK_THROWS_AS(dp::line_records(from, from.list("")), dp::data_error);
    CHECK_THROWS_WITH(dp::line_records(from, from.list("")), says("'f' is") && says(name));
    if (content.starts_with(dp::detail::npy_magic)) return; // It may hold lengths.
    std::istringstream in(content);
    CHECK_THROWS_WITH(dp::read_lengths(in, "'f'"), says("'f' is") && says(name));
}

} // namespace

TEST_CASE("what compressors and archivers write is refused by name") {
    auto const [command, name] =
        GENERATE(table<std::string, std::string>({{"gzip -c $in", "gzip"},
                                                  {"bzip2 -c $in", "bzip2"},
                                                  {"lz4 -c $in", "LZ4"},
                                                  {"lz4 -lc $in", "LZ4"},
                                                  {"zstd -c $in", "zstd"},
                                                  {"pzstd -qc $in", "zstd"},
                                                  {"xz -0c $in", "xz"},
                                                  {"xz --format=lzma -0c $in", "LZMA"},
                                                  {"zip -q - $in", "zip"},
                                                  {"tar --format=gnu -cf - $in", "tar"},
                                                  {"tar --format=pax -cf - $in", "tar"},
                                                  {"tar --format=ustar -cf - $in", "tar"},
                                                  {"tar --format=v7 -cf - $in", "tar"},
                                                  {"ar rc a $in && cat a", "ar archive"},
                                                  {"sqlite3 a 'create table t(x)' && cat a", "SQLite"},
                                                  {"iconv -t UTF-16 $in", "UTF-16"},
                                                  {"iconv -t UTF-16BE $in", "UTF-16"}}));
    INFO(command);
    auto const program = command.substr(0, command.find(' '));
    if (std::system(("command -v " + program + " >/dev/null").c_str()) != 0) {
        WARN("Skipped: " << program << " is not installed");
        return;
    }
    for (int const lines : {1, 5000}) {
        scratch_folder const folder;
        std::string text;
        for (int line = 0; line < lines; ++line) text += std::to_string(line * line % 9973) + '\n';
        write_file(folder / "BZh91AY-lengths", text); // A tar archive starts with this name.
        REQUIRE(std::system(
                    ("cd '" + folder.path().string() + "' && in=BZh91AY-lengths && (" + command + ") >out").c_str()) ==
                0);
        check_refused_as(read_file(folder / "out"), name);
    }
}

TEST_CASE("published files of other formats are refused by name") {
    std::filesystem::path const shared = DATAPARALLEL_SHARED_DIR;
    if (shared.empty() || !std::filesystem::exists(shared / "samples")) {
        WARN("Skipped: no shared folder with samples");
        return;
    }
    std::map<std::string, std::string> const names{{".parquet", "Parquet file; read it with table_records"},
                                                   {".arrow_file", "Arrow file"},
                                                   {".stream", "Arrow stream"},
                                                   {".gz", "gzip; read it with compressed_line_records"},
                                                   {".tgz", "gzip"},
                                                   {".zst", "zstd"},
                                                   {".npy", "NumPy array; read it with token_records"},
                                                   {".tar", "tar archive; read it with tar_records"},
                                                   {".bin", "binary"},
                                                   {".tfrecord", "TFRecord"}};
    std::set<std::string> seen;
    for (auto const& entry : std::filesystem::directory_iterator(shared / "samples")) {
        auto const name = names.find(entry.path().extension());
        if (name == names.end()) continue;
        INFO(entry.path());
        check_refused_as(read_file(entry.path()), name->second);
        seen.insert(name->first);
    }
    CHECK(seen.size() == names.size());
}

TEST_CASE("dense data without a signature, and a pointer to data, are refused") {
    std::mt19937 random(1);
    for (int trial = 0; trial < 20; ++trial) {
        std::string content(300, ' ');
        for (char& byte : content) byte = static_cast<char>(random() % 255 + 1);
        check_refused_as(content, "binary");
    }
    check_refused_as("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "git lfs pull");
}

TEST_CASE("text that starts as another format does, or holds control characters, is read") {
    std::string all_controls = "ASCII has: ";
    for (char letter = 0; letter < 32; ++letter)
        if (letter != '\n') all_controls += letter;
    auto const line = GENERATE_COPY(as<std::string>(), "BZh91AY&SY starts a bzip2 file", "PAR1 is a receptor", "ARROW1",
                                    "ORC", "RIFF raff", "%PDF-1.4 is old", "07070 Rutherford", "PK", "x\xda\xa9",
                                    std::string(256, ' ') + "mustard", "SQLite format 3",
                                    "version https://git-lfs.github.com/spec/v1", "\x1b[31mred\x1b[0m\f",
                                    "1\1K\xf6ln\2a\3b", "a stray NUL \0 byte"s, all_controls);
    INFO(line);
    auto const from = storage_of({{"f", line + "\nnext\n"}});
    CHECK(read_all(dp::line_records(from, from.list(""))) == texts{line, "next"});
}

TEST_CASE("the readers of binary formats name the reader that would take a file") {
    auto const [content, reader] = GENERATE(table<std::string, std::string>({{"PAR1\x15\x04", "table_records"},
                                                                             {"\x93NUMPY\x01", "token_records"},
                                                                             {"\x88\xd8\x34\x01\x01", "token_records"},
                                                                             {"PK\x03\x04", "npz_records"},
                                                                             {"a line", "line_records"}}));
    auto const from = storage_of({{"f.idx", content + std::string(40, ' ')}, {"f.bin", ""}});
    CHECK_THROWS_WITH(dp::idx_records(from, {from.stat("f.idx")}), says("'f.idx'") && says(reader));
    CHECK_THROWS_WITH(dp::megatron_records<>(from, "f"), says("'f.idx'") && says(reader));
}
