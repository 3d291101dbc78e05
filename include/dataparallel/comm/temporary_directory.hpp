#pragma once

#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/os/fork.hpp>

#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace dataparallel {

/// Where `with_temporary_directory` makes its folder.
struct temporary_directory_options {
    /// Where it is made; rank 0's choice counts. By default the system's folder for temporary files.
    std::filesystem::path directory = {};
};

namespace detail {

class joint_directory {
public:
    joint_directory(any_communicator comm, std::filesystem::path const& parent) : comm_(std::move(comm)) {
        made_.path = from_rank_zero(comm_, [&] { return made_.path = make_unique_in(parent); });
        run_together(comm_, [&] {
            std::error_code ignored; // mkdir says what is wrong
            std::filesystem::create_directories(path().parent_path(), ignored);
            if (::mkdir(path().c_str(), 0700) != 0 && errno != EEXIST) refuse(path());
        });
    }

    std::filesystem::path const& path() const { return made_.path; }

    /// Rank 0 goes first, so that on shared storage the others find nothing to do.
    void remove() {
        without_deadline const no_deadline(comm_);
        if (comm_.rank() == 0) made_.remove();
        barrier(comm_);
        made_.remove();
        barrier(comm_);
    }

private:
    /// A forked child's copy removes nothing.
    struct removed_at_end {
        std::filesystem::path path;
        os::home_process home;

        ~removed_at_end() { remove(); }
        void remove() const {
            std::error_code ignored;
            if (!path.empty() && !home.is_inherited()) std::filesystem::remove_all(path, ignored);
        }
    };

    [[noreturn]] static void refuse(std::filesystem::path const& folder, int problem = errno) {
        fail<storage_error>("cannot make the temporary directory ", folder.native(), ": ",
                            std::generic_category().message(problem), "; choose another `directory`");
    }

    static std::filesystem::path make_unique_in(std::filesystem::path const& parent) {
        auto const folder = std::filesystem::absolute(parent.empty() ? std::filesystem::temp_directory_path() : parent);
        std::error_code problem;
        std::filesystem::create_directories(folder, problem);
        if (problem) refuse(folder, problem.value());
        std::string name = folder / "dataparallel-XXXXXX";
        if (::mkdtemp(name.data()) == nullptr) refuse(folder);
        return name;
    }

    any_communicator comm_;
    removed_at_end made_;
};

} // namespace detail

/// Collective. Calls `work(path)` as `run_together` does, with a new private directory that has the same path on all
/// ranks, and then removes it, also after a failure. Nodes that do not share that storage each get their own.
template <communicator C, std::invocable<std::filesystem::path const&> Work>
auto with_temporary_directory(C&& comm, temporary_directory_options const& options, Work&& work) {
    detail::joint_directory folder(comm, options.directory);
    auto const run = [&] { return run_together(comm, [&] { return work(folder.path()); }); };
    if constexpr (std::is_void_v<decltype(run())>) {
        run();
        folder.remove();
    } else {
        auto result = run();
        folder.remove();
        return result;
    }
}

} // namespace dataparallel
