# Arguments: the volume, a folder to use in it, the file to write, and the files that earlier pods wrote.
# To write the file "-" is to remove the folder.
need cat mkdir rm stat sync
folder=$1/$2
own=$3
shift 3

if [ "$own" != - ]; then
  if trouble=$( (mkdir -p "$folder" && echo "$own" >"$folder/$own" && sync "$folder/$own") 2>&1); then
    set -- "$@" "$own"
  else
    echo "fault the volume cannot be written: $trouble"
  fi
fi
for file; do
  if text=$(cat "$folder/$file" 2>&1) && [ "$text" = "$file" ]; then
    echo "owner $file $(stat -c %u:%g "$folder/$file")"
  else
    echo "fault file $file does not read back: $text"
  fi
done
[ "$own" != - ] || rm -rf "$folder"
