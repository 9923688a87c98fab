#!/usr/bin/env bash
# Record verdicts.jsonl.gz, then stage the fortnight. Needs curl, and routelab's environment active.
#
#   record.sh WORK_DIR
#
# WORK_DIR holds the models' environment and the store: run again with the same one to resume.
# RECORD_VENV names an environment elsewhere. LLM_PROMPTS is how many more prompts domain-llm
# reads in this run.
set -euo pipefail

mkdir -p "${1:?usage: record.sh WORK_DIR}"
work=$(cd "$1" && pwd)
venv=${RECORD_VENV:-$work/venv}
store=$work/store.db
cd "$(dirname "$0")/.."

[ -d "$venv" ] || python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet -r record/requirements.txt

server=
stop() {
    if [ -n "$server" ]; then
        kill "$server" 2>/dev/null || true
        wait "$server" || true
    fi
    server=
}
trap stop EXIT

serve() {
    stop
    # The malloc settings make glibc reuse large buffers instead of mapping them on each call.
    OMP_NUM_THREADS=1 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 \
        "$venv/bin/python" record/serve.py "$1" "$2" &
    server=$!
    until curl --silent --fail --noproxy '*' --output /dev/null "http://127.0.0.1:$2/"; do
        kill -0 "$server"
        sleep 2
    done
}

run() {
    routelab run --config router.yaml --store "$store" --concurrency 12 --classifier "$@"
}

routelab import prompts.jsonl --store "$store"

serve decisions 8612
run decisions
run decisions-mini

serve chat 8611
run domain-llm --limit "${LLM_PROMPTS:-512}"
stop

routelab export verdicts record/verdicts.jsonl.gz --store "$store" --no-text
python record/stage.py
