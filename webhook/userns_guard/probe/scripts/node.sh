# Arguments: the folder under which a volume of each kind is mounted.
need cat id ls stat
cd "$1" || exit 1
me=$(id -u)

for volume in disk memory; do
  if ! trouble=$( (echo written >"$volume/file") 2>&1) || [ "$(cat "$volume/file")" != written ]; then
    echo "fault volume $volume cannot be written: $trouble"
  elif owner=$(stat -c %u "$volume/file") && [ "$owner" != "$me" ]; then
    echo "fault a file that user $me wrote to volume $volume belongs to $owner"
  fi
done

# The kubelet mounts these read-only. What it writes as root shows as 65534 unless the mount is idmapped.
for volume in config-map secret downward-api projected; do
  if ! trouble=$(ls "$volume" 2>&1); then
    echo "fault volume $volume cannot be read: $trouble"
  elif [ "$(stat -c %u "$volume")" = 65534 ]; then
    echo "fault volume $volume is not idmapped: it belongs to 65534"
  fi
done
for volume in downward-api projected; do
  [ -n "$(cat "$volume/name")" ] || echo "fault the file in volume $volume cannot be read"
done
