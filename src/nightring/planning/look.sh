# Prints what a compute node has, as lines of a key and a value. look.py sets the variables.
shopt -s nullglob

host() {
  echo "arch $(uname -m)"
  awk '$2 == "00000000" { print "interface", $1; exit }' "$root/proc/net/route"
  for pattern in "${patterns[@]}"; do
    ! compgen -G "$root$pattern" >/dev/null || echo "file $pattern"
  done
  "$own_python" -c '' && echo "python runs"
}

# "mpi" marks one that can be started across nodes, and "-unloaded" one that lacks a library.
programs() {
  local folder program kind on_path
  IFS=: read -ra on_path <<<"$PATH"
  for folder in "${folders[@]}" ${search_path:+"${on_path[@]}"}; do
    for program in "$root$folder"/*_perf "$root$folder"/*_perf_mpi; do
      [ -x "$program" ] || continue
      kind=other
      if [[ $program = *_mpi ]] || grep -qs MPI_Init "$program"; then kind=mpi; fi
      ! ldd "$program" 2>/dev/null | grep -q 'not found' || kind=$kind-unloaded
      echo "program $kind ${program#"$root"}"
    done
  done
}

software() {
  for name in apptainer singularity; do
    command -v $name >/dev/null && echo "runtime $name" && break
  done
  programs
  [ -z "$jax_python" ] || "$jax_python" - <<'END'
from importlib import metadata, util

names = [(found.name or "").lower() for found in metadata.distributions()]
plugin = any("jax" in name and ("cuda" in name or "rocm" in name) for name in names)
if not util.find_spec("jax"):
    print("jax none")
else:
    print("jax gpu" if plugin or util.find_spec("jax_plugins") else "jax cpu")
END
}
