# Runs the lines in $NIGHTRING_SETUP. If one fails, the shell ends, with why in $nightring_failure.
# The files that those lines source may hold commands that fail, as a profile does.
nightring_depth=$((${#BASH_SOURCE[@]} + 1))
nightring_check() {
  if [ "$3" = $nightring_depth ]; then
    nightring_failure="line $2 ended with status $1"
    exit 1
  fi
}
trap 'nightring_check $? $LINENO ${#BASH_SOURCE[@]}' ERR
nightring_failure="it has a syntax error, or it ends the shell"
source <(printf '%s\n\nnightring_failure=\n' "$NIGHTRING_SETUP")
trap - ERR
set +eux
[ -z "$nightring_failure" ] || exit 1
