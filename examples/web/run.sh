#!/bin/sh
# Usage: run.sh NEW-FOLDER [ARGUMENTS FOR waypost loop]. With no arguments, the agent is SCRIPTED.
set -eu
case $0 in */*) here=${0%/*} ;; *) here=. ;; esac
WEB_EXAMPLE=$(cd "$here" && pwd)
export WEB_EXAMPLE
folder=${1:?Name a folder that does not exist yet}
shift
python3 -c 'import playwright' 2>/dev/null || {
    echo "The checks need Playwright: python3 -m pip install playwright" >&2
    exit 1
}

mkdir "$folder"
cd "$folder"
cp "$WEB_EXAMPLE/project/SPEC.md" "$WEB_EXAMPLE/project/check.py" .
echo __pycache__/ > .gitignore
git init -q
git add .
git -c user.name=Example -c user.email=example@example.invalid commit -qm "Specify the reading list"

waypost mission start "Build the reading list that SPEC.md describes" \
    --spec SPEC.md --check "python3 check.py" --protect check.py \
    --serve "python3 server.py"

[ $# -gt 0 ] || set -- --agent-cmd 'sh "$WEB_EXAMPLE/scripted/agent.sh"'
exec waypost loop --merge "$@"
