# Every probe starts here. It states facts, one "key value" a line, in the file that is its first argument: the
# termination message, which holds 4 KiB. It judges nothing.
exec >"$1"
shift
export LC_ALL=C

need() {
  for tool; do
    command -v "$tool" >/dev/null || { echo "lacks $tool"; exit 0; }
  done
}

if [ -r /proc/self/uid_map ]; then
  while read -r inside outside size; do echo "map $inside $outside $size"; done </proc/self/uid_map
fi
