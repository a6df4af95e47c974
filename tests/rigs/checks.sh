# What the rigs that run many jobs share. They set `prefix` first.
passed=0 failed=0

# compile FOLDER SOURCE...
compile() {
    local file cases
    cases=$(dirname "${BASH_SOURCE[0]}")/../cases
    for file in "${@:2}"; do
        "$prefix/bin/mpicc" -O1 -pthread -I"$cases" -o "$1/$(basename "$file" .c)" "$file" || exit
    done
}

# check COMMAND...: it must succeed, and print nothing. With ONLY set, only commands that contain it run.
check() {
    local output start=$SECONDS
    [[ $* == *"${ONLY-}"* ]] || return 0
    if output=$("$@" 2>&1) && [[ -z $output ]]; then
        passed=$((passed + 1))
    else
        printf 'FAIL %s\n%s\n' "$*" "$output"
        failed=$((failed + 1))
    fi
    ((SECONDS - start < 10)) || echo "$((SECONDS - start)) s: $*" | cut -c -160
}

job() { timeout -k 5 180 "$prefix/bin/mpiexec" "$@"; }

# warns PATTERN COMMAND...: it must succeed, and print one warning that matches.
warns() {
    local output
    output=$("${@:2}" 2>&1) && [[ $output == "railmpi: warning: "*$1* && $output != *$'\n'* ]] || echo "it said: $output"
}

summarize() {
    echo "$passed passed, $failed failed"
    ((failed == 0 && passed > 0))
}

# ranks_of PROGRAM: the least number of ranks from two to nine that its case asks for, or two.
ranks_of() {
    local ranks
    ranks=$(sed -n 's|^// ranks:[ 1]*\([2-9]\)\b.*|\1|p' "$here/../cases/$1.c" 2>/dev/null)
    echo "${ranks:-2}"
}
