# shellcheck shell=bash
# Completion for vmperf and vmperf-agent. Commands and flags are read from --help, so they are never out of date.

# Offers each line of stdin that starts with the word being typed.
_vmperf_offer() {
    local line
    while IFS= read -r line; do
        [[ $line == "$1"* ]] && COMPREPLY+=("$line")
    done
}

# Prints "FLAG ARGUMENT" for each spelling of each flag of a command.
_vmperf_flags() {
    "$1" "$2" --help 2>/dev/null | sed -En \
        -e 's/^  (-[a-zA-Z]), (--[a-z-]+)( [^ ]+)?( .*)?$/\1\3\n\2\3/p;t' \
        -e 's/^  (-[a-zA-Z]|    --[a-z-]+)( [^ ]+)?( .*)?$/\1\2/p' | sed 's/^ *//'
    echo --help
}

_vmperf() {
    local program=${1/#\~/$HOME} word=$2 previous=$3 flags argument
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        _vmperf_offer "$word" < <("$program" --help 2>/dev/null | sed -En 's/^  ([a-z]+)  .*/\1/p'
            printf '%s\n' --help --version)
        return 0
    fi
    # What follows "--" is another program's command line.
    [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *" -- "* ]] || return 0

    flags=$(_vmperf_flags "$program" "${COMP_WORDS[1]}")
    argument=$(awk -v flag="$previous" '$1 == flag { print $2 }' <<<"$flags")
    if [[ $argument == *"|"* ]]; then
        _vmperf_offer "$word" < <(tr '|' '\n' <<<"$argument" | grep -x '[a-z]*')
    elif [[ -z $argument && $word == -* ]]; then
        _vmperf_offer "$word" < <(cut -d' ' -f1 <<<"$flags")
    fi
    return 0
}

# With nothing offered, the shell completes file names.
complete -o default -F _vmperf vmperf vmperf-agent
