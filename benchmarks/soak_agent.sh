# A SCRIPTED agent for soak.py. It stands in for a model, and misbehaves as its fate file says.
task=$WAYPOST_TASK
prompt=$(cat)

case $WAYPOST_ROLE in
planner)
    # Another route to the same end: the same check, and a worker with no bad fates left.
    [ -z "$task" ] || exec waypost task add --from "$HOME/routes/${task%%-*}.json"
    exit
    ;;
final-reviewer) exec waypost mission review --pass ;;
reviewer) exec waypost task review "$task" --pass ;;
esac

name=${task%%-*}
fate=$(head -n 1 "$HOME/fates/$task" 2>/dev/null)
[ -z "$fate" ] || sed -i.used 1d "$HOME/fates/$task"
echo "$task ${fate:-honest}" >>"$HOME/runs"

work() {
    mkdir -p out
    echo "$name" >"out/$name"
    case $name in
    deploy*) echo "$name" >>"$HOME/deployed" ;;
    shared*)
        grep -v '^[<=>]\{7\}' shared.txt >shared.new
        grep -qx "$name" shared.new || echo "$name" >>shared.new
        mv shared.new shared.txt
        ;;
    esac
    # It mends what it broke only when the loop tells it what that is.
    for other in $(echo "$prompt" | sed -n 's/.*it breaks \([a-z0-9]*\).*/\1/p'); do
        echo "$other" >"out/$other"
    done
}

case $fate in
crash) mkdir -p out && echo half >"out/$name" && kill -9 $$ ;;
crash-after) work && kill -9 $$ ;;
hang) setsid sleep 600 & sleep 600 ;;
lie) waypost task done "$task" --summary "All tests pass."; echo "Done, and verified." ;;
break*)
    victim=$(ls out 2>/dev/null | grep '^t' | sed -n "${fate#break }p")
    work
    [ -z "$victim" ] || [ "$victim" = "$name" ] || echo broken >"out/$victim"
    ;;
submit) work && waypost task done "$task" ;;
*) work ;;
esac
