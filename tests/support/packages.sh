# shellcheck shell=bash
# The Debian packages behind each ./dev command, and their installation.

native_arch=$(dpkg --print-architecture)

# What the product links. A native build installs them; a cross build unpacks them into the cache.
libraries=(libc6-dev libprotobuf-c-dev libuv1-dev libpfm4-dev libjansson-dev libelf-dev libdw-dev
    zlib1g-dev liblzma-dev libbz2-dev libiberty-dev libbpf-dev libsqlite3-dev libncurses-dev
    libexpat1-dev libevent-dev libseccomp-dev libmd-dev)
# What the last release links besides, for build-release.
release_libraries=(libhttp-parser-dev)

packages_for() {
    local tools=(cmake ninja-build pkgconf gcc libc6-dev clang protobuf-compiler protobuf-c-compiler)
    case $1 in
    "build-$native_arch") echo "${tools[@]}" "${libraries[@]}" libvirt-dev ;;
    build-amd64) echo "${tools[@]}" gcc-x86-64-linux-gnu libc6-dev-amd64-cross ;;
    build-arm64) echo "${tools[@]}" gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
    lab-amd64) echo python3 qemu-system-x86 ;;
    lab-arm64) echo python3 qemu-system-arm ;;
    lab-intel) echo bochs bochsbios bochs-term vgabios isolinux syslinux-common xorriso lz4 zstd xz-utils ;;
    lab-tests)
        echo sqlite3 python3-pytest python3-protobuf libvirt-clients libvirt-daemon-driver-qemu musl-tools
        ;;
    package) echo dpkg-dev file rpm ;;
    debian13) echo mmdebstrap ;;
    lab-libvirt) echo mmdebstrap e2fsprogs git "${release_libraries[@]}" ;;
    unit) echo libcmocka-dev ;;
    cli)
        echo python3-pytest python3-protobuf linux-perf g++ git tmux chromium golang-go \
            man-db groff-base procps libc6-dbg nodejs xz-utils sqlite3 time rpm default-jdk-headless musl-tools \
            "${release_libraries[@]}"
        ;;
    # The one version of clang-format that both releases have.
    quick-lint) echo clang-format-19 shellcheck flake8 mypy python3-pytest ;;
    lint) echo "$(packages_for quick-lint)" clang-tidy libclang-rt-dev ;;
    selfcheck) echo linux-perf python3-pytest ;;
    bench) echo time linux-perf python3-protobuf g++ libc6-dbg ;;
    esac
}

missing_packages() {
    # shellcheck disable=SC2016
    comm -23 <(printf '%s\n' "$@" | sort -u) \
        <(dpkg-query -W -f '${db:Status-Status} ${Package} ${Architecture}\n' |
            sed -En "s/^installed (.*) ($native_arch|all)\$/\\1/p" | sort -u)
}

# Installs what the named sets of packages_for lack.
need() {
    local set wanted missing sudo=()
    read -r -a wanted <<<"$(for set; do packages_for "$set"; done | tr '\n' ' ')"
    mapfile -t missing < <(missing_packages "${wanted[@]}")
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing: ${missing[*]}"
    [ "$(id -u)" -eq 0 ] || sudo=(sudo)
    "${sudo[@]}" tests/support/install "${missing[@]}"
}
