# shellcheck shell=bash
# Finds programs where the test-servers crate does. Source it from the repository's root.

tools=$PWD/target/tools
PATH=$tools/bin:$PATH:/usr/sbin

has() {
    case $1 in
        node) node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' 2>/dev/null ;;
        *) command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null ;;
    esac
}
