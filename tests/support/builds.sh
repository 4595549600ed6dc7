# shellcheck shell=bash disable=SC2154
# The build folders of ./dev, after packages.sh:
#
#   build/amd64, build/arm64   gcc, optimised: what users and the lab run
#   build/sanitize             gcc with ASan and UBSan: what the unit and command-line tests run
#   build/clang                clang's warnings, clang-tidy's compile commands, and the fuzzers

# Where ccache is installed, all clones share what it has compiled.
if command -v ccache >/dev/null; then
    export CMAKE_C_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
fi

# Prints CMake's options for a build folder, one a line.
build_options() {
    printf '%s\n' -DVMPERF_WERROR=ON -DVMPERF_TESTS=ON
    case $1 in
    sanitize) printf '%s\n' -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=Debug -DVMPERF_SANITIZE=ON ;;
    clang)
        printf '%s\n' -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug -DVMPERF_SANITIZE=ON -DVMPERF_FUZZ=ON
        ;;
    "$native_arch")
        printf '%s\n' -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=RelWithDebInfo -DVMPERF_UNIT_TESTS=OFF
        ;;
    *)
        local root cpu=${1/amd64/x86_64}
        root=$(tests/support/unpack "$1" "${libraries[@]}") || return
        printf '%s\n' -DCMAKE_BUILD_TYPE=RelWithDebInfo -DVMPERF_UNIT_TESTS=OFF \
            "-DCMAKE_TOOLCHAIN_FILE=$PWD/tests/support/cross.cmake" "-DCROSS_CPU=${cpu/arm64/aarch64}" \
            "-DCROSS_ROOT=$root"
        ;;
    esac
}

# Starts a build folder afresh unless it was made with today's options.
configure() {
    local folder=build/$1 options arguments
    options=$(build_options "$1") || return
    [ "$options" != "$(cat "$folder/dev-options" 2>/dev/null)" ] || return 0
    mapfile -t arguments <<<"$options"
    rm -rf "$folder"
    mkdir -p "$folder"
    echo "Configuring $folder"
    nice -n 15 cmake -S . -B "$folder" -G Ninja "${arguments[@]}" >"$folder/configure.log" || return
    echo "$options" >"$folder/dev-options"
}

# build FOLDER TARGET...
build() {
    local folder=build/$1 jobs
    jobs=$(nproc)
    mkdir -p build
    (
        flock 9
        configure "$1" || exit
        shift
        echo "Building $folder: $*"
        # On a terminal ninja keeps to one line; in a log, only what went wrong is worth the room.
        if [ -t 1 ]; then
            nice -n 15 ninja -C "$folder" -j "$jobs" "$@"
        else
            nice -n 15 ninja -C "$folder" -j "$jobs" "$@" 2>&1 |
                { grep -Ev '^(\[[0-9]+/[0-9]+\] |ninja: (Ent|no )|-- )' || true; }
        fi
    ) 9>"$folder.lock"
}
