# Sourced by the other scripts: go to the checkout, and give them a virtual environment.
# VENV names another folder for it than .venv, and PYTHON another interpreter than python3.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
VENV="${VENV:-$PWD/.venv}"

# install_project WHAT: `.` or `.[extra]`. Does nothing until pyproject.toml changes.
install_project() {
    [ -x "$VENV/bin/python" ] || "${PYTHON:-python3}" -m venv "$VENV"
    export PATH="$VENV/bin:$PATH"
    local stamp
    stamp="$VENV/installed-$({ echo "$PWD $1"; cat pyproject.toml; } | cksum | cut -d' ' -f1)"
    if [ ! -e "$stamp" ]; then
        echo "Installing $1 into $VENV" >&2
        python -m pip install --quiet --disable-pip-version-check --editable "$1"
        touch "$stamp"
    fi
}
