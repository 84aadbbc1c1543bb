#!/bin/sh
# Wrap psql or sqlite3: run the real client, read-only on the source, and report a refused write.
# A copy of this script, named after the client, comes first on PATH.
bin=${0%/*} client=${0##*/}
folder=${bin%/*}
# What comes later on PATH may be the wrapper for another source.
real=$(PATH=$(printf %s "${PATH#*"$bin":}" | tr : '\n' | grep -vxF "$bin" | tr '\n' :) && command -v "$client") || exit 127
IFS= read -r target < "$folder/target"
started=${target%% *} source=${target#* } given=$*
case $given$PGDATABASE in *stategrade_no_copy_here*) echo "$client" >> "$folder/strays" ;; esac

printed=$folder/$$.printed mark=$folder/$$.is_source
if [ "$client" = sqlite3 ]; then
    for word do
        file=${word#file:}
        [ "${file%%\?*}" -ef "$source" ] && : > "$mark"
    done
    [ -e "$mark" ] || exec "$real" "$@"
    set -- -readonly "$@"
else
    for word do
        shift
        case $word in -X | --no-psqlrc) ;; *) set -- "$@" "$word" ;; esac
    done
    earlier=${_STATEGRADE_PSQLRC:-/dev/null}
    export PSQLRC="$folder/$$.psqlrc" "_STATEGRADE_NAME_$$=$source" "_STATEGRADE_MARK_$$=$mark"
    export _STATEGRADE_PSQLRC="$PSQLRC"
    cat "$earlier" - > "$PSQLRC" << END
\\set stategrade_name \`printf %s "\$_STATEGRADE_NAME_$$"\`
select current_database() = :'stategrade_name'
    and extract(epoch from pg_postmaster_start_time())::bigint = $started as stategrade_source \\gset
\\if :stategrade_source
select set_config('default_transaction_read_only', 'on', false) as stategrade_source \\gset
\\set ECHO errors
\\! : > "\$_STATEGRADE_MARK_$$"
\\endif
END
fi

"$real" "$@" 2> "$printed"
status=$?
cat "$printed" >&2
if [ -e "$mark" ] && grep -qE "read-only transaction|readonly database" "$printed"; then
    statement=$(sed -n 's/.*STATEMENT: *//p' "$printed" | head -n 1)
    printf '%s tried this, which was refused: %.500s\n' "$client" "${statement:-$given}" | tr '\n' ' ' >> "$folder/writes"
fi
rm -f "$printed" "$mark" "$folder/$$.psqlrc"
exit $status
