# shellcheck shell=bash disable=SC2154
# The checks behind ./dev lint, after builds.sh.

# Prints the FILEs that match a regular expression.
matching() {
    local pattern=$1
    shift
    printf '%s\n' "$@" | grep -E "$pattern" || true
}

shell_scripts() {
    matching '\.(ba)?sh$' "$@"
    grep -lE -m1 '^#!/bin/(ba)?sh' /dev/null "$@" | grep -Ev '\.[a-z]+$' || true
}

# Runs a command on the files named on stdin, if there are any.
on_files() {
    nice -n 15 xargs -r -d '\n' "$@"
}

generate_headers() {
    local headers
    build clang build.ninja >&2 || return
    mapfile -t headers < <(ninja -C build/clang -t targets all | sed -n 's/^\([^/].*\.h\): CUSTOM_COMMAND$/\1/p')
    build clang "${headers[@]}" >/dev/null
}

clang_tidy() {
    local status=0 tidy=(clang-tidy --quiet)
    generate_headers || return
    matching '\.c$' "$@" | { grep -v '\.bpf\.c$' || true; } |
        on_files -n 1 -P "$(nproc)" "${tidy[@]}" -p build/clang || status=1
    matching '\.bpf\.c$' "$@" | on_files -I{} "${tidy[@]}" {} -- -target bpf -O2 -Wall -Wextra -Ihost-collector \
        -Iguest-agent -Icommon -idirafter "/usr/include/$(gcc -print-multiarch)" || status=1
    return $status
}

# lint_files FILE...: runs every check, even after one has failed.
lint_files() {
    local failed=()
    /usr/bin/python3 tests/support/check_layout.py || failed+=(layout)
    matching '\.[ch]$' "$@" | on_files clang-format-19 --dry-run --Werror || failed+=(clang-format)
    shell_scripts "$@" | on_files shellcheck -x || failed+=(shellcheck)
    matching '\.py$' "$@" | on_files /usr/bin/python3 -m flake8 || failed+=(flake8)
    matching '\.py$' "$@" | { grep -Ev '^tests/cli/|/(test_[^/]*|conftest)\.py$' || true; } |
        on_files /usr/bin/python3 -m mypy --config-file .mypy.ini || failed+=(mypy)
    if [ -z "${without_tidy:-}" ] && [ -n "$(matching '\.c$' "$@")" ]; then
        clang_tidy "$@" 2>&1 | { grep -Ev '^[0-9]+ warnings? generated' || true; } || failed+=(clang-tidy)
    fi
    [ ${#failed[@]} -eq 0 ] || echo "lint failed: ${failed[*]}" >&2
    [ ${#failed[@]} -eq 0 ]
}

lint_all_files() {
    local files
    mapfile -t files < <(find . \( -name .git -o -path ./build -o -name '.*cache' -o -name __pycache__ \) -prune \
        -o -type f -printf '%P\n' | sort)
    lint_files "${files[@]}"
}

# clang-tidy takes nine tenths of the time.
lint_quickly() {
    without_tidy=yes lint_all_files
}

lint_everything() {
    build sanitize all
    build clang all
    lint_all_files
}
