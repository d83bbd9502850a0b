# shellcheck shell=bash
# The Python that runs the end-to-end tests: $MOEC_PYTHON, or an environment with
# tests/requirements.txt. That takes several GB, so it lives in the user's cache folder, named
# after its requirements, where every clone finds it. Needs common.sh.

requirements=${root:?}/tests/requirements.txt

python_environment() {
    local key
    key=$({ python3 --version && cat "$requirements"; } | sha256sum)
    printf '%s\n' "${XDG_CACHE_HOME:-$HOME/.cache}/moec/python-${key:0:12}"
}

test_python() {
    printf '%s\n' "${MOEC_PYTHON:-$(python_environment)/bin/python}"
}

install_python() {
    local folder
    folder=$(python_environment)
    mkdir -p "$(dirname "$folder")"
    exec 9> "$folder.lock"
    flock 9
    [[ -e $folder/complete ]] && return
    say "Installing the tests' Python packages into $folder (once; about 6 GB)"
    python3 -m venv --clear "$folder" &&
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
            --requirement "$requirements" &&
        touch "$folder/complete"
}

# The download overlaps whatever runs before finish_python.
start_python() {
    python_job=
    [[ -n ${MOEC_PYTHON:-} ]] && return
    install_packages python3-venv || fail "install that package, or set MOEC_PYTHON"
    install_python &
    python_job=$!
}

finish_python() {
    if [[ -n $python_job ]]; then
        wait "$python_job" || fail "pip could not install $requirements"
    fi
    python_job=
    "$(test_python)" -c 'import pytest' ||
        fail "$(test_python) needs the packages in $requirements"
}
