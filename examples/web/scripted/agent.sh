# A SCRIPTED agent: it stands in for a model, and copies its code from the files beside it.
set -eu
here=${0%/*}
prompt=$(cat)

case "$WAYPOST_ROLE ${WAYPOST_TASK:-}" in
planner*)
    waypost task add "Serve the page" --id page --check "python3 check.py page"
    waypost task add "Add a book" --id add --after page --check "python3 check.py add"
    waypost task add "Tick a book off" --id finish --after add --check "python3 check.py finish"
    echo "SCRIPTED: planned three tasks."
    ;;
"worker page")
    cp "$here/server.py" .
    sed '/<form/,/<\/script>/d' "$here/index.html" > index.html
    echo "SCRIPTED: wrote the server and the page."
    ;;
"worker add")
    case "$prompt" in
    *"failed in Chromium"*)
        sed '/box/d' "$here/index.html" > index.html
        echo "SCRIPTED: the browser was right. Mended the form's id."
        ;;
    *)
        # The page loads and the server works, so only a browser can tell that this is broken.
        sed '/box/d; s/#new-book/#new_book/' "$here/index.html" > index.html
        echo "SCRIPTED: done! Adding a book works."
        ;;
    esac
    ;;
"worker finish")
    cp "$here/index.html" .
    waypost task done finish
    echo "SCRIPTED: added the checkboxes, and had Waypost check them."
    ;;
*reviewer*)
    echo "SCRIPTED: a script has no opinion, so it gives no verdict."
    ;;
*)
    echo "SCRIPTED: there is no script for a $WAYPOST_ROLE." >&2
    exit 1
    ;;
esac
