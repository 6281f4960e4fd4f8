# Shared by the scripts in this folder.

step() {
    local start=$SECONDS
    echo "== $*"
    "$@"
    echo "== took $((SECONDS - start)) s"
}

install_packages() {
    if dpkg --status "$@" >/dev/null 2>&1; then return; fi
    local sudo=sudo
    if [ "$(id -u)" = 0 ]; then sudo=; fi
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

memcheck() {
    valgrind --quiet --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite,indirect \
        --show-leak-kinds=definite,indirect "$@"
}

# built KIND NAME [OPTION...]: the path of a test or example that `cargo test` builds.
built() {
    cargo test "${@:3}" --no-run --quiet --message-format=json |
        grep "\"kind\":\[\"$1\"\].*\"name\":\"$2\"" | sed 's/.*"executable":"\([^"]*\)".*/\1/'
}
