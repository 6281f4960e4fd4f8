# Shared by `cuda` and `vulkan`.

# install_from_conda FOLDER PACKAGE...
install_from_conda() {
    if [ -d "$1/conda-meta" ]; then return; fi
    micromamba create --yes --quiet --channel conda-forge --prefix "$@"
}

# build_gpu_tests FEATURE: call it before the functions below.
build_gpu_tests() {
    gpu_tests=(--features "$1" --test handles --test rwkv --test conformance)
    step cargo test "${gpu_tests[@]}" --no-run
    step .ci/symbols "${gpu_tests[@]}"
}

# run_gpu_tests MODULE [OPTION...]
run_gpu_tests() {
    step cargo test "${gpu_tests[@]}" --no-fail-fast -- --ignored "gpu::$1" "${@:2}"
}

# run_on_gpu [FILTER...]: the filters name more conformance tests.
run_on_gpu() {
    export CONFORMANCE_DIR=${CONFORMANCE_DIR:-$PWD/../shared/conformance}
    if [ -d "$CONFORMANCE_DIR" ]; then
        run_gpu_tests present gpu::all_or_half "$@"
    else
        echo "There is no $CONFORMANCE_DIR, so the conformance tests do not run."
        run_gpu_tests present --skip match_rwkv_cpp
    fi
}
