# Arguments: the folder with our programs, the root of the image, the size of the ID range, the ID that stands for any
# unmapped one (or -1), "rw" if the root may be written, and the paths that are not the image's. It only reads.
PATH=$1 # never a program of the image's
cd "$2" || exit 1
size=$3 overflow=$4 access=$5
shift 5
need awk find stat

while read -r key first rest; do
  case $key in
    Uid:) user=$first ;;
    Gid:) group=$first ;;
    Groups:) groups="$first $rest" ;;
    CapEff:) overrides=$((0x$first & 6)) ;; # DAC_OVERRIDE or DAC_READ_SEARCH
  esac
done </proc/self/status
printf 'user %s\ngroup %s\ngroups %s\n' "$user" "$group" "$groups"

name=$(awk -F: -v user="$user" '$3 == user { print $1; exit }' etc/passwd 2>/dev/null)
for file in etc/subuid etc/subgid; do
  awk -F: -v user="$user" -v name="$name" -v size="$size" -v file="/$file" '
    NF == 3 && $2 + $3 > size + 0 && ($1 == user || $1 == name) && shown++ < 3 {
      printf "subordinate %s %.0f %.0f\n", file, $2, $2 + $3 - 1
    }' "$file" 2>/dev/null
done
for folder in bin sbin usr/bin usr/sbin usr/local/bin; do
  [ ! -f "$folder/newuidmap" ] || echo "newuidmap /$folder"
  for program in podman buildah rootlesskit buildkitd dockerd apptainer singularity; do
    [ ! -f "$folder/$program" ] || echo "runtime $program"
  done
done
[ ! -d usr/lib/rpm ] || echo "packages rpm"

for path; do
  shift
  set -- "$@" -path ".$path" -prune -o
done
# A user namespace lets nobody write to a file with an unmapped owner or group, and no capability applies to it.
# No path holds "//", so a newline in a file's name cannot pass for the start of another file's line.
find . "$@" ! -type l -exec stat -c '//%u %g %A %n' {} + 2>/dev/null |
  awk -v size="$size" -v overflow="$overflow" -v access="$access" -v overrides="$overrides" -v me="$user" \
    -v groups=" $group $groups " '
  function high(id) { return id + 0 >= size + 0 || id + 0 == overflow + 0 }
  substr($0, 1, 2) != "//" { next }
  {
    files++
    user = substr($1, 3)
    if (!high(user) && !high($2)) next
    outside++
    may = substr($3, user == me ? 2 : index(groups, " " $2 " ") ? 5 : 8, 3)
    loses = (access == "rw" && (overrides || may ~ /w/)) || (overrides && may !~ /r/)
    lost += loses
    line = (loses ? "lost-file " : "file ") user " " $2 " " substr($0, length($1 $2 $3) + 5, 150)
    if (shown[loses] + length(line) < 300) { shown[loses] += length(line) + 1; print line }
  }
  END { printf "files %.0f\noutside %.0f\nlost %.0f\n", files, outside, lost }'
