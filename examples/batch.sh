#!/bin/sh
# Restore a directory tree into another, and append one JSON line for each file to a log. Run it
# again after an interruption, or after adding images: it processes only files without an output.
#
#     examples/batch.sh dehaze trip/ clear/ --jobs 2
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 TASK INPUT_DIRECTORY OUTPUT_DIRECTORY [OPTION...]" >&2
    exit 2
fi
task=$1 input_directory=$2 output_directory=$3
shift 3
log_path=$output_directory/dpe.jsonl
mkdir -p -- "$output_directory"

exit_code=0
dpe "$task" --recursive --resume --json --output "$output_directory/" "$@" -- "$input_directory" \
    >>"$log_path" || exit_code=$?
if [ "$exit_code" -eq 1 ]; then
    echo "Some files failed. The lines of $log_path with status \"failed\" give the errors." >&2
fi
exit "$exit_code"
