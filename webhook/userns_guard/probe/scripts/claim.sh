# Arguments: the volume, a folder for scratch files, and the size of the ID range. It only reads the volume.
need awk find grep stat
errors=$2/errors
cd "$1" || { echo "fault the volume cannot be entered"; exit 0; }

# No path holds "//", so a newline in a file's name cannot pass for the start of another file's line.
find . -path ./lost+found -prune -o -exec stat -c '//%u %g %n' {} + 2>"$errors" | awk -v size="$3" '
  substr($0, 1, 2) != "//" { next }
  {
    files++
    user = substr($1, 3)
    high_user = user + 0 >= size + 0
    high_group = $2 + 0 >= size + 0
    if (!high_user && !high_group) next
    outside++
    if (high_user && !(user in users) && user_count++ < 20) { users[user]; print "user " user }
    if (high_group && !($2 in groups) && group_count++ < 20) { groups[$2]; print "group " $2 }
    line = "file " substr($0, 3, 300)
    if (shown + length(line) < 2600) { shown += length(line) + 1; print line }
  }
  END { printf "files %.0f\noutside %.0f\n", files, outside }'

# A file that its application removed meanwhile hides nothing.
echo "unreadable $(grep -vc 'No such file or directory' "$errors")"
